"""Bootstrap intervals. A prompt is resampled with all its donors and positions, and one draw serves every circuit."""

import math

import numpy as np
from jaxtyping import Float, Int

from recgap_core.ranking.pairs import preference
from recgap_core.ranking.uncertainty import CONFIDENCE, Z
from recgap_core.stable import random_stream

REPLICATES = 10_000
CHUNK_FLOATS = 2**21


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


def errors(
    metric: str, scores: Float[np.ndarray, "circuit ..."], q: Float[np.ndarray, "circuit ..."]
) -> Float[np.ndarray, "pair ..."]:
    """1 for each pair that is misranked.

    For the floor, the metric is Q on other prompts. That is coarse and often ties, which says nothing, so where it ties
    and the truth does not, it errs as often as a coin.
    """
    first, second = np.triu_indices(len(scores), k=1)
    said, truth = preference(metric, scores[first], scores[second])[1], preference("q", q[first], q[second])[1]
    return (said * truth < 0) + (metric == "q") * (said == 0) * (truth != 0) / 2


def misranked_counts(
    metric: str, scores: Float[np.ndarray, "circuit replicate"], q: Float[np.ndarray, "circuit replicate"], label: str
) -> tuple[Float[np.ndarray, " replicate"], Float[np.ndarray, " replicate"]]:
    """Misranked pairs and all pairs in each replicate, with the circuits resampled too, by a stream called `label`.

    A pair counts as often as the product of its circuits' draws. Two draws of one circuit are not a pair.
    """
    first, second = np.triu_indices(len(scores), k=1)
    draws, misranked, total = _counts(f"circuits of {label}", *scores.shape).T, [], []
    for at in np.array_split(np.arange(scores.shape[1]), 1 + len(first) * scores.shape[1] // CHUNK_FLOATS):
        weights = draws[:, at][first] * draws[:, at][second]
        misranked.append((weights * errors(metric, scores[:, at], q[:, at])).sum(axis=0))
        total.append(weights.sum(axis=0))
    return np.concatenate(misranked), np.concatenate(total)


def rate_interval(rate: float, misranked: np.ndarray, total: np.ndarray, least: float = 0) -> tuple[float, float]:
    """Around the observed rate, in percent. Percentiles would be high: a replicate has the prompts' noise twice."""
    margin = Z * float(np.std(100 * misranked[total > 0] / total[total > 0]))
    return max(least, rate - margin), min(100, rate + margin)


def share_interval(successes: float, n: float) -> tuple[float, float]:
    """Wilson's interval, in percent. It takes the trials as independent."""
    centre = (successes + Z**2 / 2) / (n + Z**2)
    margin = Z * math.sqrt(successes * (n - successes) / n + Z**2 / 4) / (n + Z**2)
    return 100 * max(0, centre - margin), 100 * min(1, centre + margin)


def _counts(label: str, n: int, replicates: int) -> Float[np.ndarray, "replicate n"]:
    return random_stream("bootstrap", label).multinomial(n, np.full(n, 1 / n), size=replicates).astype(np.float64)
