"""The errors and notes that users see."""

import sys
import textwrap
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral


class RecgapError(ValueError):
    """Bad input or a missing resource. The message names the cause."""

    def _render_traceback_(self) -> list[str]:
        """A notebook shows the message alone."""
        return [f"RecgapError: {self}"]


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


def reason(error: BaseException) -> str:
    """Another library's error, and the one that caused it, on one line."""
    root = error
    while root.__cause__:
        root = root.__cause__
    texts = (textwrap.shorten(str(each), 400) or type(each).__name__ for each in (error, root))
    return ": ".join(dict.fromkeys(texts))


def note(text: str) -> None:
    """Tell the user a fact about their input, apart from any results on standard output."""
    print(text, file=sys.stderr)


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Say in front of an error which input it is about."""
    try:
        yield
    except RecgapError as error:
        raise RecgapError(f"{subject}: {error}") from error
