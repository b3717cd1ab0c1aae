"""The built-in tasks, by name."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from recgap_core.errors import require_count, require_known
from recgap_core.files import resolved
from recgap_core.tasks.cases import CASES
from recgap_core.tasks.docstring import docstring_task
from recgap_core.tasks.gpt2 import SAMPLERS, gpt2_task
from recgap_core.tasks.interpbench import interpbench_task
from recgap_core.tasks.task import Task


@dataclass(frozen=True)
class BuiltIn:
    build: Callable[[str, int, Path | None], Task]
    replica_of: str | None = None


TASKS = {name: BuiltIn(gpt2_task) for name in SAMPLERS}
for _name, _build in {"docstring": docstring_task, **{f"interpbench-{n}": interpbench_task for n in CASES}}.items():
    TASKS |= {_name: BuiltIn(_build), f"{_name}-replica": BuiltIn(partial(_build, is_replica=True), replica_of=_name)}


def load_task(
    name: str, *, n_prompts: int = 100, weights_dir: str | Path | None = None, dtype: str = "float32"
) -> Task:
    """A built-in task, with `n_prompts` in each split.

    `weights_dir` is a folder with the published Docstring or InterpBench files, to use in place of the hub. `dtype`
    is as for `task_from_prompts`.
    """
    require_known("task", name, TASKS)
    task = TASKS[name].build(
        name, require_count("n_prompts", n_prompts), resolved(weights_dir) if weights_dir else None
    )
    return replace(task, checkpoint=task.checkpoint.in_dtype(dtype))
