"""The result store: one mechanism for caching, resuming and the shipped results.

A *job* is everything that determines a result except the circuit, and has a folder. Each Parquet file in it holds the
per-prompt values of some circuits. Other work, such as a discovery, is a *record*: one file, named by its key. Results
are never changed, so stores merge by copying, and writers cannot collide.
"""

import json
import uuid
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from jaxtyping import Float

from recgap_core.errors import RecgapError, reason
from recgap_core.files import atomic, cache_dir, resolved
from recgap_core.scoring.metrics import METRICS

STORE_FORMAT = 1


class Record(NamedTuple):
    arrays: dict[str, np.ndarray]
    details: dict[str, Any]  # as JSON


@dataclass(frozen=True)
class Store:
    """Writes to `folder`. Reads from it, and from the `shipped` folders, which it never changes."""

    folder: Path
    shipped: tuple[Path, ...] = ()

    @classmethod
    def of(cls, store: Store | str | Path | None) -> Store:
        return store if isinstance(store, Store) else cls(resolved(store) if store else cache_dir() / "store")

    def read(self, job: str, names: Collection[str] = METRICS) -> dict[str, Float[np.ndarray, "metric prompt"]]:
        """All circuits that have these metrics stored for a job, by key."""
        found: dict[str, np.ndarray] = {}
        for table in self._score_tables(job, names):
            columns = [_flat(table[name]).reshape(len(table), -1) for name in names]
            found |= zip(table["circuit"].to_pylist(), np.stack(columns, axis=1), strict=True)
        return found

    def cpu_seconds(self, job: str, keys: Collection[str]) -> float:
        """What these circuits cost on a job. Circuits that ran together share their time equally."""
        costs = {
            key: float(table.schema.metadata[b"cpu_seconds"]) / len(table)
            for table in self._score_tables(job, METRICS)
            for key in table["circuit"].to_pylist()
        }
        return sum(costs[key] for key in keys)

    def write(
        self,
        job: str,
        keys: Sequence[str],
        values: Float[np.ndarray, "circuit metric prompt"],
        cpu_seconds: float,
        names: Collection[str] = METRICS,
    ) -> None:
        columns = {
            name: pa.FixedSizeListArray.from_arrays(values[:, index].ravel(), values.shape[2])
            for index, name in enumerate(names)
        }
        path = Path("scores", job, f"{uuid.uuid4().hex[:16]}.parquet")
        self._write(path, {"circuit": keys, **columns}, {"cpu_seconds": f"{cpu_seconds:.3f}"})

    def read_record(self, kind: str, key: str) -> Record | None:
        for path in (root / kind / f"{key}.parquet" for root in (self.folder, *self.shipped)):
            if path.exists() and (table := _read_table(path)):
                shapes, details = (json.loads(table.schema.metadata[name]) for name in (b"shapes", b"details"))
                return Record({name: _flat(table[name]).reshape(shape) for name, shape in shapes.items()}, details)
        return None

    def write_record(self, kind: str, key: str, arrays: Mapping[str, np.ndarray], details: Mapping[str, Any]) -> None:
        columns = {name: pa.ListArray.from_arrays([0, array.size], array.ravel()) for name, array in arrays.items()}
        shapes = {name: array.shape for name, array in arrays.items()}
        self._write(
            Path(kind, f"{key}.parquet"), columns, {"shapes": json.dumps(shapes), "details": json.dumps(details)}
        )

    def remove_record(self, kind: str, key: str) -> None:
        (self.folder / kind / f"{key}.parquet").unlink(missing_ok=True)

    def _score_tables(self, job: str, names: Collection[str]) -> Iterator[pa.Table]:
        for root in (self.folder, *self.shipped):
            tables = map(_read_table, sorted((root / "scores" / job).glob("*.parquet")))
            yield from (table for table in tables if table and set(names) <= set(table.column_names))

    def _write(self, path: Path, columns: Mapping[str, object], metadata: dict[str, str]) -> None:
        try:
            with atomic(self.folder / path) as scratch:
                pq.write_table(
                    pa.table(columns, metadata={"format": str(STORE_FORMAT), **metadata}),
                    scratch,
                    compression="zstd",
                    use_dictionary=False,
                    write_statistics=False,
                    write_page_checksum=True,
                )
        except OSError as error:
            raise RecgapError(f"cannot write to the store {self.folder}: {reason(error)}") from error


def _read_table(path: Path) -> pa.Table | None:
    try:
        table = pq.ParquetFile(path, page_checksum_verification=True).read()
    except (pa.ArrowException, OSError) as error:
        warnings.warn(f"skipping the damaged file {path}; its results will be recomputed ({error})", stacklevel=2)
        return None
    if (found := (table.schema.metadata or {}).get(b"format", b"").decode()) != str(STORE_FORMAT):
        raise RecgapError(f"{path} has store format {found!r}, and this release reads {STORE_FORMAT}; upgrade recgap")
    return table


def _flat(column: pa.ChunkedArray) -> np.ndarray:
    return column.combine_chunks().flatten().to_numpy(zero_copy_only=False)
