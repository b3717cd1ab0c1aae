"""Imports run one way, and each kind of extension needs one row in one table."""

import ast

import pytest

import recgap_core as recgap
from recgap_core.circuits.formats.listing import from_names
from recgap_core.files import PACKAGE
from recgap_core.scoring.interventions import INTERVENTIONS, Intervention
from recgap_core.scoring.metrics import METRICS, Metric

LAYERS = (
    "errors stable files columns models circuits engine tasks scoring ranking discovery arguments runs drawing curves "
    "audits api cli"
)


def test_imports_point_up_the_layers_and_never_at_the_book():
    order = LAYERS.split()
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = order.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
        imported = [node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        assert "recgap_book" not in path.read_text()
        assert all(order.index(name.split(".")[1]) <= own for name in imported if name.startswith("recgap_core.")), path


def test_a_new_intervention_metric_and_format_each_take_one_row(monkeypatch, tmp_path):
    own_run = Intervention(lambda task, prompts: [[prompts.tokens]], INTERVENTIONS["resample"].replace, False)
    monkeypatch.setitem(INTERVENTIONS, "own-run", own_run)
    monkeypatch.setitem(METRICS, "twice_kl", Metric(lambda run: 2 * METRICS["kl"].measure(run), sign=-1))
    row = (dict, lambda fields: "wires" in fields, lambda fields, request: from_names(fields["wires"], request.graph))
    monkeypatch.setattr("recgap_core.circuits.formats.reading.FORMATS", [row])
    (tmp_path / "mine.json").write_text('{"wires": ["input->m0"]}')
    task = recgap.load_task("interpbench-45-replica", n_prompts=4)
    scores = recgap.score(tmp_path / "mine.json", task, interventions="own-run,zero", splits="test", store=tmp_path)
    assert scores["kl"][0] < 1e-6 < scores["kl"][1] == pytest.approx(scores["twice_kl"][1] / 2)
