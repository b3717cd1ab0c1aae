"""The error that users see."""

from collections.abc import Collection, Iterable
from numbers import Integral


class RecgapError(ValueError):
    """Bad input or a missing resource. The message is one line and names the cause."""


def require_known(kind: str, value: object, valid: Collection[str]) -> None:
    """Refuse a name that is not among the valid ones, and list those."""
    if not isinstance(value, str) or value not in valid:
        raise RecgapError(f"unknown {kind} {value!r}; valid: {', '.join(valid)}")


def known_names(kind: str, names: object, valid: Collection[str]) -> list[str]:
    """At least one valid name, from a list or from text with commas."""
    listed = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    parts = [part.strip() for name in listed for part in str(name).split(",")]
    for part in parts or [""]:
        require_known(kind, part, valid)
    return list(dict.fromkeys(parts))


def require_count(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise RecgapError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def first_line(error: BaseException) -> str:
    """Another library's error, cut to fit in one of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
