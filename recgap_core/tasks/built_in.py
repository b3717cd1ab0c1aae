"""The built-in tasks, by name."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from recgap_core.errors import RecgapError, require_count, require_known
from recgap_core.files import resolved
from recgap_core.models.pretrained import open_model
from recgap_core.tasks.cases import CASES
from recgap_core.tasks.docstring import docstring_task
from recgap_core.tasks.interpbench import interpbench_task
from recgap_core.tasks.language import DESIGNS, language_task
from recgap_core.tasks.task import Task


@dataclass(frozen=True)
class BuiltIn:
    build: Callable[[str, int, Any], Task]  # from the name, the prompts in a split, and where the weights are
    replica_of: str | None = None


TASKS = {name: BuiltIn(language_task) for name in DESIGNS}
for _name, _build in {"docstring": docstring_task, **{f"interpbench-{n}": interpbench_task for n in CASES}}.items():
    TASKS |= {_name: BuiltIn(_build), f"{_name}-replica": BuiltIn(partial(_build, is_replica=True), replica_of=_name)}


def load_task(
    name: str,
    *,
    n_prompts: int = 100,
    weights_dir: str | Path | None = None,
    dtype: str = "float32",
    model: str | Path | Any = None,
    revision: str | None = None,
) -> Task:
    """A built-in task, with `n_prompts` in each split.

    `weights_dir` is a folder with the published Docstring or InterpBench files, to use in place of the hub. The other
    tasks run on GPT-2, or on another `model`. That, its `revision` and `dtype` are as for `task_from_prompts`.
    """
    require_known("task", name, TASKS)
    require_count("n_prompts", n_prompts)
    weights: Any = resolved(weights_dir) if weights_dir and name not in DESIGNS else None
    if model is not None or revision is not None:
        if name not in DESIGNS:
            raise RecgapError(f"{name} has a model of its own; the tasks for other models are {', '.join(DESIGNS)}")
        weights = open_model("gpt2" if model is None else model, revision)
    task = TASKS[name].build(name, n_prompts, weights)
    return replace(task, checkpoint=task.checkpoint.in_dtype(dtype))
