"""The package works outside the checkout."""

import os
import shutil
import subprocess
import sys

import pandas as pd

from recgap_core.files import DATA

PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]
USE = """
import papermill, recgap_book, recgap_core
from recgap_core.cli import main

assert recgap_core.__file__.startswith(PLACE) and recgap_book.__file__.startswith(PLACE)
task = ["--task", "interpbench-93-replica"]
assert main(["discover", *task, "--method", "eap", "--out", "found.json"]) == 0
assert main(["score", "found.json", *task, "--out", "scores.csv"]) == 0
assert main(["audit", "found.json", "reference", *task, "--out", "audit"]) == 0
assert main(["notebooks", "notebooks"]) == 0
papermill.execute_notebook("notebooks/controlled_edits.ipynb", "out.ipynb", {"tasks": task[1]})
"""


def files(folder):
    paths = [path for package in ("recgap_core", "recgap_book") for path in (folder / package).rglob("*")]
    return {path.relative_to(folder): path.read_bytes() for path in paths if path.is_file()}


def test_a_wheel_and_a_git_url_install_the_same_working_package(tmp_path):
    clone, work = tmp_path / "clone", tmp_path / "work"
    shutil.copytree(DATA, clone, ignore=shutil.ignore_patterns(".venv*", ".git", "_build", ".*_cache", "__pycache__"))
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*author, "commit", "--message", "All"]):
        subprocess.run(["git", *command], cwd=clone, check=True, capture_output=True)
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, clone], check=True)
    for name, source in {"wheel": next(tmp_path.glob("*.whl")), "git": f"git+{clone.as_uri()}"}.items():
        subprocess.run([*PIP, "install", *OFFLINE, "--no-compile", "--target", tmp_path / name, source], check=True)
    assert files(tmp_path / "wheel") == files(tmp_path / "git")

    work.mkdir()
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "wheel"), "RECGAP_CACHE": str(tmp_path / "cache")}
    script = USE.replace("PLACE", repr(str(tmp_path / "wheel")))
    subprocess.run([sys.executable, "-c", script], cwd=work, env=environment, check=True)
    assert len(pd.read_csv(work / "scores.csv")) == 6 and (work / "audit" / "audit.html").exists()
    assert pd.read_csv(*work.glob("tables/*/table-10.csv"))["task"].eq("interpbench-93-replica").all()
