"""The error that users see."""

from collections.abc import Collection


class RecgapError(ValueError):
    """Bad input or a missing resource. The message is one line and names the cause."""


def require_known(kind: str, value: object, valid: Collection[str]) -> None:
    """Refuse a name that is not among the valid ones, and list those."""
    if not isinstance(value, str) or value not in valid:
        raise RecgapError(f"unknown {kind} {value!r}; valid: {', '.join(valid)}")


def first_line(error: BaseException) -> str:
    """Another library's error, cut to fit in one of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
