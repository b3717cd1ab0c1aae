"""recgap: do faithfulness scores prefer the better of two circuits?"""

from importlib import import_module
from typing import Any

# Resolved on first use: importing torch takes seconds, and `recgap --help` should not.
_HOMES = {
    "Circuit": "circuits",
    "Discovery": "discovery.runs",
    "RecgapError": "errors",
    "Task": "tasks.task",
    "audit": "api",
    "controlled_edits": "edits",
    "discover": "api",
    "export_eap_ig": "api",
    "load_circuit": "api",
    "load_task": "tasks",
    "misranking": "ranking",
    "pairs": "ranking",
    "restore": "api",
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
