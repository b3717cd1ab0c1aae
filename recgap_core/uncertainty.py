"""How far a difference between two circuits, or a misranking rate, could be due to the draw of prompts.

A prompt is resampled with all its donors and positions, and the same draw serves every circuit.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from recgap_core.ranking import preference
from recgap_core.stable import random_stream

CONFIDENCE = 0.95
POWER = 0.8
REPLICATES = 10_000
Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
CHUNK_FLOATS = 2**21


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


def resampled_means(
    values: Float[np.ndarray, "circuit prompt"], split: str, replicates: int = REPLICATES
) -> Float[np.ndarray, "circuit replicate"]:
    """Each circuit's mean in each bootstrap replicate. A split's draws are the same for every metric."""
    return values @ _counts(split, values.shape[1], replicates).T / values.shape[1]


def supported(
    metric: str,
    means: Float[np.ndarray, "circuit replicate"],
    favoured: Int[np.ndarray, " pair"],
    other: Int[np.ndarray, " pair"],
) -> np.ndarray:
    """For each pair, whether the percentile interval of the metric's gap lies wholly on the favoured circuit's side."""
    chunks = np.array_split(np.arange(len(favoured)), 1 + len(favoured) * means.shape[1] // CHUNK_FLOATS)
    shares = [(preference(metric, means[other[at]], means[favoured[at]])[1] > 0).mean(axis=1) for at in chunks]
    return np.concatenate(shares) >= (1 + CONFIDENCE) / 2


def misranked_counts(
    metric: str, scores: Float[np.ndarray, "circuit replicate"], q: Float[np.ndarray, "circuit replicate"], label: str
) -> tuple[Float[np.ndarray, " replicate"], Float[np.ndarray, " replicate"]]:
    """Misranked pairs and all pairs in each replicate, with the circuits resampled too, by a stream called `label`.

    A pair counts as often as the product of its circuits' draws. Two draws of one circuit are not a pair.
    """
    first, second = np.triu_indices(len(scores), k=1)
    draws, misranked, total = _counts(f"circuits of {label}", *scores.shape).T, [], []
    for at in np.array_split(np.arange(scores.shape[1]), 1 + len(first) * scores.shape[1] // CHUNK_FLOATS):
        score, behaviour, drawn = scores[:, at], q[:, at], draws[:, at]
        disagree = (
            preference(metric, score[first], score[second])[1] * preference("q", behaviour[first], behaviour[second])[1]
            < 0
        )
        weights = drawn[first] * drawn[second]
        misranked.append((weights * disagree).sum(axis=0))
        total.append(weights.sum(axis=0))
    return np.concatenate(misranked), np.concatenate(total)


def rate_interval(rate: float, misranked: np.ndarray, total: np.ndarray) -> tuple[float, float]:
    """Around the observed rate, in percent. Percentiles would be high: a replicate has the prompts' noise twice."""
    margin = Z * float(np.std(100 * misranked[total > 0] / total[total > 0]))
    return max(0, rate - margin), min(100, rate + margin)


def share_interval(successes: float, n: float) -> tuple[float, float]:
    """Wilson's interval, in percent. It takes the trials as independent."""
    centre = (successes + Z**2 / 2) / (n + Z**2)
    margin = Z * math.sqrt(successes * (n - successes) / n + Z**2 / 4) / (n + Z**2)
    return 100 * max(0, centre - margin), 100 * min(1, centre + margin)


def _counts(label: str, n: int, replicates: int) -> Float[np.ndarray, "replicate n"]:
    return random_stream("bootstrap", label).multinomial(n, np.full(n, 1 / n), size=replicates).astype(np.float64)
