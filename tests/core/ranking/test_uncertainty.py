import numpy as np
import pandas as pd
import pytest

from recgap_core.ranking.uncertainty import Samples, mean_interval, paired_difference, ratio_interval, share_interval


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


def coverage(intervals, truth):
    return np.mean([each.low <= truth <= each.high for each in intervals])


@pytest.mark.parametrize(("n", "least"), [(20, 0.925), (100, 0.94)])
def test_means_and_differences_are_covered_although_a_few_prompts_carry_most_of_a_kl(n, least):
    rng = np.random.default_rng(0)
    kl, other, ld = rng.gamma(0.7, size=(3000, n)), rng.gamma(0.7, size=(3000, n)), rng.normal(2, size=(3000, n))
    for draws, truth in [(ld, 2), (kl, 0.7), (kl - 0.3 * other, 0.49), (kl - other, 0)]:
        assert least <= coverage(list(map(mean_interval, draws)), truth) <= 0.98


@pytest.mark.parametrize(("n", "margin"), [(100, 3), (30, 3), (30, 0.8)])
def test_faithfulness_is_covered_even_where_the_models_margin_is_barely_above_noise(n, margin):
    rng = np.random.default_rng(0)
    scales = rng.normal(margin, 1.5, (2000, n))
    gains = 0.3 * scales + rng.normal(0.4 * margin, 1, scales.shape)
    assert 0.94 <= coverage(list(map(ratio_interval, gains, scales, strict=True)), 0.7) <= 0.995


@pytest.mark.parametrize("share", [0.5, 0.9, 0.99, 1])
def test_a_share_is_covered_near_its_ceiling(share):
    draws = 100 * (np.random.default_rng(0).random((2000, 60)) < share)
    assert coverage(list(map(share_interval, draws)), 100 * share) >= 0.94


def test_donors_and_repeats_of_a_prompt_are_one_draw_and_the_mean_is_that_of_the_rows():
    rows = pd.DataFrame(
        {"text": list("aaaabbcc"), "kl": [1, 3, 1, 3, 0, 2, 7, 9], "circuit": "c", "prompt": 0, "donor": 0}
    )
    assert Samples(rows[2:]).of("kl", "c").tolist() == pytest.approx([2, 1, 8])
    assert len(Samples(rows)) == 3 and Samples(rows).level("kl", "c").estimate == pytest.approx(26 / 8)
