import numpy as np
import pytest

from recgap_core.curves.areas import cmd, cpr, trapezoid_weights

SHARES = np.array([0.01, 0.05, 0.2, 0.5, 1])
CURVES = {"overshoots": [0.4, 1.3, 1.9, 1.6, 1], "sits on 1": [0.9, 1, 1, 1, 1], "near 1": [0.5, 0.97, 1.03, 0.98, 1]}


@pytest.mark.parametrize("names", [["overshoots"], ["sits on 1"], ["near 1", "sits on 1"], ["overshoots", "near 1"]])
def test_the_intervals_of_areas_and_of_their_differences_cover(names):
    rng, truth, signs = np.random.default_rng(0), np.array([CURVES[name] for name in names]), [1, -1][: len(names)]
    true_areas = {cpr: np.trapezoid(truth, SHARES) @ signs, cmd: np.trapezoid(abs(1 - truth), SHARES) @ signs}
    weights, covered = np.outer(signs, trapezoid_weights(SHARES)).ravel(), []
    for _ in range(600):
        scale = rng.gamma(4, 1, 60)
        noise = rng.normal(size=(60, *truth.shape)).cumsum(axis=2)[..., ::-1] * (SHARES < 1)
        gains = (scale[:, None, None] * truth + noise).reshape(60, -1)
        found = {area: area(gains, scale, weights) for area in true_areas}
        covered.append([found[area].low <= value <= found[area].high for area, value in true_areas.items()])
    assert np.mean(covered, axis=0).min() >= 0.935  # 0.95, less the simulation's own noise
