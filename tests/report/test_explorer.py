import matplotlib

import recgap_core as recgap
from recgap_core.execution import Executor
from recgap_core.report.explorer import View, explorer
from recgap_core.report.settings import PROFILES, Settings, with_shipped

matplotlib.use("agg")


def test_each_control_redraws_the_views_below_it(tmp_path, monkeypatch):
    drawn = []
    for name in ("show_pool", "show_pair", "show_repair"):
        monkeypatch.setattr(View, name, lambda view, *args, name=name: drawn.append((name, view.intervention, *args)))
    task, _ = tasks = [recgap.load_task(f"interpbench-{number}-replica") for number in (97, 93)]
    settings = Settings((task.name,), PROFILES["paper"], "", Executor("cpu"), with_shipped(tmp_path))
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
