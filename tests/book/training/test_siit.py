from dataclasses import replace

import numpy as np
import pytest
import torch

import recgap_core as recgap
from recgap_book.training import siit
from recgap_book.training.recipes import REPLICA_NAMES, recipe
from recgap_core.models.saved import REPLICAS, open_replica
from recgap_core.stable import random_stream


@pytest.mark.parametrize("name", REPLICA_NAMES)
def test_shipped_replica_does_its_task_through_its_reference(name):
    least_accuracy, least_q = (95, 80) if name == "docstring-replica" else (99, 97)
    task, model = recgap.load_task(name), open_replica(name).load()
    scores = recgap.score({"reference": "reference", "empty": []}, task, interventions="resample", splits="test")
    assert model.config == recipe(name).config
    assert siit.accuracies(model, recipe(name))["accuracy"] >= least_accuracy
    assert scores["q"][0] >= least_q > scores["q"][1]


def test_weights_are_under_fifteen_megabytes():
    assert sum(path.stat().st_size for path in REPLICAS.iterdir()) < 15e6


def test_training_learns_the_causal_model():
    short = replace(recipe("interpbench-93-replica"), steps=400)
    assert min(siit.accuracies(siit.train(short), short).values()) > 95


def test_a_seed_gives_the_same_weights():
    short = replace(recipe("docstring-replica"), steps=3)
    first, again, other = (siit.train(short, seed).W_O for seed in (0, 0, 1))
    assert torch.equal(first, again) and not torch.equal(first, other)


def test_training_never_sees_a_scored_prompt(monkeypatch):
    """Case 25 has so few prompts that it would."""
    seen, intervene = [], siit._intervene
    monkeypatch.setattr(siit, "_intervene", lambda *args: seen.extend([*args[2], *args[3]]) or intervene(*args))
    siit.train(replace(recipe("interpbench-25-replica"), steps=20))
    splits = recgap.load_task("interpbench-25-replica", n_prompts=1000).splits
    scored = np.concatenate([splits["validation"][0].tokens, splits["test"][0].tokens])
    assert len(seen) > 2000 and not set(map(tuple, seen)) & set(map(tuple, scored))


def test_training_moves_every_weight_but_the_mlps():
    own = replace(recipe("interpbench-93-replica"), steps=20)
    before, after = siit._initial_weights(own, random_stream("training", own.task, 0)), siit.train(own).weights()
    assert {name for name, weight in before.items() if torch.equal(weight, after[name])} == set(siit.FIXED)
