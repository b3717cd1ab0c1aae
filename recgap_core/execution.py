"""Where units of work run: in this process, or on a Dask cluster. Results come back either way."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

lazy from distributed import Client, as_completed

from recgap_core.errors import RecgapError, first_line

CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Executor:
    device: str = "auto"
    scheduler: str | None = None  # a Dask scheduler's address

    def map[Result](
        self, function: Callable[..., Result], shared: object, units: Sequence[Any]
    ) -> Iterator[tuple[int, Result]]:
        """Each unit's index with `function(unit, shared)`, as they finish. A worker keeps its `shared`."""
        if not self.scheduler or not units:
            yield from ((index, function(unit, shared)) for index, unit in enumerate(units))
            return
        try:
            client = Client(self.scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
        except ImportError as error:
            raise RecgapError("a scheduler needs Dask: pip install 'recgap[dask]'") from error
        except (OSError, ValueError) as error:
            raise RecgapError(f"cannot reach the Dask scheduler {self.scheduler}: {first_line(error)}") from error
        with client:
            # A task's result, and not scattered data, so that the scheduler can make it again if its worker dies.
            held = client.submit(lambda: shared, pure=False)
            indices = {client.submit(partial(function, unit), held, pure=False): i for i, unit in enumerate(units)}
            for future in as_completed(list(indices), loop=client.loop):
                yield indices.pop(future), future.result()
