"""Controlled edits: candidates that swap some of a reference's components for excluded ones, and so keep its size."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from recgap_core.circuits.circuit import Circuit
from recgap_core.errors import RecgapError
from recgap_core.stable import random_stream

BANDS = {"1 edit": 0.0, "5%": 0.05, "10%": 0.10, "20%": 0.20, "50%": 0.50, "75%": 0.75}
FIRST_SEED = 810


def band_sizes(reference: Circuit) -> dict[str, int]:
    """How many components each band swaps: at least one, and no more than are excluded."""
    excluded = len(reference.members) - reference.size
    return {band: min(max(1, round(share * reference.size)), excluded) for band, share in BANDS.items()}


def edit(reference: Circuit, k: int, seed: int) -> Circuit:
    """Swap `k` components, chosen uniformly."""
    if reference.has_positions:
        raise RecgapError("controlled edits need a reference without positions")
    inside, outside = np.flatnonzero(reference.members), np.flatnonzero(~reference.members)
    if not 0 < k <= min(len(inside), len(outside)):
        raise RecgapError(f"cannot swap {k} {reference.unit}s: {len(inside)} are kept and {len(outside)} excluded")
    stream, members = random_stream("edit", k, seed), reference.members.copy()
    members[stream.choice(inside, k, replace=False)] = False
    members[stream.choice(outside, k, replace=False)] = True
    return replace(reference, name=f"k{k}_s{seed}", members=members)


def controlled_edits(reference: Circuit, seeds: Iterable[int] = range(FIRST_SEED, FIRST_SEED + 10)) -> list[Circuit]:
    """A candidate for each band and seed. Bands of equal size merge, and a repeated draw counts once."""
    seeds = list(seeds)
    candidates: dict[str, Circuit] = {}
    for k in dict.fromkeys(band_sizes(reference).values()):
        for seed in seeds:
            candidate = edit(reference, k, seed)
            candidates.setdefault(candidate.key, candidate)
    return list(candidates.values())
