import numpy as np
import pytest

from recgap_book import intervals
from recgap_book.intervals import errors, misranked_counts, rate_interval, resampled_means, share_interval, supported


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
    monkeypatch.setattr(intervals, "_counts", lambda *_: np.array([[1.0, 1, 1, 1], [1, 1, 2, 0]]))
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
    bounds = np.array([share_interval(count, n) for count in np.random.default_rng(0).binomial(n, share, 2000)])
    assert ((bounds[:, 0] <= 100 * share) & (100 * share <= bounds[:, 1])).mean() >= 0.9
    assert share_interval(81, 263) == pytest.approx((25.53, 36.62), abs=0.01)  # Newcombe's worked example


def test_the_floor_counts_a_tie_as_half_wrong_unless_the_truth_ties_too():
    validation, test = np.array([90.0, 90, 90, 95]), np.array([80.0, 80, 85, 70])
    assert errors("q", validation, test).tolist() == [0, 0.5, 1, 0.5, 1, 1]
    assert errors("ld", validation, test).tolist() == [0, 0, 1, 0, 1, 1]
