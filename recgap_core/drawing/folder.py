"""An audit's folder. An audit replaces what an earlier one wrote there, and no other file."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from recgap_core.errors import RecgapError
from recgap_core.files import atomic, refuse_overwriting

TABLES = ("circuits", "scores", "verdicts", "misranked", "repairs", "differences")
TITLE = "<title>recgap audit</title>"


def prepare_folder(folder: Path, inputs: Iterable[Path | None]) -> list[str]:
    """Returns the checksums of the tables that are there. The page lists those that are its own."""
    page, tables = folder / "audit.html", [folder / f"{name}.csv" for name in TABLES]
    refuse_overwriting([page, *tables], inputs)
    found = {path: _checksum(path.read_bytes()) for path in tables if path.exists()}
    head = page.read_text("utf-8", errors="replace").partition("</head>")[0] if page.exists() else ""
    listed = re.search(r'<meta name="tables" content="(.*?)">', head)  # a page of 0.2 lists none
    foreign = [path for path, checksum in found.items() if TITLE not in head or (listed and checksum not in listed[1])]
    if foreign := foreign + [page] * (page.exists() and TITLE not in head):
        raise RecgapError(f"the audit would overwrite {foreign[0]}, which no audit wrote; choose another folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RecgapError(f"cannot make the folder {folder}: {error.strerror}") from error
    return list(found.values())


def save_audit(
    folder: Path, inputs: Iterable[Path | None], tables: Mapping[str, str], page: Callable[[str], str]
) -> None:
    """The page goes first and lists the old tables too, so a killed audit leaves no file that looks like the user's."""
    checksums = prepare_folder(folder, inputs) + [_checksum(text.encode()) for text in tables.values()]
    files = {"audit.html": page(f'<meta name="tables" content="{" ".join(checksums)}">')}
    for name, text in (files | {f"{name}.csv": text for name, text in tables.items()}).items():
        with atomic(folder / name) as scratch:
            scratch.write_bytes(text.encode())


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
