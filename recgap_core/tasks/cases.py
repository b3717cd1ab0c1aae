"""The ten InterpBench cases (Gupta et al. 2024, CC-BY-4.0), each as a causal model with the published node placement.

A rule reads the tokens `v.x`, their positions `v.i` and earlier variables. As in Tracr, a count takes a head, which
attends evenly to BOS and the matching keys and so emits 1 / (count + 1), and then an MLP, which inverts that.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool

from recgap_core.tasks.causal import Program, Values

LENGTH = 9  # tokens after BOS
N_HEADS = 4


@dataclass(frozen=True)
class Case:
    description: str
    n_layers: int
    d_model: int  # the published width
    program: Program
    n_symbols: int = 11
    classes: Sequence[float] = range(11)  # the outputs, in the order of their ids
    letters: bool = False  # letters sort after BOS and PAD, integers before
    sha256: str | None = None  # of the published weights, where it is known


def share(selected: Bool[np.ndarray, "prompt query key"]) -> Values:
    return 1 / (selected.sum(axis=2) + 1)


def count(shares: Values) -> Values:
    return np.rint(1 / shares - 1).astype(int)


def take(x: Values, index: Values) -> Values:
    return np.take_along_axis(x, index.astype(int), axis=1)


def ratios(most_above: int, most_below: int) -> list[float]:
    return sorted({a / b for a in range(most_above + 1) for b in range(1, most_below + 1)})


EVERYTHING = 1 / (LENGTH + 1)  # the share of a head that selects every key
MEASURE: Program = {"a0.h0": {"all": lambda v: EVERYTHING}, "m0": {"n": lambda v: count(v.all)}}
MOVE: Program = {"a2.h0": {"y": lambda v: take(v.x, v.source)}}

CASES = {
    113: Case(
        "Reverse the sequence if it is sorted; otherwise copy it",
        n_layers=7,
        d_model=88,
        n_symbols=30,
        classes=range(30),
        sha256="ea7ec0d5b5e4ba6da236fedcb698feeef7c6987a179c5f31f8fd78a367ccf4a7",
        program={
            "a0.h0": MEASURE["a0.h0"],
            "a0.h1": {"previous": lambda v: take(v.x, np.maximum(v.i - 1, 0))},
            "m0": MEASURE["m0"],
            "m1": {"ok": lambda v: v.previous <= v.x, "centre": lambda v: (v.n - 1) / 2},
            "a2.h0": {"failing": lambda v: share(~v.ok[:, None])},
            "m2": {"failures": lambda v: count(v.failing), "offset": lambda v: v.i - v.centre},
            "m3": {"sign": lambda v: np.where(v.failures > 0, 1, -1)},
            "m4": {"shift": lambda v: v.sign * v.offset},
            "m5": {"source": lambda v: v.centre + v.shift},
            "a6.h0": MOVE["a2.h0"],
        },
    ),
    97: Case(
        "Divide each token by the largest",
        n_layers=3,
        d_model=200,
        classes=ratios(10, 10),
        sha256="7edb6ff1572d3b7b43e97ff512fe1bd0c78f47b00724906c72ef175338173028",
        program={
            "a0.h0": MEASURE["a0.h0"],
            "m0": {**MEASURE["m0"], "key": lambda v: v.x * LENGTH + v.i},
            "a1.h0": {"below": lambda v: share(v.key[:, None] <= v.key[:, :, None])},
            "m1": {"rank": lambda v: count(v.below)},
            "a2.h0": {"largest": lambda v: (v.x * (v.rank == v.n)).sum(axis=1, keepdims=True)},
            "m2": {"y": lambda v: (v.largest > 0) * v.x / np.maximum(v.largest, 1)},
        },
    ),
    2: Case(
        "Reverse the sequence",
        n_layers=4,
        d_model=56,
        n_symbols=26,
        classes=range(26),
        letters=True,
        sha256="2b2ef568269ef820d7d6975fed90fabf517f044f26f9b10a8a3724a7da3c4f83",
        program={
            **MEASURE,
            "m1": {"remaining": lambda v: v.n - v.i},
            "m2": {"source": lambda v: v.remaining - 1},
            "a3.h0": MOVE["a2.h0"],
        },
    ),
    82: Case(
        "Halve the tokens of the second half",
        n_layers=4,
        d_model=24,
        classes=sorted({x / divisor for x in range(11) for divisor in (1, 2)}),
        sha256="5aa2c86e46ca4718f4043c735231bc6b3b3bd86ba56aed5861c523886e0ea874",
        program={
            **MEASURE,
            "m1": {"half": lambda v: v.n // 2},
            "m2": {"late": lambda v: v.i >= v.half},
            "m3": {"y": lambda v: np.where(v.late, v.x / 2, v.x)},
        },
    ),
    111: Case(
        "Put the last token first, and zeros after it",
        n_layers=3,
        d_model=24,
        program={
            **MEASURE,
            "m1": {"source": lambda v: v.n - 1},
            "a2.h0": {"last": lambda v: take(v.x, v.source)},
            "m2": {"y": lambda v: np.where(v.i == 0, v.last, 0)},
        },
    ),
    45: Case(
        "Double the tokens of the first half",
        n_layers=3,
        d_model=24,
        classes=sorted({x * factor for x in range(11) for factor in (1, 2)}),
        program={
            **MEASURE,
            "m1": {"early": lambda v: v.i < v.n / 2},
            "m2": {"y": lambda v: np.where(v.early, 2 * v.x, v.x)},
        },
    ),
    58: Case(
        "Mirror the first half onto the second",
        n_layers=3,
        d_model=32,
        sha256="95278b3bf4897a27606f35ae5ed251fb022d9e4158f7575d32ab42d6fa142e20",
        program={**MEASURE, "m1": {"source": lambda v: np.minimum(v.i, v.n - 1 - v.i)}, **MOVE},
    ),
    93: Case(
        "Swap neighbours, starting from the second token",
        n_layers=3,
        d_model=20,
        program={**MEASURE, "m1": {"source": lambda v: np.clip(v.i - 1 + 2 * (v.i % 2), 0, v.n - 1)}, **MOVE},
    ),
    103: Case(
        "Swap neighbours, starting from the first token",
        n_layers=3,
        d_model=24,
        sha256="d2deec61e135c0e16e0f0c1884c91141e8486825d8c697045e32c422cc2862bb",
        program={**MEASURE, "m1": {"source": lambda v: np.minimum(v.i + 1 - 2 * (v.i % 2), v.n - 1)}, **MOVE},
    ),
    25: Case(
        "Give each token's frequency in the sequence",
        n_layers=2,
        d_model=62,
        n_symbols=3,
        classes=ratios(9, 9),
        letters=True,
        sha256="0e72ecd925276352d1240da0b40019b38ef254cbfdad61b234d96672fc4ae2e2",
        program={
            "a0.h0": {"equal": lambda v: share(v.x[:, None] == v.x[:, :, None])},
            "a0.h1": MEASURE["a0.h0"],
            "m0": {**MEASURE["m0"], "occurrences": lambda v: count(v.equal)},
            "m1": {"y": lambda v: v.occurrences / v.n},
        },
    ),
}
