import numpy as np
import pytest

from recgap_core.ranking.uncertainty import paired_difference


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
