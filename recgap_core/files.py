"""Where recgap keeps things between runs, and how it reads and writes files."""

import json
import os
import re
import shutil
import socket
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path

lazy import pandas as pd
lazy import psutil
lazy from platformdirs import user_cache_path

from recgap_core.errors import RecgapError
lazy from recgap_core.stable import digest, file_sha256

DAY, SETTLED_SECONDS = 24 * 3600, 5
PACKAGE = Path(__file__).parent
DATA = PACKAGE if (PACKAGE / "notebooks").is_dir() else PACKAGE.parent  # a wheel has the notebooks in the package


def resolved(path: str | Path) -> Path:
    """Every path from a user passes through here, so that all later code means the same file by it."""
    return Path(path).expanduser().absolute()


def cache_dir() -> Path:
    return resolved(os.environ.get("RECGAP_CACHE") or user_cache_path("recgap"))


def refuse_overwriting(outputs: Iterable[Path], inputs: Iterable[Path | None]) -> None:
    for output, source in product(filter(Path.exists, outputs), filter(None, inputs)):
        if source.exists() and output.samefile(source):
            raise RecgapError(f"writing {output} would overwrite an input; choose another place")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A scratch path that becomes `path` only once it is completely written.

    It lies in a folder named for this process, with any files that a library adds, so a later writer can clear it away.
    """
    host = socket.gethostname()
    for left in path.parent.glob(".*.partial"):
        writer = re.fullmatch(rf"\.{re.escape(host)}-(\d+)-\w+\.partial", left.name)
        with suppress(OSError):  # another writer was quicker
            if not psutil.pid_exists(int(writer[1])) if writer else time.time() - left.stat().st_mtime > DAY:
                shutil.rmtree(left) if left.is_dir() else left.unlink()
    folder = path.with_name(f".{host}-{os.getpid()}-{uuid.uuid4().hex}.partial")
    folder.mkdir(parents=True)
    try:
        yield (scratch := folder / "content")
        scratch.chmod(folder.stat().st_mode & 0o666)  # the user's umask; safetensors makes its files private
        scratch.replace(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def read_limited(path: Path, kind: str, most_bytes: int) -> bytes:
    try:
        if path.stat().st_size > most_bytes:
            raise RecgapError(f"the {kind} file is larger than the limit of {most_bytes // 10**6} MB")
        return path.read_bytes()
    except OSError as error:
        raise RecgapError(f"cannot read the {kind} file: {error.strerror}") from error


def as_text(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise RecgapError("it is not Unicode text; save it as UTF-8 (in Excel, as CSV UTF-8)") from error


def as_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a quote in front."""
    safe = table.map(lambda cell: re.sub(r"^(?=[=+\-@\t\r])", "'", cell) if isinstance(cell, str) else cell)
    return safe.to_csv(index=False, lineterminator="\n")


def remembered_sha256(path: Path) -> str:
    """Hashing weights takes longer than a stored job. Any write changes a file's ctime, which no program can set."""
    stat = path.stat()
    memo = (
        cache_dir()
        / "sums"
        / digest(str(path.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    )
    with suppress(OSError):
        if len(known := memo.read_text()) == 64:
            return known
    known = file_sha256(path)
    if time.time() - stat.st_ctime > SETTLED_SECONDS:  # or a second write could fall in the same tick of the clock
        with suppress(OSError), atomic(memo) as scratch:
            scratch.write_text(known)
    return known
