import gc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import recgap_core as recgap
from recgap_core.circuits.baselines import full
from recgap_core.circuits.circuit import Circuit
from recgap_core.circuits.graph import Graph
from recgap_core.engine import context, execution, mixing, run, stages, threads
from recgap_core.engine.context import Context, record
from recgap_core.engine.plan import compile_plan
from recgap_core.models import kernels
from tests.benchmarks.counting import Counter, operations
from tests.oracles import random_model
from tests.strategies import interventions, scenes

any_scenes = st.booleans().flatmap(scenes)


@settings(max_examples=100)
@given(scenes(), interventions)
def test_pool_matches_the_hook_based_evaluator(scene, intervention):
    expected = [scene.slow(circuit, intervention) for circuit in scene.circuits]
    assert_close(scene.logits(scene.circuits, intervention), torch.stack(expected))


@given(scenes(placed=True), interventions)
def test_edges_with_positions_match_the_hook_based_evaluator(scene, intervention):
    expected = [scene.slow(circuit, intervention) for circuit in scene.circuits]
    assert_close(scene.logits(scene.circuits, intervention), torch.stack(expected))


@given(scenes(), interventions)
def test_full_circuit_is_the_model(scene, intervention):
    assert_close(scene.logits([scene.uniform(True)], intervention)[0], scene.plain(scene.tokens))


@given(scenes().filter(lambda scene: scene.circuits[0].unit == "edge"))
def test_empty_circuit_under_resampling_is_the_donors_run(scene):
    assert_close(scene.logits([scene.uniform(False)], "resample")[0], scene.plain(scene.donors))


@given(scenes(), interventions)
def test_restoring_every_receiver_is_the_model(scene, intervention):
    circuit = scene.circuits[0].restoring(scene.circuits[0].graph.receivers)
    assert_close(scene.logits([circuit], intervention)[0], scene.plain(scene.tokens))


@given(scenes(), interventions, st.integers(1, 3))
def test_batch_size_and_company_change_nothing(scene, intervention, batch_size):
    alone = [scene.logits([circuit], intervention, batch_size=batch_size) for circuit in scene.circuits]
    assert_close(torch.cat(alone), scene.logits(scene.circuits, intervention))


@pytest.mark.parametrize(
    "limits",
    [
        [(run, "TABLE_FLOATS", 1), (stages, "MLP_TILE_ROWS", 1)],
        [(mixing, "DENSE_FROM_READS_PER_SLOT", 0), (mixing, "DENSE_FROM_DENSITY", 0)],
        [(mixing, "DENSE_FROM_READS_PER_SLOT", np.inf), (run, "DENSE_EDGES", 0)],
        [(threads, "TWO_WORKERS_FROM_WIDTH", 0), (run, "WORKER_ROWS", 1)],
        [(context, "PREFIX_FROM_WORK", 1), (stages, "tiles_whole_layers", lambda model: True)],
        [(kernels, "SHORT_KEYS", 0), (execution, "SEGMENT_POSITIONS", 2)],
    ],
    ids=["no memory", "dense", "sparse", "two workers", "whole layers, recorded prefixes", "long prompts"],
)
@settings(max_examples=25)
@given(any_scenes, interventions)
def test_execution_strategy_changes_nothing(limits, scene, intervention):
    circuits = [*scene.circuits, full("tiny", scene.circuits[0].graph)]
    expected = scene.logits(circuits, intervention)
    n_threads = 2 if limits[0][0] is threads else 1  # on a busy machine, a second thread spins for most of the time
    with pytest.MonkeyPatch.context() as patch, threads.torch_threads(n_threads):
        for limit in limits:
            patch.setattr(*limit)
        assert_close(scene.logits(circuits, intervention), expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@given(any_scenes, interventions)
def test_cuda_matches_the_cpu(scene, intervention):
    assert_close(scene.logits(scene.circuits, intervention, device="cuda"), scene.logits(scene.circuits, intervention))


@settings(max_examples=3)
@given(scenes())
def test_context_is_freed_without_waiting_for_the_garbage_collector(scene):
    """A reference cycle would keep hundreds of megabytes alive after each job."""
    gc.collect()
    gc.disable()
    try:
        scene.logits(scene.circuits, "resample")
        assert not any(type(held) is Context for held in gc.get_objects())
    finally:
        gc.enable()


@given(scenes(), interventions)
def test_restoring_from_another_run_matches_the_hook_based_evaluator(scene, intervention):
    circuit, others = scene.circuits[-1], scene.donors.flip(0, 1)
    ours = scene.logits([circuit], intervention, intact=record(scene.view, others))[0]
    assert_close(ours, scene.slow(circuit, intervention, others))


@settings(max_examples=10)
@given(scenes())
def test_the_hot_loop_reads_no_value_back(scene):
    """A tensor on the meta device has no values, so anything that would make a GPU's host wait fails there."""
    model, (n_prompts, length) = scene.view.to("meta"), scene.tokens.shape
    donated = record(model, scene.donors.to("meta"))
    plan = compile_plan(tuple(scene.circuits), resampling=True, norms_heads=model.output_gains is not None)
    inputs = execution.Inputs(model, donated.streams[0], donated, donated, [slice(0, length)], n_shared=0)
    batches = list(execution.execute(inputs, plan, None, 1, 1))
    assert [tuple(streams.shape[:3]) for _, streams in batches] == [(len(plan.logits), 1, length)] * n_prompts


def arithmetic(edges, n_same=0):
    """Of a circuit on prompts of ten tokens, whose first `n_same` are their donors'."""
    model, tokens = random_model(0), torch.arange(40).view(4, 10) % 13
    circuit = Circuit.of("c", "tiny", Graph.of(model.config), edges)
    donated = record(model, (tokens + (torch.arange(10) >= n_same)) % 13)
    with Counter() as counter:
        run.run_circuits(model, [circuit], tokens, donated, 1, whole=lambda: donated.streams[-1][:, -1:])
    return counter.flops


def test_dead_and_idle_positions_and_trivial_circuits_are_skipped():
    path = ["input->m0", "m0->a1.h0<v>", "a1.h0->logits"]
    assert arithmetic(["input->m0@3", *path[1:]]) < arithmetic(path) / 2 > arithmetic(path, n_same=8)
    assert arithmetic([]) == arithmetic(Graph.of(random_model(0).config).edges) == 0


def test_an_ioi_circuit_takes_few_operations_on_an_accelerator():
    task = recgap.load_task("ioi")
    assert operations(task, [task.reference], "meta") <= 800
