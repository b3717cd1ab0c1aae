"""recgap: do faithfulness scores prefer the better of two circuits?"""

from importlib import import_module
from typing import Any

# Resolved on first use: importing torch takes seconds, and `recgap --help` should not.
_HOMES = {
    "Circuit": "circuits",
    "RecgapError": "errors",
    "Task": "tasks.task",
    "controlled_edits": "edits",
    "discover": "api",
    "load_circuit": "api",
    "load_task": "tasks",
    "misranking": "ranking",
    "pairs": "ranking",
    "score": "api",
    "task_from_prompts": "tasks.own",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
