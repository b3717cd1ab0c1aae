"""ACDC at a wanted size: search for the threshold, and leave the last gap to the effects.

1. Sweep. Stop if the size is within `tolerance` of the wanted one, or after `MOST_SWEEPS`.
2. Take size as a power of the threshold, and sweep again where that predicts the wanted size.
3. With `reuse`, the first sweep that leaves too many becomes the start of all later ones, in place of the whole graph.
   That shortcut can change decisions.
4. The scores are the effects in the sweep that came nearest. Kept edges have larger effects than removed ones, so
   taking the strongest drops the weakest kept edges, or puts back the strongest removed ones.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch

from recgap_core.discovery.finding import Finding
from recgap_core.discovery.problem import Problem
from recgap_core.discovery.sweep import Effects, Kept, Sweep

MOST_SWEEPS = 8
LARGEST_STEP = 30  # between one threshold and the next, as a factor
OVERSHOOT = 1.15  # with `reuse`, a sweep that leaves too many is cheap to mend, and one that leaves too few is not
RESWEEP_LOSS = 0.7  # sweeping a result again at its own threshold leaves about this share


@dataclass(frozen=True)
class _Swept:
    threshold: float
    kept: Kept
    effects: Effects
    size: int
    n_tests: int


@torch.no_grad()
def acdc(problem: Problem, threshold: float, tolerance: float, reuse: bool) -> Finding:
    graph, batches = problem.graph, list(map(problem.prepare, problem.prompts))
    whole = _Swept(0, graph.legal, np.full(graph.legal.shape, np.nan), 0, 0)
    start, sweeps, from_start = whole, list[_Swept](), list[_Swept]()

    def components(matrix: np.ndarray) -> np.ndarray:
        return matrix[graph.legal] if problem.unit == "edge" else matrix[-1, problem.sources]

    def sweep() -> _Swept:
        name, arrays, running = f"sweep {len(sweeps) + 1}", problem.journal.arrays, None
        kept = arrays.get(f"{name} kept", start.kept).copy()
        effects = arrays.get(f"{name} effects", start.effects).copy()
        n_done, n_tests = map(int, arrays.get(f"{name} counts", (0, 0)))
        for done in range(n_done + 1, graph.n_stages + 2):
            running = running or Sweep(batches, problem.unit, start.kept, threshold, [whole, *sweeps][-1].effects)
            n_tests += running.prune(graph.n_stages + 1 - done, kept, effects)
            state = {"kept": kept.copy(), "effects": effects.copy(), "counts": np.array([done, n_tests])}
            arrays |= {f"{name} {part}": array for part, array in state.items()}
            problem.journal.save()
            problem.report(f"{name}, sublayers", done, graph.n_stages + 1)
        return _Swept(threshold, kept, effects, int(components(kept).sum()), n_tests)

    def miss(swept: _Swept) -> float:
        return abs(swept.size / problem.size - 1)

    while len(sweeps) < MOST_SWEEPS:
        sweeps.append(last := sweep())
        if miss(last) <= tolerance:
            break
        if reuse and start is whole and last.size > problem.size:
            start, from_start = last, []
            threshold *= min(LARGEST_STEP, RESWEEP_LOSS * last.size / problem.size)
        else:
            from_start.append(last)
            threshold = _next_threshold(from_start, problem.size * (OVERSHOOT if reuse and start is whole else 1))
    nearest = min(sweeps, key=miss)
    details = {"threshold": nearest.threshold, "swept_size": nearest.size, "tests": sum(s.n_tests for s in sweeps)}
    history = [{"threshold": swept.threshold, "size": swept.size, "tests": swept.n_tests} for swept in sweeps]
    # An edge that went before `start` keeps its old effect, which may be above a lower threshold.
    below = np.minimum(nearest.effects, np.nextafter(np.float32(nearest.threshold), np.float32(0)))
    return Finding(components(np.where(nearest.kept, nearest.effects, below)), details | {"sweeps": history})


def _next_threshold(sweeps: list[_Swept], wanted: float) -> float:
    """Between the sweeps on either side of the wanted size, or else as if size fell in proportion to the threshold."""
    larger = max((swept for swept in sweeps if swept.size > wanted), key=lambda swept: swept.threshold, default=None)
    smaller = min((swept for swept in sweeps if swept.size <= wanted), key=lambda swept: swept.threshold, default=None)
    if larger and smaller:
        share = math.log(larger.size / wanted) / math.log(larger.size / max(smaller.size, 0.5))
        return float(larger.threshold * (smaller.threshold / larger.threshold) ** np.clip(share, 0.2, 0.8))
    last = sweeps[-1]
    # Each miss on the same side shows that size moves more slowly than assumed.
    return float(last.threshold * np.clip((last.size / wanted) ** len(sweeps), 1 / LARGEST_STEP, LARGEST_STEP))
