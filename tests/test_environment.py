import os
import shutil
import subprocess
import sys

import nbformat
import papermill
from nbformat.v4 import new_code_cell

from recgap_core.files import DATA


def test_too_old_a_python_gets_one_line_and_nothing_is_installed(tmp_path):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(DATA / name, tmp_path)
    (tmp_path / ".python-version").write_text("3.99\n")
    outside_make = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    command = ["make", "book", f"PYTHON={sys.executable}"]
    made = subprocess.run(command, cwd=tmp_path, env=outside_make, capture_output=True, text=True)
    (line,) = (made.stdout + made.stderr).splitlines()
    assert made.returncode and "needs Python 3.99" in line and not (tmp_path / ".venv").exists()


def test_the_notebooks_kernel_is_encrypted_under_plain_papermill():
    notebooks = [nbformat.read(path, 4) for path in (DATA / "notebooks").glob("*.ipynb")]
    assert {notebook.metadata.kernelspec.name for notebook in notebooks} == {"recgap"}
    notebooks[0].cells = [new_code_cell("print(get_ipython().kernel.parent.shell_socket.curve_server)")]
    assert papermill.execute_notebook(notebooks[0], None).cells[-1].outputs[0].text == "1\n"


def test_scoring_and_discovery_give_no_warning():
    code = "import recgap_core as r; t = 'interpbench-45-replica'; r.score(r.discover(t, 'edge-sp', steps=30), t)"
    subprocess.run([sys.executable, "-W", "error", "-c", code], check=True)
