"""MIB's two areas, with intervals. The difference of two curves' areas is an area too, with negative weights."""

import numpy as np
from jaxtyping import Float

from recgap_core.ranking.uncertainty import Difference, ratio_interval

type Gains = Float[np.ndarray, "prompt point"]  # LD, less the empty circuit's
type Scale = Float[np.ndarray, " prompt"]  # the whole model's gain
type Weights = Float[np.ndarray, " point"]


def trapezoid_weights(shares: Float[np.ndarray, " point"]) -> Weights:
    return np.convolve(np.diff(shares), [0.5, 0.5])


def cpr(gains: Gains, scale: Scale, weights: Weights) -> Difference:
    """The area under faithfulness."""
    return ratio_interval(gains @ weights, scale)


def cmd(gains: Gains, scale: Scale, weights: Weights) -> Difference:
    """The area between faithfulness and 1.

    Noise can only raise an absolute value near 0. So a point that may lie on either side of 1 enters the interval with
    all the distances that it may have, and only the others enter as a mean.
    """
    shortfalls = scale[:, None] - gains
    estimate, low, high = np.array([ratio_interval(column, scale).bounds for column in shortfalls.T]).T
    is_open = abs(estimate) <= 0.75 * (high - low)  # three standard errors, since any of the points could mislead
    rest = ratio_interval(shortfalls @ (weights * np.sign(estimate) * ~is_open), scale)
    reach = (weights * np.maximum(-low, high))[is_open]
    return Difference(
        float(weights @ abs(estimate)), rest.low + reach[reach < 0].sum(), rest.high + reach[reach > 0].sum()
    )


AREAS = {"cpr": cpr, "cmd": cmd}
