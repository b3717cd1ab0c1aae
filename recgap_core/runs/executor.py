"""Where units of work run: in this process, or on a Dask cluster. Results come back either way."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice

lazy from distributed import Client, Future, KilledWorker, wait

from recgap_core.errors import RecgapError, reason

CONNECT_SECONDS = 10
POLL_SECONDS = 1
WATCHED = 256  # units at once: each wait visits them all
WORKER_WAIT_SECONDS = 60  # for a cluster that has no worker, unless $RECGAP_WORKER_WAIT says otherwise
type Sent = tuple[object, Future]  # an alias, or the dataclass would import Dask


@dataclass
class Executor:
    """Connects when there is first work to do, and then keeps its one client until it is closed."""

    scheduler: str | None = None  # a Dask scheduler's address
    _sent: Sent | None = field(default=None, repr=False)

    def map[Unit, Shared, Result](
        self, function: Callable[[Unit, Shared], Result], shared: Shared, units: Sequence[Unit]
    ) -> Iterator[tuple[int, Result]]:
        """Each unit's index with `function(unit, shared)`, as they finish. A worker keeps its `shared` between maps."""
        if not self.scheduler or not units:
            yield from ((index, function(unit, shared)) for index, unit in enumerate(units))
            return
        client = self._client
        try:
            if not self._sent or self._sent[0] is not shared:
                # A task's result, and not scattered data, so that the scheduler can make it again if its worker dies.
                self._sent = shared, client.submit(lambda: shared, pure=False)
            waiting = {
                client.submit(partial(function, unit), self._sent[1], pure=False): i for i, unit in enumerate(units)
            }
            while waiting:
                yield from ((waiting.pop(future), future.result()) for future in self._next_finished(waiting))
        except (CancelledError, KilledWorker, OSError) as error:
            self.close()
            raise RecgapError(
                f"the work on the Dask cluster {self.scheduler} stopped ({reason(error)}); "
                "finished results are stored, and the same command resumes"
            ) from error

    def close(self) -> None:
        self._sent = None
        if client := self.__dict__.pop("_client", None):
            client.close()

    @cached_property
    def _client(self) -> Client:
        try:
            return Client(self.scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
        except ImportError as error:
            raise RecgapError("a scheduler needs Dask: pip install 'recgap[dask]'") from error
        except (OSError, ValueError) as error:
            raise RecgapError(f"cannot reach the Dask scheduler {self.scheduler}: {reason(error)}") from error

    def _next_finished(self, waiting: Iterable[Future]) -> set[Future]:
        futures = list(islice(waiting, WATCHED))
        patience, had_workers = float(os.environ.get("RECGAP_WORKER_WAIT") or WORKER_WAIT_SECONDS), time.monotonic()
        while True:
            with suppress(TimeoutError), self._client.as_current():
                return wait(futures, POLL_SECONDS, return_when="FIRST_COMPLETED").done
            if self._client.status != "running":
                raise ConnectionError("the scheduler is gone")
            if self._client.nthreads():
                had_workers = time.monotonic()
            elif time.monotonic() - had_workers > patience:
                raise ConnectionError(f"it has had no worker for {patience:g} s; $RECGAP_WORKER_WAIT sets that limit")
