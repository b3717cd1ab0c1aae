import threading
from dataclasses import replace

import numpy as np
import pytest

import recgap_core as recgap
from recgap_book.explorer import REPAIR, WAITING, Explorer
from recgap_book.repair import SHARES
from recgap_book.settings import PROFILES, Settings, with_shipped
from recgap_book.views import View, verdict
from recgap_core.ranking.pairs import preference
from recgap_core.runs.runner import Runner
from recgap_core.scoring.scorer import Scorer

PATIENCE = 120  # seconds; only a failing test waits


@pytest.fixture
def settings(tmp_path):
    return Settings((), PROFILES["paper"], "", Runner.of(with_shipped(tmp_path), "cpu"))


@pytest.fixture
def tasks():
    return [recgap.load_task(f"interpbench-{number}-replica") for number in (97, 93)]


def change(explorer, **values):
    for name, value in values.items():
        explorer.controls[name].value = value
    explorer.wait()
    return [pane.value for pane in explorer.panes]


def test_each_control_redraws_the_views_below_it(tasks, settings, monkeypatch):
    for name in ("pool_html", "pair_html", "repair_html"):
        monkeypatch.setattr(View, name, lambda view, *args: " ".join(map(str, [view.intervention, *args])))
    explorer = Explorer(tasks, settings)
    pair, level = explorer.controls["pair"], explorer.controls["level"]
    assert change(explorer, intervention="zero") == ["zero", "zero 0", "zero 0 0"]
    assert len(pair.options) == len(View(tasks[0], settings, intervention="zero").misranked) > 2
    assert change(explorer, pair=1, level=40) == ["zero", "zero 1", "zero 1 40"]
    assert change(explorer, pair=2) == ["zero", "zero 2", "zero 2 0"]
    assert change(explorer, intervention="resample", source="eap-ig", task=tasks[1]) == ["resample", "", ""]
    assert not pair.options and level.disabled and level.value == 0


def test_long_work_shows_progress_and_gives_way_to_the_next_change(tasks, settings, monkeypatch):
    started, release, outcomes = threading.Event(), threading.Event(), []

    def slow(scorer, job, circuits, progress, *measure):
        progress(1)
        started.set()
        release.wait(PATIENCE)
        outcomes.append("asked")
        progress(1)
        outcomes.append("went on")

    monkeypatch.setattr(Scorer, "__call__", slow)
    explorer, others = Explorer(tasks, settings), set(threading.enumerate())
    change(explorer)
    explorer.controls["level"].value = 60
    assert started.wait(PATIENCE)
    (working,) = (thread for thread in set(threading.enumerate()) - others if thread.name.endswith("(_draw)"))
    assert explorer.panes[REPAIR].value == WAITING
    assert (explorer.progress.value, explorer.progress.layout.visibility) == (1, "visible")
    panes = change(explorer, intervention="zero")
    assert "zero: KL misranks" in panes[0] and WAITING not in panes and not outcomes
    release.set()
    working.join()
    assert outcomes == ["asked"] and change(explorer) == panes


def test_a_view_that_cannot_be_drawn_says_why(tasks, settings):
    explorer = Explorer(tasks, replace(settings, profile=replace(settings.profile, size=10**6)))
    assert "the size 1000000 is beyond" in change(explorer, source="eap")[0]


@pytest.mark.parametrize("name", ["ioi", "greater-than", "acronym"])
def test_the_first_pairs_restoration_is_shipped(name, settings, monkeypatch):
    monkeypatch.delattr(Scorer, "__init__")
    repair = View(recgap.load_task(name), settings).repair(0)
    assert repair.stored_shares() == list(SHARES)
    most = [np.nanmax(repair.distances(share)[:, 1]) for share in SHARES[1:]]
    assert most[-1] < 1e-3 < min(most[:-1])  # with every receiver restored, a circuit is the intact model


def test_a_gap_keeps_its_digits_and_a_tie_is_called_one():
    assert verdict("kl", *preference("kl", 1.0, 1 - 3e-7)) == "KL ties"
    assert verdict("kl", *preference("kl", 0.1, 0.10025)) == "KL prefers the better circuit by 0.00025"
