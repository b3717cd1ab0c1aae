"""The errors and notes that users see."""

import sys
import textwrap
import traceback
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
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


class BadRows:
    """Collects the faults of a table, so that one message can name them all."""

    def __init__(self) -> None:
        self.rows: set[int] = set()
        self.by_cause = defaultdict[object, dict[int, str]](dict)

    @contextmanager
    def checking(self, row: int, column: str = "") -> Iterator[None]:
        """Notes an error and goes on. Errors have one cause if one line raised them about one column."""
        try:
            yield
        except RecgapError as error:
            *_, (frame, line) = traceback.walk_tb(error.__traceback__)
            self.by_cause[column, frame.f_code, line][row] = str(error)
            self.rows.add(row)

    def __str__(self) -> str:
        """A line for each cause, with all its rows and the first one's message."""
        lines = []
        for messages in sorted(self.by_cause.values(), key=min):
            such_as = f"rows {_ranges(sorted(messages))}, such as " * (len(messages) > 1)
            lines.append(f"  {such_as}row {min(messages)}: {messages[min(messages)]}")
        return "\n".join(lines)


def _ranges(numbers: list[int]) -> str:
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)
