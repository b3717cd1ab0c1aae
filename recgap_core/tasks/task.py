"""A task: a model, its prompts, and perhaps a reference circuit."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.formats.listing import Request
from recgap_core.circuits.formats.reading import read_listing
from recgap_core.circuits.graph import Graph
from recgap_core.errors import RecgapError
from recgap_core.models.checkpoint import Checkpoint
from recgap_core.models.config import Config
from recgap_core.tasks.prompts import Prompts

SPLITS = ("validation", "test", "bank", "discovery")
N_DONORS = 3


@dataclass(frozen=True, eq=False, repr=False)
class Task:
    """A model with its prompts. It has a `name`, a `graph` of edges, and perhaps a `reference` circuit."""

    name: str
    checkpoint: Checkpoint
    splits: dict[str, list[Prompts]]  # each lists its prompts by length
    reference: Circuit | None
    decode: Callable[[list[int]], str]
    decode_answer: Callable[[list[int]], str]
    is_replica: bool = False  # its model is one that we trained, in place of a published one
    path: Path | None = None  # of a user's prompts
    reading: str = ""  # what was read from a user's prompts, and what was left
    fresh: Callable[[int], Prompts] | None = None  # draws so many further prompts, if the task can

    @property
    def graph(self) -> Graph:
        return Graph.of(self.checkpoint.config)

    def require_prompts(self, *splits: str) -> None:
        """In at least one of the splits."""
        if not any(self.splits[split] for split in splits):
            raise RecgapError(f"{self.name} has no prompts in the split {splits[0]!r}")

    def quote(self, prompts: Prompts) -> str:
        """The first of them, for a message."""
        return f"the prompt {self.decode(prompts.tokens[0].tolist())[:80]!r}"

    def __repr__(self) -> str:
        return f"<Task {self.name} on {self.checkpoint.name}>"


def published_reference(task: str, model: str, config: Config) -> Circuit:
    graph = Graph.of(config)
    return read_listing(Path(__file__).parent / "references" / f"{task}.json", Request(model, graph)).circuit(
        "reference", model, graph
    )
