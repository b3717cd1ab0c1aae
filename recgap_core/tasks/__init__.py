"""The built-in tasks, by name."""

from pathlib import Path

from recgap_core.errors import require_count, require_known
from recgap_core.tasks.cases import CASES
from recgap_core.tasks.docstring import docstring_task
from recgap_core.tasks.gpt2_tasks import SAMPLERS, gpt2_task
from recgap_core.tasks.interpbench import interpbench_task
from recgap_core.tasks.task import Task

PANEL = ("ioi", "greater-than", "docstring", "acronym", *(f"interpbench-{number}" for number in CASES))
REPLICA_PANEL = tuple(name if name in SAMPLERS else f"{name}-replica" for name in PANEL)
TASKS = tuple(dict.fromkeys([*PANEL, *REPLICA_PANEL, *SAMPLERS]))


def load_task(name: str, *, n_prompts: int = 100, weights_dir: str | Path | None = None) -> Task:
    """A built-in task, with `n_prompts` in each split.

    `weights_dir` is a folder with the published Docstring or InterpBench files, to use in place of the hub.
    """
    require_known("task", name, TASKS)
    n_prompts = require_count("n_prompts", n_prompts)
    if name in SAMPLERS:
        return gpt2_task(name, n_prompts)
    build = docstring_task if name.startswith("docstring") else interpbench_task
    return build(name, n_prompts, Path(weights_dir).expanduser() if weights_dir else None)
