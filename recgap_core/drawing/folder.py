"""A folder of tables, with a page or a picture that lists them. It replaces what it wrote before, and no other file."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

lazy import pandas as pd

from recgap_core.errors import RecgapError
from recgap_core.files import as_csv, atomic, refuse_overwriting

type Tables = Mapping[str, pd.DataFrame]


@dataclass(frozen=True)
class Folder:
    kind: str
    page: str  # the name of an HTML or SVG file
    tables: Sequence[str]
    unlisted: Sequence[str] = ()  # the tables that go with a page of 0.2, which lists none

    @property
    def title(self) -> str:
        """What the page must hold."""
        return f"<title>recgap {self.kind}</title>"

    def prepare(self, folder: Path, inputs: Iterable[Path | None]) -> list[str]:
        """Returns the checksums of the tables that are there."""
        page, tables = folder / self.page, [folder / f"{name}.csv" for name in self.tables]
        refuse_overwriting([page, *tables], inputs)
        found = {path: _checksum(path.read_bytes()) for path in tables if path.exists()}
        _, is_ours, rest = (page.read_text("utf-8", errors="replace") if page.exists() else "").partition(self.title)
        listed = re.search(r'<meta name="tables" content="(.*?)"/?>', rest)
        own = [path for path in found if (found[path] in listed[1] if listed else path.stem in self.unlisted)]
        if foreign := [path for path in (*found, page) if path.exists() and not (is_ours and path in (*own, page))]:
            raise RecgapError(
                f"the {self.kind} would overwrite {foreign[0]}, which no {self.kind} wrote; choose another folder"
            )
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise RecgapError(f"cannot make the folder {folder}: {error.strerror}") from error
        return list(found.values())

    def save(self, folder: Path, inputs: Iterable[Path | None], page: str, tables: Tables) -> None:
        """The page goes first and lists the old tables too, so a killed run leaves none that looks like the user's."""
        texts = {f"{name}.csv": as_csv(tables[name]) for name in self.tables}
        checksums = self.prepare(folder, inputs) + [_checksum(text.encode()) for text in texts.values()]
        page = page.replace(self.title, f'{self.title}<meta name="tables" content="{" ".join(checksums)}"/>', 1)
        for name, text in ({self.page: page} | texts).items():
            with atomic(folder / name) as scratch:
                scratch.write_bytes(text.encode())


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
