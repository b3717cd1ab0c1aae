"""What each command does with its arguments."""

from argparse import Namespace
from collections.abc import Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any

import recgap_core as recgap
from recgap_core.discovery.methods import METHODS
from recgap_core.errors import RecgapError
from recgap_core.files import DATA, as_csv, refuse_overwriting, resolved

DROPPED = "dropped-rows.csv"
SETTINGS = {name: type(value) for method in METHODS.values() for name, value in method.defaults.items()}


def score(arguments: Namespace) -> None:
    _check_output(arguments.out, [*arguments.circuits, arguments.prompts])
    options = _given(arguments, "interventions", "columns", "per_prompt")
    task = _task(arguments, needs_donors="resample" in str(arguments.interventions or "resample"))
    scores = recgap.score(arguments.circuits, task, summary=True, **options)
    arguments.out.write_text(as_csv(scores), "utf-8") if arguments.out else print(as_csv(scores), end="")


def audit(arguments: Namespace) -> None:
    options = _given(arguments, "out", "interventions", "levels", "attempts", "columns")
    recgap.audit(arguments.circuits, _task(arguments), on_verdicts=partial(print, flush=True), **options)
    print(f"The whole audit is in {arguments.out / 'audit.html'}")


def curve(arguments: Namespace) -> None:
    options = _given(arguments, "out", "sizes", "convention", "intervention", "split", "random", "columns", "spans")
    print(recgap.curve(arguments.circuits, _task(arguments, arguments.intervention in (None, "resample")), **options))
    print(f"The picture and the tables are in {arguments.out}")


def draw(arguments: Namespace) -> None:
    recgap.draw(arguments.circuits, _task(arguments), **_given(arguments, "out", "links", "columns"))
    print(arguments.out)


def discover(arguments: Namespace) -> None:
    _check_output(arguments.out, [arguments.prompts])
    task = _task(arguments)
    found = recgap.discover(task, **_given(arguments, "method", "unit", "seed", *SETTINGS))
    _write(found, task, arguments)
    _report(found.circuit, arguments.out)


def combine(arguments: Namespace) -> None:
    _check_output(arguments.out, [*arguments.circuits, arguments.prompts])
    if (is_complement := arguments.operation == "complement") != (len(arguments.circuits) == 1):
        raise RecgapError("a complement takes one circuit, and the other operations two or more")
    task, options = _task(arguments), {name: getattr(arguments, name) for name in ("size", "ranking", "columns")}
    first, *others = (recgap.load_circuit(each, task, **options) for each in arguments.circuits)
    result = ~first if is_complement else reduce(getattr(recgap.Circuit, arguments.operation), others, first)
    _write(result, task, arguments)
    _report(result, arguments.out)


def convert(arguments: Namespace) -> None:
    _check_output(arguments.out, [*arguments.circuits, arguments.prompts])
    options = {name: getattr(arguments, name) for name in ("size", "ranking", "columns", "spans")}
    _write(arguments.circuits[0], _task(arguments), arguments, **options)


def notebooks(arguments: Namespace) -> None:
    """With the book's pages, which they link to."""
    folder, pages = arguments.folder, sorted(DATA.glob("book/**/*.md"))
    copies = {folder / page.relative_to(DATA): (page, "../notebooks/", "../") for page in pages}
    copies |= {folder / path.name: (path, "../book/", "book/") for path in sorted(DATA.glob("notebooks/*.ipynb"))}
    if taken := [copy for copy in copies if copy.exists()]:
        raise RecgapError(f"{taken[0]} exists; choose another folder")
    for copy, (original, old_link, new_link) in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(original.read_text("utf-8").replace(old_link, new_link), "utf-8")
    print(*(copy for copy in copies if copy.suffix == ".ipynb"), sep="\n")


def _task(arguments: Namespace, needs_donors: bool = True) -> Any:
    of_model = {name: getattr(arguments, name) for name in ("model", "revision", "dtype")}
    of_prompts = {name: getattr(arguments, name) for name in ("prompts", "exact_text", "drop_bad_rows")}
    if arguments.task and not (any(of_prompts.values()) or arguments.no_bos):
        return recgap.load_task(arguments.task, weights_dir=arguments.weights_dir, **of_model)
    if not (arguments.model and arguments.prompts) or arguments.task or arguments.weights_dir:
        raise RecgapError(
            "give either --task (with --model, --weights-dir), or --model and --prompts (with --no-bos, --exact-text, "
            "--drop-bad-rows)"
        )
    if arguments.drop_bad_rows and (out := arguments.out):
        of_prompts["drop_bad_rows"] = (
            out / DROPPED if arguments.run in (audit, curve) else out.with_suffix(f".{DROPPED}")
        )
    options = {"bos": not arguments.no_bos, "columns": arguments.columns, "donors": needs_donors}
    return recgap.task_from_prompts(**of_model, **of_prompts, **options)


def _check_output(out: Path | None, inputs: Sequence[str | Path | None]) -> None:
    """Before the work, not after it."""
    if out and (out.is_dir() or not out.parent.is_dir()):
        raise RecgapError(f"cannot write {out}: it is a folder, or its folder does not exist")
    refuse_overwriting([out] if out else [], (resolved(path) for path in inputs if path))


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    """The options that were given, so that defaults stand in one place: the API."""
    wanted = ("size", "ranking", "store", "device", "scheduler", *names)
    return {name: value for name, value in vars(arguments).items() if name in wanted and value is not None}


def _report(circuit: recgap.Circuit, out: Path) -> None:
    print(f"{out}: {circuit.size} {circuit.unit}s, {circuit.connected_size} of them connected")


def _write(circuit: Any, task: Any, arguments: Namespace, **options: Any) -> None:
    if arguments.format == "eap-ig":
        recgap.export_eap_ig(circuit, task, arguments.out, **options)
    else:
        (recgap.load_circuit(circuit, task, **options) if options else circuit).save(arguments.out)
