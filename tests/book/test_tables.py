from urllib.request import urlopen

import pandas as pd

from recgap_book.tables import Tables, with_paper


def test_replica_is_named_and_meets_the_papers_value_for_its_original(tmp_path):
    ours = pd.DataFrame(
        {"task": ["docstring-replica", "<b>mine"], "band": "reference", "q": [98.0, 50.0]}, index=[7, 3]
    )
    page = Tables(tmp_path).publish(9, with_paper(9, ours, ["task", "band"]), ["task"], ["band"], "{q:.1f}").data
    assert "Docstring (replica)" in page and '98.0<br><span class="paper">paper 34.0</span>' in page
    assert page.index("mine") < page.index("On replicas") < page.index("Docstring")
    assert page.count('class="paper"') == 1 and "<b>" not in page.lower()
    assert (tmp_path / "table-9.csv").read_text().splitlines()[1:] == [
        "docstring-replica,reference,98.0,34.0",
        "<b>mine,reference,50.0,",
    ]


def test_each_run_writes_to_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    links = [Tables.of("").download("table-1", pd.DataFrame({"run": [run]})).split('"')[1] for run in range(2)]
    assert [urlopen(link).read() for link in links] == [b"run\n0\n", b"run\n1\n"]
    assert sorted(pd.read_csv(path)["run"].item() for path in tmp_path.glob("tables/*/table-1.csv")) == [0, 1]
