"""Which state a pair is in, from the differences between its two circuits on blocks of prompts.

1. At each look that a pair has reached, a t-test over blocks asks whether a difference is above, or below, a bound.
2. A claim's p-value is its smallest at any look, times the number of planned looks. So it holds whenever we stop.
3. A claim of two parts, such as "Q is higher and the score is worse", takes the larger p-value.
4. Benjamini and Hochberg's procedure accepts each kind of claim, over all the pairs of a task.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Shaped
from scipy.special import stdtr
from scipy.stats import false_discovery_control

from recgap_book.study.plan import EQUIVALENT_WITHIN, FALSE_DISCOVERY_RATE

STATES = ("misranked", "right", "equivalent", "undecided")
type Differences = Float[np.ndarray, "pair block"]  # NaN past a pair's last look


def p_above(
    differences: Differences, looks: Sequence[int], bound: float = 0, extreme: float = 0
) -> Float[np.ndarray, " pair"]:
    """For the claim that the mean is above `bound`. `looks` count blocks.

    Two made-up prompts, that would each move a block by `extreme`, keep rare differences from looking certain.
    """
    smallest = np.ones(len(differences))
    for n in (n for n in looks if n <= differences.shape[1]):
        seen = differences[:, :n]
        error = np.sqrt(seen.var(axis=1, ddof=1) / n + 2 * (extreme / n) ** 2)
        with np.errstate(divide="ignore", invalid="ignore"):
            smallest = np.fmin(smallest, stdtr(n - 1, (bound - seen.mean(axis=1)) / error))
    return np.minimum(1, len(looks) * smallest)


def states_of(score: Differences, q: Differences, looks: Sequence[int], block: int) -> Shaped[np.ndarray, " pair"]:
    """`score` is signed so that higher is better. `looks` count prompts."""
    looks, extreme = [n // block for n in looks], 100 / block
    score_up, score_down = (p_above(sign * score, looks) for sign in (1, -1))
    q_up, q_down = (p_above(sign * q, looks, 0, extreme) for sign in (1, -1))
    claims = [
        2 * np.minimum(np.maximum(q_up, score_down), np.maximum(q_down, score_up)),
        2 * np.minimum(np.maximum(q_up, score_up), np.maximum(q_down, score_down)),
        np.maximum(*(p_above(sign * q, looks, -EQUIVALENT_WITHIN, extreme) for sign in (1, -1))),
    ]
    accepted = [false_discovery_control(np.minimum(1, p)) <= FALSE_DISCOVERY_RATE for p in claims]
    return np.select(accepted, STATES[:3], STATES[3])
