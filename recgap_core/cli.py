"""The command line: a thin skin on the API."""

import argparse
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import recgap_core as recgap
from recgap_core.discovery.methods import METHODS
from recgap_core.errors import RecgapError
from recgap_core.files import DATA, as_csv, refuse_overwriting, resolved

SETTINGS = {name: type(value) for method in METHODS.values() for name, value in method.defaults.items()}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        arguments.run(arguments)
    except (RecgapError, OSError) as error:
        print(f"recgap: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("recgap: interrupted; the same command resumes from the store", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="recgap", description=recgap.__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    score = commands.add_parser("score", help="KL, LD, PD, Q, accuracy and faithfulness of some circuits")
    score.set_defaults(run=_score)
    score.add_argument("--out", type=resolved, metavar="FILE", help="the CSV to write (default: standard output)")
    score.add_argument("--per-prompt", action="store_true", help="a row for each prompt and donor, with its text")
    audit = commands.add_parser("audit", help="which of some circuits is really better")
    audit.set_defaults(run=_audit)
    audit.add_argument(
        "--out", type=resolved, required=True, metavar="DIR", help="the folder for the page and the CSVs"
    )
    audit.add_argument("--attempts", type=int, metavar="N", help="at restoration, for each level (default: 1; 0: none)")
    audit.add_argument(
        "--levels", type=int, nargs="+", metavar="PERCENT", help="of the receivers to restore (default: 80)"
    )
    for command in (score, audit):
        _add_circuit_options(command, "+")
        command.add_argument(
            "--intervention",
            dest="interventions",
            action="append",
            help="resample, mean or zero, or several with commas (default: all)",
        )
        _add_task_options(command)

    discover = commands.add_parser("discover", help="find a circuit of exactly a given size")
    discover.set_defaults(run=_discover)
    discover.add_argument("--method", required=True, help=", ".join(METHODS))
    discover.add_argument("--size", type=int, metavar="N", help="edges, or heads on acronym (default: the reference's)")
    discover.add_argument(
        "--seed", type=int, default=0, metavar="N", help="draws prompts, donors and noise (default: 0)"
    )
    discover.add_argument("--out", type=resolved, required=True, metavar="FILE", help="the circuit file to write")
    _add_task_options(discover)
    settings = discover.add_argument_group("the methods' settings, with their defaults (the manual explains them)")
    for name, kind in SETTINGS.items():
        flag, users = (
            name.replace("_", "-"),
            {key: each.defaults for key, each in METHODS.items() if name in each.defaults},
        )
        defaults = "; ".join(f"{key}: {own[name]}" for key, own in users.items())
        options: dict[str, Any] = {"action": argparse.BooleanOptionalAction} if kind is bool else {"type": kind}
        settings.add_argument(f"--{flag}", help=defaults, **options)

    convert = commands.add_parser("convert", help="write a circuit as recgap's or EAP-IG's JSON")
    convert.set_defaults(run=_convert)
    _add_circuit_options(convert, 1)
    convert.add_argument("--out", type=resolved, required=True, metavar="FILE", help="the circuit file to write")
    _add_task_options(convert)
    for command in (discover, convert):
        command.add_argument("--format", choices=["recgap", "eap-ig"], default="recgap", help="(default: recgap)")

    notebooks = commands.add_parser("notebooks", help="copy the book's notebooks into a folder")
    notebooks.set_defaults(run=_notebooks)
    notebooks.add_argument("folder", type=resolved)
    return parser


def _add_circuit_options(command: argparse.ArgumentParser, how_many: str | int) -> None:
    command.add_argument(
        "circuits",
        nargs=how_many,
        metavar="CIRCUIT",
        help="a file, or a word: full, empty, random or, with --task, reference",
    )
    command.add_argument("--size", type=int, metavar="N", help="take the N strongest from each file that has scores")
    command.add_argument("--ranking", help="absolute or signed: how --size ranks scores")


def _add_task_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--task", metavar="NAME", help="ioi, greater-than, acronym, docstring[-replica] or interpbench-N[-replica]"
    )
    command.add_argument(
        "--weights-dir", metavar="DIR", help="a folder with the task's published files, in place of the hub"
    )
    command.add_argument("--model", metavar="NAME", help="a hub name or a folder: GPT-2, Pythia, Llama or Qwen2 style")
    command.add_argument(
        "--prompts", type=resolved, metavar="FILE", help="prompts for --model: CSV, TSV, JSON Lines or JSON"
    )
    command.add_argument("--columns", metavar="ROLE=NAME,...", help="which column of a table is which, or ROLE=none")
    command.add_argument("--no-bos", action="store_true", help="prepend no BOS to the prompts")
    command.add_argument(
        "--exact-text", action="store_true", help="accept what is usually a slip, such as a prompt that ends in a space"
    )
    command.add_argument("--dtype", default="float32", help="float32, or bfloat16 for less memory and coarser scores")
    command.add_argument("--store", metavar="DIR", help="where results are kept (default: the user's cache)")
    command.add_argument("--device", help="a torch device (default: cuda if there is one, else cpu)")
    command.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler to run the work on")


