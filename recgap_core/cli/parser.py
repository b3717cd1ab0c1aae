"""The commands' options. Defaults stand in the API, and here only in the help."""

from argparse import ArgumentParser, BooleanOptionalAction
from typing import Any

import recgap_core as recgap
from recgap_core.cli import commands
from recgap_core.discovery.methods import METHODS, RECOMMENDED
from recgap_core.files import resolved


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="recgap", description=recgap.__doc__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for run, add_options, purpose in [
        (commands.score, _score, "KL, LD, PD, Q, accuracy and faithfulness of some circuits"),
        (commands.audit, _audit, "which of some circuits is really better"),
        (commands.curve, _curve, "every score against size, from rankings, with MIB's areas"),
        (commands.draw, _draw, "a picture of a circuit, or of what differs between two"),
        (commands.discover, _discover, "find a circuit of exactly a given size"),
        (commands.combine, _combine, "the union, intersection, difference or complement of circuits"),
        (commands.convert, _convert, "write a circuit as recgap's or EAP-IG's JSON"),
    ]:
        add_options(command := subparsers.add_parser(run.__name__, help=purpose))
        _add_task_options(command)
        command.set_defaults(run=run)
    notebooks = subparsers.add_parser("notebooks", help="copy the book's notebooks into a folder")
    notebooks.set_defaults(run=commands.notebooks)
    notebooks.add_argument("folder", type=resolved)
    return parser


def _score(command: ArgumentParser) -> None:
    _add_circuit_options(command, "+")
    _add_interventions(command)
    command.add_argument("--out", type=resolved, metavar="FILE", help="the CSV to write (default: standard output)")
    command.add_argument("--per-prompt", action="store_true", help="a row for each prompt and donor, with its text")


def _audit(command: ArgumentParser) -> None:
    _add_circuit_options(command, "+")
    _add_interventions(command)
    _add_output(command, "DIR", "the folder for the page and the CSVs")
    command.add_argument(
        "--attempts", type=int, metavar="N", help="at restoration, for each level (default: 1; 0: none)"
    )
    command.add_argument(
        "--levels", type=int, nargs="+", metavar="PERCENT", help="of the receivers to restore (default: 80)"
    )


def _curve(command: ArgumentParser) -> None:
    command.add_argument("circuits", nargs="+", metavar="FILE", help="a file with scores; any other circuit is a point")
    command.add_argument("--ranking", help="absolute (for MIB's CMD) or signed (for its CPR)")
    command.add_argument("--sizes", metavar="N,N,...", help="(default: ten, from 0.1%% to 100%% of the graph)")
    command.add_argument("--convention", help="mib: take MIB's sizes, and prune as it does")
    command.add_argument("--intervention", help="resample, mean or zero (default: resample)")
    command.add_argument("--split", help="validation or test (default: test)")
    command.add_argument("--no-random", dest="random", action="store_false", help="leave out the random ranking")
    _add_spans(command)
    _add_output(command, "DIR", "the folder for the picture and the CSVs")


def _draw(command: ArgumentParser) -> None:
    _add_circuit_options(command, "+")
    _add_output(command, "FILE", "the picture to write: .svg, .png or .pdf")
    command.add_argument("--links", type=int, metavar="N", help="how many to show (default: what a phone can)")


def _discover(command: ArgumentParser) -> None:
    command.add_argument("--method", help=f"{', '.join(METHODS)} (default: {RECOMMENDED})")
    command.add_argument("--unit", help="edge, node (heads and MLPs) or head (default: the reference's, or edge)")
    command.add_argument("--size", type=int, metavar="N", help="in that unit (default: the reference's)")
    command.add_argument("--seed", type=int, metavar="N", help="draws prompts, donors and noise (default: 0)")
    _add_circuit_output(command)
    settings = command.add_argument_group("the methods' settings, with their defaults (the manual explains them)")
    for name, kind in commands.SETTINGS.items():
        defaults = (f"{method}: {each.defaults[name]}" for method, each in METHODS.items() if name in each.defaults)
        options: dict[str, Any] = {"action": BooleanOptionalAction} if kind is bool else {"type": kind}
        settings.add_argument(f"--{name.replace('_', '-')}", help="; ".join(defaults), **options)


def _combine(command: ArgumentParser) -> None:
    command.add_argument("operation", choices=["union", "intersection", "difference", "complement"])
    _add_circuit_options(command, "+")
    _add_circuit_output(command)


def _convert(command: ArgumentParser) -> None:
    _add_circuit_options(command, 1)
    _add_spans(command)
    _add_circuit_output(command)


def _add_output(command: ArgumentParser, kind: str, purpose: str) -> None:
    command.add_argument("--out", type=resolved, required=True, metavar=kind, help=purpose)


def _add_circuit_output(command: ArgumentParser) -> None:
    _add_output(command, "FILE", "the circuit file to write")
    command.add_argument("--format", choices=["recgap", "eap-ig"], default="recgap", help="(default: recgap)")


def _add_spans(command: ArgumentParser) -> None:
    command.add_argument("--spans", metavar="N,N,...", help="for PEAP's files: each span's start, and then the length")


def _add_interventions(command: ArgumentParser) -> None:
    purpose = "resample, mean or zero, or several with commas (default: all)"
    command.add_argument("--intervention", dest="interventions", action="append", help=purpose)


def _add_circuit_options(command: ArgumentParser, how_many: str | int) -> None:
    command.add_argument(
        "circuits",
        nargs=how_many,
        metavar="CIRCUIT",
        help="a file, or a word: full, empty, random or, with --task, reference",
    )
    command.add_argument("--size", type=int, metavar="N", help="take the N strongest from each file that has scores")
    command.add_argument("--ranking", help="absolute or signed: how --size ranks scores")


def _add_task_options(command: ArgumentParser) -> None:
    command.add_argument(
        "--task",
        metavar="NAME",
        help="ioi[-mixed|-flipped], greater-than, acronym, docstring[-replica] or interpbench-N[-replica]",
    )
    command.add_argument(
        "--weights-dir", metavar="DIR", help="a folder with the task's published files, in place of the hub"
    )
    command.add_argument("--model", metavar="NAME", help="a hub name or a folder, for --prompts or a language task")
    command.add_argument("--revision", metavar="NAME", help="the model's branch, tag or commit on the hub")
    command.add_argument(
        "--prompts", type=resolved, metavar="FILE", help="prompts for --model: CSV, TSV, JSON Lines or JSON"
    )
    command.add_argument("--columns", metavar="ROLE=NAME,...", help="which column of a table is which, or ROLE=none")
    command.add_argument(
        "--drop-bad-rows", action="store_true", help="go on without rows that cannot be used, and list them"
    )
    command.add_argument("--no-bos", action="store_true", help="prepend no BOS to the prompts")
    command.add_argument(
        "--exact-text", action="store_true", help="accept what is usually a slip, such as a prompt that ends in a space"
    )
    command.add_argument("--dtype", default="float32", help="float32, or bfloat16 for less memory and coarser scores")
    command.add_argument("--store", metavar="DIR", help="where results are kept (default: the user's cache)")
    command.add_argument("--device", help="a torch device (default: cuda if there is one, else cpu)")
    command.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler to run the work on")
