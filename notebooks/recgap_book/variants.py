"""Do the results hold on other prompts? Fresh ones, and IOI with other donors and templates."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from recgap_book.discovery import all_pools, members
from recgap_book.pools import ranking_scores, reference_of, rows_of
from recgap_book.settings import Settings
from recgap_core.circuits.edits import FIRST_SEED, band_sizes, controlled_edits
from recgap_core.stable import random_stream
from recgap_core.tasks.built_in import load_task
from recgap_core.tasks.prompts import Prompts, Tokens
from recgap_core.tasks.task import Task

FRESH_TIMES = 10  # as many prompts as a split has
FRESH_BAND, FRESH_METHOD = "10%", "eap-ig"
FIRST_NAME, SECOND_NAME, REPEAT = 2, 4, 10  # positions in an IOI prompt


def fresh_scores(task: Task, settings: Settings) -> pd.DataFrame:
    """One band of edits and one method's pool, each a `source`, on prompts that no split has, with one donor each."""
    n, pools = settings.profile.n_prompts, all_pools(task, settings)
    (longer,) = load_task(task.name, n_prompts=(1 + FRESH_TIMES) * n, weights_dir=settings.weights_dir).splits["test"]
    fresh = replace(task, splits={"test": [replace(longer, donors=longer.donors[:, :1])[n:]]})
    band = f"k{band_sizes(reference_of(task))[FRESH_BAND]}_"
    sample = {
        "edits": [circuit for circuit in pools["edits"] if circuit.name.startswith((band, "reference"))],
        FRESH_METHOD: pools.get(FRESH_METHOD, []),
    }
    scores = ranking_scores(list(members(sample).values()), fresh, settings, [("test", "resample")])
    return pd.concat(rows_of(pool, scores).assign(source=source) for source, pool in sample.items())


def ioi_variant_scores(task: Task, settings: Settings) -> Iterator[pd.DataFrame]:
    """The reference and half of its edits, for each `template` and `donor`, under resampling."""
    reference = reference_of(task)
    pool = [reference, *controlled_edits(reference, range(FIRST_SEED, FIRST_SEED + -(-settings.profile.n_seeds // 2)))]
    designs = [("ABBA", donor) for donor in ("independent", "three names", "other subject")]
    for template, donor in [*designs, ("BABA", "independent"), ("mixed", "independent")]:
        splits = {name: [ioi_variant(task.splits[name][0], template, donor)] for name in ("validation", "test")}
        scores = ranking_scores(pool, replace(task, splits=splits), settings, [(name, "resample") for name in splits])
        yield scores.assign(template=template, donor=donor)


def ioi_variant(prompts: Prompts, template: str, donor: str) -> Prompts:
    """IOI's prompts with the same answers, and one donor each."""
    tokens, donors = prompts.tokens, prompts.donors[:, 0]
    if donor != "independent":
        donors = tokens.copy()
        if donor == "other subject":
            donors[:, REPEAT] = tokens[:, FIRST_NAME]
        else:
            stream, names = random_stream("three names"), np.unique(prompts.donors[..., [FIRST_NAME, SECOND_NAME]])
            for row in donors:
                row[[FIRST_NAME, SECOND_NAME, REPEAT]] = stream.choice(np.setdiff1d(names, row), 3, replace=False)
    swapped = random_stream("templates").rand(2, len(prompts)) < {"ABBA": 0, "mixed": 0.5, "BABA": 1}[template]
    return replace(prompts, tokens=_swap_names(tokens, swapped[0]), donors=_swap_names(donors, swapped[1])[:, None])


def _swap_names(tokens: Tokens, rows: np.ndarray) -> Tokens:
    swapped = tokens.copy()
    swapped[:, [FIRST_NAME, SECOND_NAME]] = tokens[:, [SECOND_NAME, FIRST_NAME]]
    return np.where(rows[:, None], swapped, tokens)
