import numpy as np
import pytest

from recgap_book.grouped import grouped_lead, grouped_share
from recgap_book.intervals import share_interval

EVEN, LOPSIDED = [5, 8, 2, 4, 8, 3, 4, 9, 4], [3, 2, 7, 2, 7, 5, 21, 6]


@pytest.mark.parametrize("sizes", [EVEN, LOPSIDED])
@pytest.mark.parametrize(("share", "likeness"), [(0.5, 0.001), (0.5, 0.3), (0.9, 0.3)])
def test_intervals_cover_when_a_groups_cases_are_alike(sizes, share, likeness):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)

    def flips(mean):
        chances = rng.beta(mean * (1 / likeness - 1), (1 - mean) * (1 / likeness - 1), len(sizes))
        return rng.random(len(groups)) < chances[groups]

    draws = [(flips(share), flips(0.4)) for _ in range(1000)]
    shares = np.array([grouped_share(first, groups) for first, _ in draws])
    leads = np.array([grouped_lead(*both, groups) for both in draws])
    for intervals, truth in ((shares, 100 * share), (leads, 100 * (share - 0.4))):
        rates, low, high = intervals.T
        assert ((low <= truth) & (truth <= high)).mean() >= 0.95
        assert (high - low).mean() < 2 * 2 * 1.96 * rates.std()  # cautious, but not by double


def test_many_groups_of_one_case_give_wilsons_interval():
    flips = np.arange(263) < 81
    assert grouped_share(flips, np.arange(263))[1:] == pytest.approx(share_interval(81, 263), abs=0.1)


@pytest.mark.parametrize("n_apart", [0, 1])
def test_a_single_group_says_nothing(n_apart):
    flips, groups = np.arange(1000) < 750, np.arange(1000) < n_apart
    assert grouped_share(flips, groups) == pytest.approx((75, 0, 100))
    assert grouped_lead(flips, ~flips, groups) == (50, -100, 100)
