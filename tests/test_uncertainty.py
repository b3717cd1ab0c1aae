import numpy as np
import pytest

from recgap_core import uncertainty
from recgap_core.uncertainty import (
    misranked_counts,
    paired_difference,
    rate_interval,
    resampled_means,
    share_interval,
    supported,
)


@pytest.mark.parametrize(("n", "wins", "losses"), [(100, 0.02, 0), (100, 0.1, 0.05), (20, 0.3, 0.3), (300, 0.01, 0.01)])
def test_the_paired_interval_covers_even_when_few_prompts_differ(n, wins, losses):
    draws = np.random.default_rng(0).choice([100, -100, 0], (2000, n), p=[wins, losses, 1 - wins - losses])
    intervals = [paired_difference(draw, np.zeros(n)) for draw in draws]
    assert np.mean([each.low <= 100 * (wins - losses) <= each.high for each in intervals]) >= 0.94


def test_the_stated_number_of_prompts_settles_a_difference_four_times_in_five():
    rng = np.random.default_rng(0)
    needed = round(paired_difference(np.repeat([100, -100, 0], [90, 50, 860]), np.zeros(1000)).prompts_needed)
    draws = rng.choice([100, -100, 0], (1000, needed), p=[0.09, 0.05, 0.86])
    assert np.mean([paired_difference(draw, np.zeros(needed)).low > 0 for draw in draws]) == pytest.approx(
        0.8, abs=0.05
    )


def test_a_gap_of_zero_is_supported_as_rarely_as_stated():
    values = np.random.default_rng(0).normal(size=(2000, 100))
    first, second = np.arange(2000).reshape(2, -1)
    assert supported("ld", resampled_means(values, "test", 1000), first, second).mean() == pytest.approx(
        0.025, abs=0.012
    )
    values[first] -= 1
    assert supported("kl", resampled_means(values, "test", 1000), first, second).all()


def test_hand_worked_pool_with_ties(monkeypatch):
    """A and B tie in Q, and B and C in KL. KL misranks A-C, A-D and B-D. The second draw is A, B, C, C."""
    kl, q = np.array([[3.0, 2, 2, 1]] * 2).T, np.array([[90.0, 90, 80, 85]] * 2).T
    monkeypatch.setattr(uncertainty, "_counts", lambda *_: np.array([[1.0, 1, 1, 1], [1, 1, 2, 0]]))
    misranked, total = misranked_counts("kl", kl, q, "pool")
    assert misranked.tolist() == [3, 2] and total.tolist() == [6, 5]


def test_the_rates_interval_covers_the_rate_of_such_experiments():
    def experiment(seed):
        rng = np.random.default_rng(seed)
        skill = rng.normal(size=(15, 1))
        kl = -skill + 0.5 * rng.normal(size=(15, 1)) + 2 * rng.normal(size=(15, 50))
        q = 100.0 * (skill + 2 * rng.normal(size=(15, 50)) > 0)
        kl_gaps, q_gaps = (np.subtract.outer(means, means) for means in (kl.mean(axis=1), q.mean(axis=1)))
        return 100 * ((kl_gaps > 0) & (q_gaps > 0)).sum() / (15 * 14 / 2), kl, q

    rates, covered, widths = [experiment(seed)[0] for seed in range(2000)], [], []
    for seed in range(200):
        rate, kl, q = experiment(seed)
        counts = misranked_counts("kl", resampled_means(kl, "validation", 200), resampled_means(q, "test", 200), "pool")
        low, high = rate_interval(rate, *counts)
        covered.append(low <= np.mean(rates) <= high)
        widths.append(high - low)
    assert np.mean(covered) >= 0.95
    assert np.mean(widths) < 2 * 2 * 1.96 * np.std(rates)  # resampling both ways is cautious, but not by double


@pytest.mark.parametrize(("n", "share"), [(100, 0.96), (50, 0.5), (50, 0.99)])
def test_a_shares_interval_covers(n, share):
    intervals = np.array([share_interval(count, n) for count in np.random.default_rng(0).binomial(n, share, 2000)])
    assert ((intervals[:, 0] <= 100 * share) & (100 * share <= intervals[:, 1])).mean() >= 0.9
    assert share_interval(81, 263) == pytest.approx((25.53, 36.62), abs=0.01)  # Newcombe's worked example
