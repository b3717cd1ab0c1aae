"""Intervals over cases that are alike within a group, and independent only between groups.

Each is the interval for independent cases, widened by the design effect and by Student's t for the few groups.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Shaped
from scipy.special import stdtrit

from recgap_book.intervals import share_interval
from recgap_core.ranking.uncertainty import CONFIDENCE, Z, paired_difference

type Flips = Bool[np.ndarray, " case"]
type Groups = Shaped[np.ndarray, " case"]


class Interval(NamedTuple):
    """In percent, or in points."""

    rate: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.rate:.1f} ({self.low:.1f} to {self.high:.1f})"


def grouped_share(flips: Flips, groups: Groups) -> Interval:
    worth = _widening(flips.astype(float), groups) ** -2  # of a case, in independent ones
    low, high = share_interval(flips.sum() * worth, len(flips) * worth) if worth else (0, 100)
    return Interval(100 * float(flips.mean()), low, high)


def grouped_lead(first: Flips, second: Flips, groups: Groups) -> Interval:
    """The first's share less the second's, paired by case."""
    plain = paired_difference(100.0 * first, 100.0 * second)
    widening = _widening(first.astype(float) - second, groups)
    centre, margin = (plain.low + plain.high) / 2, widening * (plain.high - plain.low) / 2
    return Interval(plain.estimate, max(-100, centre - margin), min(100, centre + margin))


def _widening(values: Float[np.ndarray, " case"], groups: Groups) -> float:
    """At least 1, and infinite for a single group. The jackknife keeps a large group from hiding its own error."""
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return math.inf
    residuals, weights = values - values.mean(), sizes / len(values)
    jackknife = np.square(np.bincount(members, residuals) / (1 - weights)).sum()
    design_effect = jackknife / np.square(residuals).sum() if residuals.any() else 1
    n_effective = 1 / np.square(weights).sum()  # unequal groups count as fewer
    return float(math.sqrt(max(1, design_effect)) * stdtrit(n_effective - 1, (1 + CONFIDENCE) / 2) / Z)
