"""The study's stopping rule and analysis, on simulated circuits whose truth is known."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import binom, ttest_1samp

from recgap_book.study.estimates import mean_of, rate_of_all, rate_range, regret, seen_misranked
from recgap_book.study.ledger import Ledger
from recgap_book.study.plan import EQUIVALENT_WITHIN, FALSE_DISCOVERY_RATE, Plan
from recgap_book.study.pools import Pool, method_of, seed_of, size_for
from recgap_book.study.run import follow_up
from recgap_book.study.states import p_above
from recgap_core.scoring.metrics import KL, METRICS, Q

PLAN, N_STUDIES = Plan(), 60
FIRST_LOOK = PLAN.looks[0] // PLAN.block


@dataclass(frozen=True)
class Simulated:
    name: str
    q: float = 0
    kl: float = 0
    size: int = 100

    @property
    def key(self):
        return self.name


class SimulatedLedger(Ledger):
    """Blocks differ in difficulty, which hurts some circuits more. KL is skewed, and worse where Q is."""

    def score(self, circuits, intervention, start, stop, runner):
        rng, n = runner, (stop - start) // PLAN.block
        difficulty = rng.uniform(-1, 1, n)
        for each in dict.fromkeys(circuits):
            new = np.zeros((len(METRICS), n))
            new[Q] = 100 * rng.binomial(PLAN.block, (each.q + rng.uniform(0, 3) * difficulty) / 100) / PLAN.block
            new[KL] = each.kl + rng.gamma(4, 0.02, n) - (new[Q] - each.q) / 200
            self.means["resample", each.key] = np.hstack([self.means.get(("resample", each.key), new[:, :0]), new])


def simulated_study(seed, truth, n_seeds=30):
    rng = np.random.default_rng(seed)
    pools = [
        Pool(
            "eap", str(pool), [Simulated(f"eap_k{pool}_s{at}", *each) for at, each in enumerate(truth(rng, n_seeds).T)]
        )
        for pool in range(4)
    ]
    ledger = SimulatedLedger(SimpleNamespace(name="simulated", plan=PLAN, looks=PLAN.looks), pools)
    ledger.score([each for pool in pools for each in pool.circuits], "resample", 0, PLAN.looks[0], rng)
    for start, stop in pairwise(PLAN.looks):
        follow_up(ledger, start, stop, rng)
    return ledger


def equal_q(rng, n):
    return np.array([np.full(n, 70.0), rng.normal(2, 0.3, n)])


def faithful_score(rng, n):
    q = rng.normal(90, 0.7, n)
    return np.array([q, 10 - q / 10])


def loose_score(rng, n):
    q = rng.normal(70, 3, n)
    return np.array([q, 5 - q / 30 + rng.normal(0, 0.1, n)])


@pytest.mark.parametrize("truth", [equal_q, faithful_score])
def test_with_no_true_misranking_few_studies_find_any(truth):
    found = sum((simulated_study(seed, truth).judged()["state"] == "misranked").any() for seed in range(N_STUDIES))
    assert found <= FALSE_DISCOVERY_RATE * N_STUDIES


def test_claims_are_true_and_intervals_cover():
    delta_q, delta_kl = np.diff(loose_score(np.random.default_rng(0), 10**6))
    is_misranked = delta_q * delta_kl > 0
    true_regret = abs(delta_q * is_misranked).mean()
    false_shares, covers_rate, covers_regret, found = [], [], [], []
    for seed in range(N_STUDIES):
        ledger = simulated_study(seed, loose_score)
        pairs = ledger.judged()
        claimed = [(a.q - b.q) * (a.kl - b.kl) > 0 for a, b in pairs.query("state == 'misranked'")["pair"]]
        false_shares.append(1 - np.mean(claimed))
        assert all(abs(a.q - b.q) < 2 * EQUIVALENT_WITHIN for a, b in pairs.query("state == 'equivalent'")["pair"])
        rate = rate_range(pairs)
        covers_rate.append(rate.low <= 100 * is_misranked.mean() <= rate.high)
        found.append(rate.misranked)
        score, q = (ledger.differences(list(pairs["pair"]), name, "resample", PLAN.looks[-1]) for name in ("kl", "q"))
        lost = mean_of(partial(regret, n_blocks=20, first_look=FIRST_LOOK), score, q, pairs["couple"], FIRST_LOOK)
        covers_regret.append(lost.low <= true_regret <= lost.high)
    assert np.mean(false_shares) <= FALSE_DISCOVERY_RATE
    assert min(sum(covers_rate), sum(covers_regret)) >= binom.ppf(0.01, N_STUDIES, 0.95)
    assert np.mean(found) > 100 * is_misranked.mean() / 2  # or finding nothing would pass


def test_the_interval_for_all_pairs_covers_their_confirmed_share():
    def far_apart(rng, n):
        q = rng.uniform(30, 90, n)
        return np.array([q, 5 - q / 100 + rng.normal(0, 0.2, n)])

    def rate(seed):
        return rate_of_all(simulated_study(seed, far_apart, 8).judged(n_prompts=PLAN.looks[0], every_pair=True))

    rates = list(map(rate, range(N_STUDIES)))
    confirmed, at_most = np.mean([(each.misranked, each.misranked + each.undecided) for each in rates], axis=0)
    assert sum(each.low <= confirmed and at_most <= each.high for each in rates) >= binom.ppf(0.01, N_STUDIES, 0.95)
    assert np.median([each.low for each in rates]) > confirmed / 5  # or the whole range would pass


def test_a_look_is_a_t_test_and_each_planned_look_is_paid_for():
    blocks = np.random.default_rng(0).normal(0.8, 1, (5, 40))
    expected = ttest_1samp(blocks, 0.1, axis=1, alternative="greater").pvalue
    np.testing.assert_allclose(p_above(blocks, [40, 120, 400], 0.1), np.minimum(1, 3 * expected))


def test_regret_and_the_papers_rate_by_hand():
    q, score = np.array([[4.0, 4, -2, -2, 3, np.nan]]), np.array([[-1.0, -1, -1, -1, 0, np.nan]])
    assert regret(score, q, 2, 4) == pytest.approx((0 + 11 / 3) / 2)
    assert regret(0 * score, q, 2, 4) == pytest.approx((1 / 6 + 11 / 6) / 2)
    assert seen_misranked(score, q, 2, 4) == 50


def test_followed_pairs_share_no_circuit_and_stay_in_their_couple():
    circuits = [Simulated(f"{method}_k9_s{seed}") for method in ("eap", "eap-ig", "edge-sp") for seed in range(10)]
    followed = Pool("across", "good", circuits).followed
    assert len({each for pair in followed for each in pair}) == 2 * len(followed) >= 20
    assert all(method_of(a) != method_of(b) and seed_of(a) // 2 == seed_of(b) // 2 for a, b in followed)


@pytest.mark.parametrize(
    ("q", "expected"), [([50, 60, 70], 200), ([70, 60, 70], 200), ([70, 80, 90], 25), ([50, 70, 60], None)]
)
def test_a_size_is_where_q_passes_the_target_for_good(q, expected):
    assert size_for(65, [25, 100, 400], q) == expected
