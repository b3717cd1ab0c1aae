"""The study's figures with their 95% intervals. Couples of seeds are its independent units."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped
from scipy.special import stdtrit

from recgap_book.grouped import Flips, Interval, grouped_share
from recgap_book.intervals import share_interval
from recgap_book.study.pools import seed_of
from recgap_book.study.states import Differences
from recgap_core.ranking.uncertainty import CONFIDENCE, Z
from recgap_core.stable import random_stream

RESAMPLES = 40
type ByPair = Float[np.ndarray, " pair"]


class Range(NamedTuple):
    """In percent. The rate lies between the misranked share, and that plus the undecided share."""

    pairs: int
    misranked: float
    right: float
    equivalent: float
    undecided: float
    low: float  # for the misranked share
    high: float  # for that plus the undecided share

    def __str__(self) -> str:
        return f"{self.misranked:.1f}% (interval {self.low:.1f} to {self.high:.1f})"


def rate_range(pairs: pd.DataFrame) -> Range:
    """For followed pairs."""
    return _range(pairs, partial(grouped_share, groups=pairs["couple"].to_numpy()))


def rate_of_all(pairs: pd.DataFrame) -> Range:
    """For every pair of some pools, so that pairs share circuits."""
    return _range(pairs, partial(_share_of_all, seeds=np.array([list(map(seed_of, pair)) for pair in pairs["pair"]])))


def _range(pairs: pd.DataFrame, share: Callable[[Flips], Interval]) -> Range:
    states = pairs["state"].to_numpy()
    shares = {state: 100 * float(np.mean(states == state)) for state in Range._fields[1:5]}
    low, high = share(states == "misranked").low, share(np.isin(states, ["misranked", "undecided"])).high
    return Range(len(pairs), **shares, low=low, high=high)


def _share_of_all(holds: Flips, seeds: Int[np.ndarray, "pair 2"]) -> Interval:
    """Wilson's interval, for as many independent pairs as would vary like a jackknife that leaves out a seed."""
    share, without = float(holds.mean()), [holds[(seeds != seed).all(axis=1)] for seed in np.unique(seeds)]
    if not all(map(len, without)):
        return Interval(100 * share, 0, 100)
    variance = (len(without) - 1) * np.var([rest.mean() for rest in without])
    worth = min(len(holds), share * (1 - share) / variance) if variance else len(without) // 2
    worth *= (Z / stdtrit(len(without) - 1, (1 + CONFIDENCE) / 2)) ** 2
    return Interval(100 * share, *share_interval(share * worth, worth))


def folds(differences: Differences, n_blocks: int, first_look: int) -> Float[np.ndarray, "pair fold"]:
    """Means over disjoint sets of `n_blocks`, within the blocks that every pair has."""
    kept = differences[:, : first_look // n_blocks * n_blocks]
    return np.round(kept.reshape(len(kept), -1, n_blocks).mean(axis=2), 12)


def seen_misranked(score: Differences, q: Differences, n_blocks: int, first_look: int) -> ByPair:
    """The paper's way: how often the score on some prompts and Q on as many others disagree, in percent."""
    return 100 * (folds(score, n_blocks, first_look) * np.roll(folds(q, n_blocks, first_look), 1, 1) < 0).mean(axis=1)


def regret(score: Differences, q: Differences, n_blocks: int, first_look: int) -> ByPair:
    """The Q lost by following the score on `n_blocks`, measured on all other blocks. A tie is a coin toss."""
    picks, seen = np.sign(folds(score, n_blocks, first_look)), n_blocks * folds(q, n_blocks, first_look)
    unseen = (np.nansum(q, axis=1, keepdims=True) - seen) / (np.isfinite(q).sum(axis=1, keepdims=True) - n_blocks)
    return ((abs(unseen) - picks * unseen) / 2).mean(axis=1)


def mean_of(
    statistic: Callable[[Differences, Differences], ByPair],
    score: Differences,
    q: Differences,
    couples: Shaped[np.ndarray, " pair"],
    first_look: int,
) -> Interval:
    """All pairs saw the first look's prompts, so the variance from resampling those adds to that between couples."""
    stream, later = random_stream("study resamples"), np.arange(first_look, q.shape[1])
    orders = (np.concatenate([stream.randint(first_look, size=first_look), later]) for _ in range(RESAMPLES))
    of_prompts = np.var([statistic(score[:, order], q[:, order]).mean() for order in orders], ddof=1)
    return clustered(statistic(score, q), couples, of_prompts)


def clustered(values: ByPair, groups: Shaped[np.ndarray, " pair"], further_variance: float = 0) -> Interval:
    """For the mean of values from 0 to 100. They are skewed, so the interval is on a log scale."""
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    mean, weights = float(values.mean()), sizes / len(values)
    if len(sizes) < 2 or not mean:
        return Interval(mean, 0, 100)
    variance = (np.bincount(members, values - mean) ** 2 / (1 - weights)).sum() / len(values) ** 2 + further_variance
    margin = stdtrit(1 / np.square(weights).sum() - 1, (1 + CONFIDENCE) / 2) * np.sqrt(variance) / mean
    return Interval(mean, *np.exp(np.minimum(np.log(mean) + margin * np.array([-1, 1]), np.log(100))).tolist())