def _task(arguments: argparse.Namespace) -> Any:
    own_options = arguments.model or arguments.prompts or arguments.no_bos or arguments.exact_text
    if arguments.task and not own_options:
        return recgap.load_task(arguments.task, weights_dir=arguments.weights_dir, dtype=arguments.dtype)
    if arguments.model and arguments.prompts and not (arguments.task or arguments.weights_dir):
        return recgap.task_from_prompts(
            arguments.model,
            arguments.prompts,
            bos=not arguments.no_bos,
            exact_text=arguments.exact_text,
            columns=arguments.columns,
            dtype=arguments.dtype,
        )
    raise RecgapError("give either --task (with --weights-dir), or --model and --prompts (with --no-bos, --exact-text)")


def _check_output(out: Path | None, inputs: Sequence[str | Path | None]) -> None:
    """Before the work, not after it."""
    if out and (out.is_dir() or not out.parent.is_dir()):
        raise RecgapError(f"cannot write {out}: it is a folder, or its folder does not exist")
    refuse_overwriting([out] if out else [], (resolved(path) for path in inputs if path))


def _given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """The options that were given, so that defaults stand in one place: the API."""
    wanted = ("size", "ranking", "store", "device", "scheduler", *names)
    return {name: value for name, value in vars(arguments).items() if name in wanted and value is not None}


def _score(arguments: argparse.Namespace) -> None:
    _check_output(arguments.out, [*arguments.circuits, arguments.prompts])
    options = _given(arguments, "interventions", "columns", "per_prompt")
    scores = recgap.score(arguments.circuits, _task(arguments), summary=True, **options)
    arguments.out.write_text(as_csv(scores), "utf-8") if arguments.out else print(as_csv(scores), end="")


def _audit(arguments: argparse.Namespace) -> None:
    options = _given(arguments, "out", "interventions", "levels", "attempts", "columns")
    recgap.audit(arguments.circuits, _task(arguments), on_verdicts=partial(print, flush=True), **options)
    print(f"The whole audit is in {arguments.out / 'audit.html'}")


def _discover(arguments: argparse.Namespace) -> None:
    _check_output(arguments.out, [arguments.prompts])
    task = _task(arguments)
    found = recgap.discover(task, arguments.method, **_given(arguments, "seed", *SETTINGS))
    _write(found, task, arguments)
    print(f"{arguments.out}: {found.circuit.size} {found.circuit.unit}s, {found.connected_size} of them connected")


def _convert(arguments: argparse.Namespace) -> None:
    _check_output(arguments.out, [*arguments.circuits, arguments.prompts])
    options = {name: getattr(arguments, name) for name in ("size", "ranking", "columns")}
    _write(arguments.circuits[0], _task(arguments), arguments, **options)


def _write(circuit: Any, task: Any, arguments: argparse.Namespace, **options: Any) -> None:
    if arguments.format == "eap-ig":
        recgap.export_eap_ig(circuit, task, arguments.out, **options)
    else:
        (recgap.load_circuit(circuit, task, **options) if options else circuit).save(arguments.out)


def _notebooks(arguments: argparse.Namespace) -> None:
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
