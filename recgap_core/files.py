"""Where recgap keeps things between runs, and how it reads and writes files."""

import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from platformdirs import user_cache_path
lazy import pandas as pd

from recgap_core.errors import RecgapError

PACKAGE = Path(__file__).parent
IS_CHECKOUT = not (PACKAGE / "notebooks").is_dir()  # a wheel carries the notebooks and the book's data in the package
DATA = PACKAGE.parent if IS_CHECKOUT else PACKAGE


def cache_dir() -> Path:
    return Path(os.environ.get("RECGAP_CACHE") or user_cache_path("recgap"))


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A scratch path that becomes `path` only once it is completely written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def read_limited(path: Path, kind: str, most_bytes: int) -> bytes:
    try:
        if path.stat().st_size > most_bytes:
            raise RecgapError(f"{path} is larger than the limit of {most_bytes // 10**6} MB")
        return path.read_bytes()
    except OSError as error:
        raise RecgapError(f"cannot read the {kind} file {path}: {error.strerror}") from error


def as_text(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise RecgapError("it is not Unicode text; save it as UTF-8 (in Excel, as CSV UTF-8)") from error


def write_csv(table: pd.DataFrame, target: Path | TextIO) -> None:
    """Text that a spreadsheet would run as a formula gets a quote in front."""
    safe = table.map(lambda cell: re.sub(r"^(?=[=+\-@\t\r])", "'", cell) if isinstance(cell, str) else cell)
    safe.to_csv(target, index=False)
