"""How far a difference between two circuits could be due to the draw of prompts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np
import pandas as pd
from jaxtyping import Float
lazy from scipy.special import stdtrit

from recgap_core.circuits.baselines import empty, full
from recgap_core.circuits.circuit import Circuit
from recgap_core.scoring.metrics import METRICS, SHARES

CONFIDENCE = 0.95
POWER = 0.8
Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)


@dataclass(frozen=True)
class Difference:
    """An estimate with its interval: of a difference between two circuits, or of one circuit's own mean."""

    estimate: float
    low: float
    high: float
    prompts_needed: float = math.nan  # for an interval that excludes 0 with probability POWER, if the estimate is right
    prompts_for_a_point: float = math.nan  # the same, if the difference is one point

    @property
    def bounds(self) -> tuple[float, float, float]:
        return self.estimate, self.low, self.high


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
    reach = (Z + NormalDist().inv_cdf(POWER)) ** 2
    needed = variance * reach / estimate**2 if abs(estimate) > 1e-9 else math.inf
    # Circuits that are a point apart differ on one prompt in a hundred at least, whatever these prompts show.
    for_a_point = max(variance, 100) * reach
    return Difference(estimate, max(-100, centre - margin), min(100, centre + margin), needed, for_a_point)


def share_interval(percentages: Float[np.ndarray, " prompt"]) -> Difference:
    """Agresti and Coull's: two made-up prompts are added at each extreme."""
    padded, estimate = np.append(percentages, [0, 0, 100, 100]), float(percentages.mean())
    centre, margin = padded.mean(), Z * padded.std() / math.sqrt(len(padded))
    return Difference(estimate, *np.clip([centre - margin, centre + margin], 0, 100))


def mean_interval(values: Float[np.ndarray, " prompt"]) -> Difference:
    """Student's interval, made longer on the side to which the values are skewed, by Johnson's (1978) correction.

    A few prompts often carry most of a KL, and Student's interval alone then falls short too often.
    """
    n, estimate = len(values), float(values.mean())
    if n < 2:
        return Difference(estimate, -math.inf, math.inf)
    t, spread = stdtrit(n - 1, (1 + CONFIDENCE) / 2), values.std(ddof=1)
    skew = float((((values - estimate) / spread) ** 3).mean()) if spread else 0
    error, shift = spread / math.sqrt(n), skew * (2 * t**2 + 1) / (6 * math.sqrt(n))
    return Difference(estimate, estimate - error * (t - min(shift, 0)), estimate + error * (t + max(shift, 0)))


def ratio_interval(top: Float[np.ndarray, " prompt"], bottom: Float[np.ndarray, " prompt"]) -> Difference:
    """Of one mean over another. As Fieller's does, it grows without bound where the bottom one may be 0."""
    scale = mean_interval(bottom)
    if not abs(scale.estimate) > METRICS["ld"].tie:
        return Difference(math.nan, math.nan, math.nan)
    estimate, doubt = float(top.mean()) / scale.estimate, (scale.high - scale.low) / (2 * scale.estimate)
    if abs(doubt) >= 1:
        return Difference(estimate, -math.inf, math.inf)
    errors = mean_interval((top - estimate * bottom) / scale.estimate / (1 - doubt**2))
    return Difference(estimate, estimate + errors.low, estimate + errors.high)


@dataclass(frozen=True)
class Samples:
    """Circuits' values under one condition, as independent draws: a prompt's donors and its repeats count as one."""

    rows: pd.DataFrame  # with the columns circuit and text, and the metrics
    whole: str = "full"
    nothing: str = "empty"

    @classmethod
    def among(cls, circuits: Sequence[Circuit], rows: pd.DataFrame) -> Samples:
        """The whole model and the empty circuit are among the circuits, by any name."""
        names = {each.key: each.name for each in circuits}
        return cls(rows, *(names[end(circuits[0].model, circuits[0].graph).key] for end in (full, empty)))

    @cached_property
    def _draws(self) -> pd.DataFrame:
        """Each prompt's share of the sum, so that the draws have the rows' mean however often a prompt is repeated."""
        values = self.rows.drop(columns=["prompt", "donor"]).select_dtypes("number")
        circuits, texts = self.rows["circuit"], self.rows["text"]
        means, repeats = values.groupby(circuits).mean(), len(values) / circuits.nunique() / texts.nunique()
        excess = (values - means.loc[circuits].to_numpy()).groupby([circuits, texts], observed=True).sum(min_count=1)
        return (excess / repeats).add(means, level="circuit").unstack("circuit")  # type: ignore[return-value]

    def __len__(self) -> int:
        return len(self._draws)

    def of(self, metric: str, circuit: str) -> Float[np.ndarray, " prompt"]:
        return self._draws[metric, circuit].to_numpy()

    def gain(self, circuit: str) -> Float[np.ndarray, " prompt"]:
        return self.of("ld", circuit) - self.of("ld", self.nothing)

    @property
    def scale(self) -> Float[np.ndarray, " prompt"]:
        return self.gain(self.whole)

    def level(self, metric: str, circuit: str) -> Difference:
        if metric == "faithfulness":
            return ratio_interval(self.gain(circuit), self.scale)
        return (share_interval if metric in SHARES else mean_interval)(self.of(metric, circuit))

    def difference(self, metric: str, first: str, second: str) -> Difference:
        if metric == "faithfulness":
            return ratio_interval(self.gain(first) - self.gain(second), self.scale)
        pair = self.of(metric, first), self.of(metric, second)
        return paired_difference(*pair) if metric in SHARES else mean_interval(np.subtract(*pair))


def by_prompt(values: pd.DataFrame, metric: str, intervention: str, split: str) -> pd.DataFrame:
    """Circuits by prompts, as means over donors, from the table that `score` returns with `per_prompt`."""
    rows = values[(values["intervention"] == intervention) & (values["split"] == split)]
    return rows.pivot_table(index="circuit", columns="prompt", values=metric, sort=False)
