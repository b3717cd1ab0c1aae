"""The command line: a thin skin on the API."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import recgap_core as recgap
from recgap_core.errors import RecgapError

METHOD_SETTINGS = {
    "n_prompts": (int, "how many discovery prompts to draw"),
    "objective": (str, "kl or ld"),
    "ranking": (str, "eap, eap-ig: absolute or signed"),
    "steps": (int, "eap-ig: interpolation steps; edge-sp: Adam steps"),
    "threshold": (float, "acdc: where the search for the threshold starts"),
    "tolerance": (float, "acdc: the share by which a sweep may miss the size"),
    "batch_size": (int, "edge-sp: prompts in a step"),
    "learning_rate": (float, "edge-sp"),
    "penalty": (float, "edge-sp: the weight of the size penalty"),
}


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
    score = commands.add_parser("score", help="KL, LD, PD and Q of some circuits")
    score.set_defaults(run=_score)
    score.add_argument(
        "circuits", nargs="+", metavar="CIRCUIT", help="a JSON file, or the word 'reference' with --task"
    )
    score.add_argument(
        "--intervention", action="append", help="resample, mean or zero, or several with commas (default: all)"
    )
    score.add_argument("--out", type=Path, metavar="FILE", help="the CSV to write (default: standard output)")
    _add_task_options(score)

    discover = commands.add_parser("discover", help="find a circuit of exactly a given size")
    discover.set_defaults(run=_discover)
    discover.add_argument("--method", required=True, help="eap, eap-ig, acdc or edge-sp")
    discover.add_argument("--size", type=int, metavar="N", help="edges, or heads on acronym (default: the reference's)")
    discover.add_argument("--seed", type=int, default=0, metavar="N", help="draws prompts, donors and noise (default: 0)")
    discover.add_argument("--out", type=Path, required=True, metavar="FILE", help="the circuit file to write")
    _add_task_options(discover)
    settings = discover.add_argument_group("the methods' settings (the manual has their defaults)")
    for name, (kind, meaning) in METHOD_SETTINGS.items():
        settings.add_argument(f"--{name.replace('_', '-')}", type=kind, help=meaning)
    settings.add_argument("--no-reuse", dest="reuse", action="store_const", const=False, help="acdc: sweep the whole graph each time")
    return parser


def _add_task_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--task", metavar="NAME", help="ioi, greater-than, acronym, docstring[-replica] or interpbench-N[-replica]"
    )
    command.add_argument(
        "--weights-dir", metavar="DIR", help="a folder with the task's published files, in place of the hub"
    )
    command.add_argument("--model", metavar="NAME", help="a model of GPT-2's architecture: a hub name or a folder")
    command.add_argument("--prompts", type=Path, metavar="FILE", help="a CSV of prompts for --model")
    command.add_argument("--no-bos", action="store_true", help="prepend no BOS to the prompts")
    command.add_argument(
        "--exact-text", action="store_true", help="accept a prompt that ends in a space, or an answer that joins it"
    )
    command.add_argument("--store", metavar="DIR", help="where results are kept (default: the user's cache)")
    command.add_argument("--device", default="cpu", help="a torch device (default: cpu)")


def _task(arguments: argparse.Namespace) -> Any:
    own_options = arguments.model or arguments.prompts or arguments.no_bos or arguments.exact_text
    if arguments.task and not own_options:
        return recgap.load_task(arguments.task, weights_dir=arguments.weights_dir)
    if arguments.model and arguments.prompts and not (arguments.task or arguments.weights_dir):
        return recgap.task_from_prompts(
            arguments.model, arguments.prompts, bos=not arguments.no_bos, exact_text=arguments.exact_text
        )
    raise RecgapError("give either --task (with --weights-dir), or --model and --prompts (with --no-bos, --exact-text)")


def _check_output(out: Path | None, inputs: Sequence[str | Path | None]) -> None:
    """Before the work, not after it."""
    if out and (out.is_dir() or not out.parent.is_dir()):
        raise RecgapError(f"cannot write {out}: it is a folder, or its folder does not exist")
    if out and out.resolve() in [Path(path).resolve() for path in inputs if path]:
        raise RecgapError(f"--out {out} would overwrite an input")


def _score(arguments: argparse.Namespace) -> None:
    _check_output(arguments.out, [*arguments.circuits, arguments.prompts])
    narrowed = {"interventions": ",".join(arguments.intervention).split(",")} if arguments.intervention else {}
    scores = recgap.score(
        arguments.circuits, _task(arguments), store=arguments.store, device=arguments.device, **narrowed
    )
    # A spreadsheet would run a name that starts like a formula.
    scores["circuit"] = scores["circuit"].str.replace(r"^(?=[=+\-@\t\r])", "'", regex=True)
    scores.to_csv(arguments.out or sys.stdout, index=False)


def _discover(arguments: argparse.Namespace) -> None:
    _check_output(arguments.out, [arguments.prompts])
    options = ("size", "seed", "store", "device", "reuse", *METHOD_SETTINGS)
    given = {name: value for name, value in vars(arguments).items() if name in options and value is not None}
    found = recgap.discover(_task(arguments), arguments.method, **given)
    found.save(arguments.out)
    print(f"{arguments.out}: {found.circuit.size} {found.circuit.unit}s, {found.connected_size} of them connected")
