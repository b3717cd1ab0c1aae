"""How far a difference between two circuits could be due to the draw of prompts."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pandas as pd
from jaxtyping import Float

CONFIDENCE = 0.95
POWER = 0.8
Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)


@dataclass(frozen=True)
class Difference:
    """In percentage points."""

    estimate: float
    low: float
    high: float
    prompts_needed: float  # for an interval that excludes 0 with probability POWER, if the estimate is right


def paired_difference(first: Float[np.ndarray, " prompt"], second: Float[np.ndarray, " prompt"]) -> Difference:
    """A paired interval, from percentages such as Q on each prompt.

    One made-up prompt is added at each extreme, as in the adjusted Wald interval. Without them, two circuits
    that differ on two or three prompts would get an interval that is far too narrow.
    """
    differences = first - second
    n = len(differences) + 2
    centre = differences.sum() / n
    variance = (np.square(differences).sum() + 2 * 100**2) / n - centre**2
    margin, estimate = Z * math.sqrt(variance / n), float(differences.mean())
    needed = variance * (Z + NormalDist().inv_cdf(POWER)) ** 2 / estimate**2 if abs(estimate) > 1e-9 else math.inf
    return Difference(estimate, max(-100, centre - margin), min(100, centre + margin), needed)


def by_prompt(values: pd.DataFrame, metric: str, intervention: str, split: str) -> pd.DataFrame:
    """Circuits by prompts, as means over donors, from the table that `score` returns with `per_prompt`."""
    rows = values[(values["intervention"] == intervention) & (values["split"] == split)]
    return rows.pivot_table(index="circuit", columns="prompt", values=metric, sort=False)
