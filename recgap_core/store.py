"""The result store: one mechanism for caching, resuming and the shipped results.

A *job* is everything that determines a result except the circuit, and has a folder. Each Parquet file in it holds the
per-prompt values of some circuits. Files are never changed, so stores merge by copying, and writers cannot collide.
"""

import uuid
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from jaxtyping import Float

from recgap_core.errors import RecgapError, first_line
from recgap_core.files import atomic, cache_dir
from recgap_core.metrics import METRICS

STORE_FORMAT = 1
Values = Float[np.ndarray, "metric prompt"]


@dataclass(frozen=True)
class Store:
    """Writes to `folder`. Reads from it, and from the `shipped` folders, which it never changes."""

    folder: Path
    shipped: tuple[Path, ...] = ()

    @classmethod
    def of(cls, store: "Store | str | Path | None") -> "Store":
        return store if isinstance(store, Store) else cls(Path(store).expanduser() if store else cache_dir() / "store")

    def read(self, job: str) -> dict[str, Values]:
        """All that is stored for a job, by circuit key."""
        found: dict[str, Values] = {}
        for root in (self.folder, *self.shipped):
            for path in sorted((root / "scores" / job).glob("*.parquet")):
                found |= _read_file(path)
        return found

    def write(
        self, job: str, keys: Sequence[str], values: Float[np.ndarray, "circuit metric prompt"], cpu_seconds: float
    ) -> None:
        columns = {
            name: pa.FixedSizeListArray.from_arrays(values[:, index].ravel(), values.shape[2])
            for index, name in enumerate(METRICS)
        }
        table = pa.table(
            {"circuit": keys, **columns}, metadata={"format": str(STORE_FORMAT), "cpu_seconds": f"{cpu_seconds:.3f}"}
        )
        try:
            with atomic(self.folder / "scores" / job / f"{uuid.uuid4().hex[:16]}.parquet") as scratch:
                pq.write_table(
                    table,
                    scratch,
                    compression="zstd",
                    use_dictionary=False,
                    write_statistics=False,
                    write_page_checksum=True,
                )
        except OSError as error:
            raise RecgapError(f"cannot write to the store {self.folder}: {first_line(error)}") from error


def _read_file(path: Path) -> dict[str, Values]:
    try:
        table = pq.ParquetFile(path, page_checksum_verification=True).read()
    except (pa.ArrowException, OSError) as error:
        warnings.warn(f"skipping the damaged file {path}; its results will be recomputed ({error})", stacklevel=2)
        return {}
    if (found := (table.schema.metadata or {}).get(b"format", b"").decode()) != str(STORE_FORMAT):
        raise RecgapError(f"{path} has store format {found!r}, and this release reads {STORE_FORMAT}; upgrade recgap")
    columns = [table[name].combine_chunks().flatten().to_numpy().reshape(len(table), -1) for name in METRICS]
    return dict(zip(table["circuit"].to_pylist(), np.stack(columns, axis=1), strict=True))
