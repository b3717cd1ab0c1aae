"""The one cached map: read what is stored, compute the rest, and write each part as it finishes."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

from tqdm import tqdm

from recgap_core.runs.executor import Executor
from recgap_core.runs.store import Store

type Progress = Callable[[int], object]
progress_bar = partial(tqdm, delay=2, leave=False, position=0)  # a notebook cannot move up to a second line


class Work[Item](ABC):
    """A kind of result. By default each item is computed alone, and kept as one record under its `key`."""

    kind: str  # its folder in the store
    is_local = False  # it sends work to the executor itself
    is_stored = True

    @abstractmethod
    def key(self, item: Item) -> Any: ...

    @abstractmethod
    def compute(self, items: list[Item], progress: Progress) -> Sequence[Any]: ...

    def batches(self, items: list[Item]) -> Iterable[list[Item]]:
        return ([item] for item in items)

    def steps(self, items: list[Item]) -> int:
        """What these items add to the progress bar."""
        return len(items)

    def read(self, store: Store, keys: Collection[Any]) -> dict[Any, Any]:
        return {key: record for key in keys if (record := store.read_record(self.kind, key))}

    def write(self, store: Store, keys: list[Any], results: Sequence[Any], cpu_seconds: float) -> None:
        for key, (arrays, details) in zip(keys, results, strict=True):
            details.setdefault("cpu_seconds", round(cpu_seconds / len(keys), 3))
            store.write_record(self.kind, key, arrays, details)


@dataclass
class Runner:
    """Serves a whole job. As a context manager, it closes its Dask client."""

    store: Store
    device: str = "auto"
    executor: Executor = field(default_factory=Executor)
    bar: Callable[..., Any] = progress_bar
    _kept: Any = field(default=None, repr=False)

    @classmethod
    def of(cls, store: Store | str | Path | None, device: str = "auto", scheduler: str | None = None) -> Self:
        return cls(Store.of(store), device, Executor(scheduler))

    def reusing[Kept](self, work: Kept) -> Kept:
        """The last work that was passed here if it is equal, since that may hold activations which this one needs."""
        self._kept = self._kept if self._kept == work else work
        return self._kept

    def survey[Item](self, work: Work[Item], items: Sequence[Item]) -> tuple[dict[Any, Any], list[Item]]:
        """The stored results by key, and the distinct items that have none."""
        distinct = {work.key(item): item for item in items}
        known = work.read(self.store, distinct) if work.is_stored else {}
        return known, [item for key, item in distinct.items() if key not in known]

    def map[Item](self, work: Work[Item], items: Sequence[Item]) -> list[Any]:
        known, left = self.survey(work, items)
        if left:  # even an idle bar would start a process, for its lock
            known |= self._compute(work, left)
        return [known[work.key(item)] for item in items]

    def _compute[Item](self, work: Work[Item], left: list[Item]) -> dict[Any, Any]:
        known: dict[Any, Any] = {}
        executor, batches, done = Executor() if work.is_local else self.executor, list(work.batches(left)), 0
        with self.bar(total=work.steps(left), desc=work.kind, smoothing=0) as bar:
            compute = _timed if executor.scheduler else partial(_timed, progress=bar.update)
            for index, (results, cpu_seconds) in executor.map(compute, work, batches):
                keys = list(map(work.key, batches[index]))
                if work.is_stored:
                    work.write(self.store, keys, results, cpu_seconds)
                known.update(zip(keys, results, strict=True))
                done += work.steps(batches[index])
                bar.update(done - bar.n)
        return known

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.executor.close()


def _timed[Item](
    items: list[Item], work: Work[Item], progress: Progress = lambda n_steps: None
) -> tuple[Sequence[Any], float]:
    started = time.process_time()
    return work.compute(items, progress), time.process_time() - started
