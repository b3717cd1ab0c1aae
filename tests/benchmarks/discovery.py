"""The discovery methods on GPT-2, against a plain forward pass and against auto-circuit. `make benchmark` calls this.

Both tools get the same prompts, and must give the same numbers. Loading the model is outside the clock.
"""

import tempfile
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

import recgap_core as recgap
from recgap_book.discovery import runs_of
from recgap_book.settings import PROFILES, with_shipped
from recgap_core.discovery.attribution import eap, eap_ig
from recgap_core.discovery.edge_sp import edge_sp
from recgap_core.discovery.problem import Problem
from recgap_core.discovery.run import Run
from recgap_core.discovery.sweep import Sweep
from recgap_core.engine.gradients import EdgeGates
from recgap_core.models.model import Model
from recgap_core.runs.discovery import obtain
from recgap_core.runs.runner import Runner
from recgap_core.stable import random_stream
from tests.benchmarks.measuring import TOLERANCE, call_peer, parser_for, peak_gb, record, seconds_of

ATTRIBUTION_PROMPTS, EDGE_SP_PROMPTS, EDGE_SP_STEPS = 48, 4, 6
ACDC_SEED, ACDC_RECEIVERS = 1, 14


def problem_of(run):
    return Problem(run.task.checkpoint.load(), run.prompts, "edge", run.size, run.seed, run.settings["objective"])


def request_for(problem):
    (prompts,) = problem.prompts
    arrays = {"tokens": prompts.tokens, "donors": prompts.donors[:, 0], "answers": prompts.answers.tokens[:, 0]}
    return {name: torch.tensor(array) for name, array in arrays.items()}


def attribution_rows(task):
    problem = problem_of(Run.of(task, "eap", n_prompts=ATTRIBUTION_PROMPTS))
    tokens, plain = torch.tensor(problem.prompts[0].tokens), torch.no_grad()(Model.forward)
    eap(replace(problem, prompts=[problem.prompts[0][:2]]))  # packs the weights
    one_pass = min(seconds_of(plain, problem.model, tokens) for _ in range(3))
    for name, seconds in {"EAP": seconds_of(eap, problem), "EAP-IG": seconds_of(eap_ig, problem, 5)}.items():
        yield {"work": name, "prompts": len(tokens), "seconds": seconds, "forward_seconds": one_pass}


def edge_sp_seconds(problem):
    """A step early in a run, when nearly every gate is open and no product is sparse: our slowest."""
    ends = []
    edge_sp(
        replace(problem, report=lambda *_: ends.append(time.perf_counter())), EDGE_SP_STEPS, EDGE_SP_PROMPTS, 0.3, 2
    )
    return np.median(np.diff(ends))


@torch.no_grad()
def acdc_replay(task):
    """Replays a seeded sample of the receivers that one of the book's sweeps tested, with all downstream decided."""
    run, graph = runs_of(task, "acdc", PROFILES["paper"])[ACDC_SEED], task.graph
    with tempfile.TemporaryDirectory() as folder:
        (found,) = obtain([run], Runner.of(with_shipped(folder), "cpu"))
    effects, threshold, problem = np.full(graph.legal.shape, np.nan), found.details["threshold"], problem_of(run)
    effects[graph.legal] = found.scores.set_index("component")["score"][graph.edges]
    owners = {receiver: node for node in graph.nodes for receiver in node.ports}
    tested = np.flatnonzero(~np.isnan(effects[:-1]).all(axis=1))
    sweep = Sweep(list(map(problem.prepare, problem.prompts)), "edge", graph.legal, threshold, effects * np.nan)
    stride = len(tested) // ACDC_RECEIVERS
    for receiver in tested[random_stream("benchmark").randint(stride) :: stride][::-1].tolist():
        node, kept = owners[receiver], effects >= threshold
        first = graph.sublayers[node.stage].receivers.start
        kept[:first], kept[receiver] = graph.legal[:first], graph.legal[receiver]
        sweep.kept, sweep.effects, sweep.n_tests = kept, effects.copy(), 0
        source = np.flatnonzero(kept[receiver])[-1]
        trial = {"kept": np.array(graph.edges)[kept[graph.legal]].tolist(), "layer": node.layer}
        sweep._begin(node.stage)
        before, seconds = sweep.loss, seconds_of(sweep._test_edges, node, receiver)
        trial["edge"] = f"{graph.sources[source]}->{graph.receivers[receiver]}"
        yield (
            problem,
            trial,
            {"tests": sweep.n_tests, "seconds": seconds, "kl": before + sweep.effects[receiver, source]},
        )


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--peer-python", required=True)
    arguments, task = parser.parse_args(), recgap.load_task("ioi")
    rows = list(attribution_rows(task))
    gated = problem_of(Run.of(task, "edge-sp", n_prompts=EDGE_SP_PROMPTS))
    step_seconds, (problems, trials, replays) = edge_sp_seconds(gated), zip(*acdc_replay(task), strict=True)
    replays, graph = pd.DataFrame(replays), task.graph

    gates = torch.tensor(graph.legal * (1 - 0.3 * random_stream("benchmark").rand(*graph.legal.shape))).float()
    run, loss = gated.prepare(gated.prompts[0])
    ours = {
        "eap": eap(replace(gated, objective="ld")).scores,
        "gated": -EdgeGates(graph).gradient(run, gates, loss)[1][graph.legal].numpy() / EDGE_SP_PROMPTS,
    }
    request = {
        "config": None,
        "name": "gpt2",
        "dtype": torch.float32,
        "edges": graph.edges,
        "gates": gates[graph.legal],
        "steps": EDGE_SP_STEPS,
        "trials": trials,
    }
    request |= {"gradients": request_for(gated), "acdc": request_for(problems[0])}
    peer = call_peer(arguments.peer_python, "peer_discovery.py", request)
    errors = {name: abs(ours[name] - peer[name].numpy()).max() / abs(ours[name]).max() for name in ours}
    errors["acdc"] = abs(replays["kl"] - list(peer["acdc_kl"])).max()
    assert max(errors.values()) < TOLERANCE, errors

    rows[0]["difference"] = errors["eap"]
    decision = {"seconds": replays["seconds"].sum() / replays["tests"].sum(), "difference": errors["acdc"]}
    decision["peer_seconds"] = np.average(peer["acdc_seconds"], weights=replays["tests"])
    rows.append({"work": "ACDC decision", "prompts": problems[0].n_prompts} | decision)
    step = {"seconds": step_seconds, "peer_seconds": peer["step_seconds"], "difference": errors["gated"]}
    rows.append({"work": "Edge-SP step", "prompts": EDGE_SP_PROMPTS} | step)
    record([row | {"peak_gb": peak_gb()} for row in rows], arguments.out, ["work"])


if __name__ == "__main__":
    main()
