import papermill

from recgap_core.files import DATA


def test_the_chapter_on_curves_computes_nothing(tmp_path):
    parameters = {"store": str(tmp_path / "store")}
    book = papermill.execute_notebook(DATA / "notebooks/curves.ipynb", tmp_path / "o.ipynb", parameters, cwd=tmp_path)
    assert "where MIB publishes" in str(book.cells[-1].outputs) and not (tmp_path / "store").exists()
