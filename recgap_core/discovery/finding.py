"""What a discovery method gives back, and what it keeps on the way."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float

NO_GRADIENT = "the objective has no gradient on these prompts: no edge changes it"
type Scores = Float[np.ndarray, " component"]  # over the graph's edges, heads or nodes; NaN if never measured


@dataclass(frozen=True)
class Finding:
    scores: Scores
    details: dict[str, Any] = field(default_factory=dict)  # how the run went, as JSON


@dataclass
class Journal:
    """A long run's state so far, and what keeps it. A method resumes from `arrays` if there are any."""

    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    save: Callable[[], object] = lambda: None
