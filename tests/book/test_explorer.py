import matplotlib
import pandas as pd

import recgap_core as recgap
from recgap_book.explorer import View, explorer
from recgap_book.settings import PROFILES, Settings, with_shipped
from recgap_core.ranking.pairs import preference
from recgap_core.runs.runner import Runner

matplotlib.use("agg")


def test_each_control_redraws_the_views_below_it(tmp_path, monkeypatch):
    drawn = []
    for name in ("show_pool", "show_pair", "show_repair"):
        monkeypatch.setattr(View, name, lambda view, *args, name=name: drawn.append((name, view.intervention, *args)))
    task, _ = tasks = [recgap.load_task(f"interpbench-{number}-replica") for number in (97, 93)]
    settings = Settings((task.name,), PROFILES["paper"], "", Runner.of(with_shipped(tmp_path), "cpu"))
    top, _, pair, _, level, _ = explorer(tasks, settings).children
    top.children[2].value = "zero"
    assert len(pair.options) == len(View(task, settings, intervention="zero").misranked) > 1
    pair.value, level.value = 1, 40
    assert drawn == [
        ("show_pool", "resample"),
        ("show_pair", "resample", 0),
        ("show_pool", "zero"),
        ("show_pair", "zero", 0),
        ("show_pair", "zero", 1),
        ("show_repair", "zero", 1, 40, [40]),
    ]
    top.children[2].value, top.children[1].value, top.children[0].value = "resample", "eap-ig", tasks[1]
    assert not pair.options and level.disabled and level.value == 0


def test_a_gap_that_is_a_tie_is_called_one(monkeypatch):
    said, tiny = [], pd.DataFrame([preference("kl", 1.0, 1 - 3e-7)], [40], ["gap", "sign"])
    monkeypatch.setattr("recgap_book.explorer.draw_repair", lambda *_: tiny)
    monkeypatch.setattr("recgap_book.explorer.display", lambda text: said.append(text.data))
    monkeypatch.setattr(View, "case", lambda *_: None)
    View(None, None).show_repair(0, 40)
    assert said == ["With 40% restored, KL ties."]
