"""The views behind widgets. Each change is drawn in a thread of its own, so that the next change need not wait."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from html import escape
from threading import RLock, Thread, current_thread
from typing import Any

import ipywidgets as widgets

from recgap_book.panel import PAPER_INTERVENTIONS, PAPER_METHODS, label
from recgap_book.repair import SHARES
from recgap_book.settings import Settings
from recgap_book.views import View
from recgap_core.errors import RecgapError, reason
from recgap_core.scoring.metrics import SCORES
from recgap_core.tasks.task import Task

POOL, PAIR, REPAIR = range(3)  # the panes; a change outdates its own and those below
WAITING = "<p>Working…</p>"


class Superseded(BaseException):
    """A later change has made this work useless. Like an interrupt, it is no error that others should catch."""


@dataclass
class Bar:
    """What the runner needs of a progress bar."""

    report: Callable[[int], None]
    n: int = 0

    def update(self, steps: int) -> None:
        self.n += steps
        self.report(self.n)


class Explorer:
    def __init__(self, tasks: Sequence[Task], settings: Settings) -> None:
        sources = ["edits"] * all(task.reference for task in tasks) + list(PAPER_METHODS)
        choices = {"source": sources, "intervention": PAPER_INTERVENTIONS, "metric": SCORES}
        options: dict[str, list[Any]] = {"task": [(label(task.name), task) for task in tasks]}
        options |= {name: [(label(each), each) for each in values] for name, values in choices.items()}
        self._choosers = {
            name: widgets.Dropdown(options=each, description=name.title()) for name, each in options.items()
        }
        self._pair = widgets.Dropdown(description="Pair", layout={"width": "32em", "max_width": "100%"})
        self._level = widgets.SelectionSlider(options=SHARES, description="Restored %", continuous_update=False)
        self.controls = self._choosers | {"pair": self._pair, "level": self._level}
        self.panes = [widgets.HTML().add_class("jp-RenderedHTMLCommon") for _ in range(3)]
        self.progress = widgets.IntProgress(layout={"visibility": "hidden"})
        top = widgets.HBox(list(self._choosers.values()), layout={"flex_flow": "row wrap"})
        below = widgets.HBox([self._level, self.progress], layout={"flex_flow": "row wrap"})
        self.widget = widgets.VBox([top, self.panes[POOL], self._pair, self.panes[PAIR], below, self.panes[REPAIR]])

        self._settings, self._is_setting = settings, False
        self._changing, self._computing = RLock(), RLock()
        for name, control in self.controls.items():
            control.observe(partial(self._change, {"pair": PAIR, "level": REPAIR}.get(name, POOL)), "value")
        self._change(POOL)

    def wait(self) -> None:
        """Until the last change is drawn."""
        self._thread.join()

    def _change(self, first: int, event: object = None) -> None:
        with self._changing:
            if self._is_setting:
                return
            if first == POOL:
                settings = replace(self._settings, runner=replace(self._settings.runner, bar=self._bar))
                self._view = View(settings=settings, **{name: each.value for name, each in self._choosers.items()})
                self._offer([])
            if first == PAIR:
                self._set(self._level, value=0)
            for pane in self.panes[first:]:
                pane.value = WAITING
            self.progress.layout.visibility = "hidden"
            self._thread = Thread(target=self._draw, args=[self._view], daemon=True)
            self._thread.start()

    def _draw(self, view: View) -> None:
        """Every pane that waits, since the thread that was to draw one may have given way."""
        with suppress(Superseded):
            try:
                self._fill(POOL, view.pool_html, then=lambda: self._offer(view.pair_names()))
                pair, share = self._pair.value, self._level.value
                self._fill(PAIR, lambda: "" if pair is None else view.pair_html(pair))
                self._fill(REPAIR, lambda: "" if pair is None else view.repair_html(pair, share))
            except Exception as error:  # or the pane would wait for ever
                with self._turn(current_thread()):
                    for index, pane in enumerate([pane for pane in self.panes if pane.value == WAITING]):
                        pane.value = "" if index else f"<p>This cannot be drawn: {escape(reason(error))}</p>"
                if not isinstance(error, RecgapError):
                    raise

    def _fill(self, index: int, draw: Callable[[], str], then: Callable[[], None] = lambda: None) -> None:
        with self._turn(current_thread()):
            if self.panes[index].value != WAITING:
                return
        html = draw()
        with self._turn(current_thread()):
            self.panes[index].value = html
            then()

    @contextmanager
    def _turn(self, thread: Thread) -> Iterator[None]:
        """Only the last change's thread may touch the widgets."""
        with self._changing:
            if thread is not self._thread:
                raise Superseded
            yield

    @contextmanager
    def _bar(self, total: int, **options: object) -> Iterator[Bar]:
        """Stored results come at once. Work on the model takes turns, so that memory holds one run."""
        thread = current_thread()

        def report(done: int) -> None:
            with self._turn(thread):
                self.progress.max, self.progress.value = max(total, 1), done
                self.progress.layout.visibility = "visible" if done < total else "hidden"

        report(0)
        with self._computing if total else nullcontext():
            report(0)
            yield Bar(report)

    def _offer(self, names: list[str]) -> None:
        self._set(self._pair, options=[(name, index) for index, name in enumerate(names)], disabled=not names)
        self._set(self._pair, value=0 if names else None)
        self._set(self._level, value=0, disabled=not names)

    def _set(self, control: widgets.Widget, **values: object) -> None:
        """Without its counting as a change."""
        self._is_setting = True
        for name, value in values.items():
            setattr(control, name, value)
        self._is_setting = False
