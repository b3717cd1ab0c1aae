"""How soon the explorer answers each control on IOI, with only the shipped results. `make benchmark` calls this.

The clock runs from a change until all that it outdates is drawn. The browser's painting is not in it.
"""

import tempfile
import time

import recgap_core as recgap
from recgap_book.explorer import Explorer
from recgap_book.settings import PROFILES, Settings, with_shipped
from recgap_book.style import use_style
from recgap_core.runs.runner import Runner
from tests.benchmarks.measuring import parser_for, record, seconds_of

MOST_OPTIONS = 7  # there are hundreds of pairs


def rows(store):
    tasks = [recgap.load_task(name) for name in ("ioi", "greater-than")]
    settings = Settings(tuple(task.name for task in tasks), PROFILES["paper"], "", Runner.of(with_shipped(store)))

    def change(name, index):
        explorer.controls[name].index = index
        explorer.wait()
        assert not any("cannot be drawn" in pane.value for pane in explorer.panes), (name, index)

    started = time.perf_counter()
    (explorer := Explorer(tasks, settings)).wait()
    yield {"control": "opening", "changes": 1, "slowest_seconds": time.perf_counter() - started}
    for name, control in explorer.controls.items():
        seconds = [
            seconds_of(change, name, index) for index in [*range(1, len(control.options))[: MOST_OPTIONS - 1], 0]
        ]
        yield {"control": name, "changes": len(seconds), "slowest_seconds": max(seconds)}

    change("pair", 1)  # its levels are not shipped
    explorer.controls["level"].index = 1
    while explorer.progress.value == 0 or explorer.progress.layout.visibility == "hidden":
        time.sleep(0.05)
    yield {"control": "pair, while a level is computed", "changes": 1, "slowest_seconds": seconds_of(change, "pair", 2)}


if __name__ == "__main__":
    out = parser_for(__doc__).parse_args().out
    use_style()
    with tempfile.TemporaryDirectory() as store:
        record(list(rows(store)), out, ["control"])
