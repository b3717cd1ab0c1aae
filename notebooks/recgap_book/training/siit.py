"""Strict Interchange Intervention Training (Gupta et al. 2024).

Each prompt of a batch gets a donor and one of three roles, and its target is what the causal model then outputs:

1. *Interchange*: one component of the causal model is patched from the donor, in both models.
2. *Strictness*: each head and MLP outside the causal model is patched with probability 1/2, and must not matter.
3. *Behaviour*: nothing is patched.

That constrains whole heads and MLPs. Where the reference names single edges, it is trained to do the task as well.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor
from tqdm import trange

from recgap_book.gates import forward_gated
from recgap_book.training.recipes import Recipe
from recgap_core.circuits.graph import Graph
from recgap_core.engine.context import Context, record
from recgap_core.models.devices import torch_threads
from recgap_core.models.model import Model
from recgap_core.stable import random_stream
from recgap_core.tasks.causal import components
from recgap_core.tasks.prompts import Tokens
from recgap_core.tasks.sampling import Design

FIXED = ("W_in", "b_in", "W_out", "b_out")  # the MLPs stay random, and the other weights learn to use them
BATCH = 64
ROLE_SHARES = (0.45, 0.35, 0.2)
PEAK_RATE = 0.04  # over the square root of the width
HELD_OUT = 1000  # the first so many validation and test prompts of the task are never trained on


@torch_threads(1)
def train(recipe: Recipe, seed: int = 0) -> Model:
    """On one thread: sums then have one order, so a seed gives the same weights however many cores there are."""
    stream = random_stream("training", recipe.task, seed)
    weights = _initial_weights(recipe, stream)
    trained = [weight.requires_grad_() for name, weight in weights.items() if name not in FIXED]
    optimizer = torch.optim.Adam(trained, betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, PEAK_RATE / recipe.config.d_model**0.5, total_steps=recipe.steps, pct_start=0.1, cycle_momentum=False
    )
    held_out = {row.tobytes() for row in held_out_prompts(recipe)[0]}
    groups, outside = list(recipe.program), _outside(recipe)
    for _ in trange(recipe.steps, desc=recipe.task, delay=2, leave=False):
        drawn = np.array([row for row in recipe.sample(stream, 2 * BATCH)[0] if row.tobytes() not in held_out])
        tokens, donors = drawn[: len(drawn) // 2 * 2].reshape(2, -1, drawn.shape[1])
        role = stream.choice(len(ROLE_SHARES), len(tokens), p=ROLE_SHARES)
        chosen = stream.choice(groups, len(tokens))
        patched = {group: (role == 0) & (chosen == group) for group in groups}
        patched |= {node: (role == 1) & (stream.rand(len(tokens)) < 0.5) for node in outside}
        model = _processed(recipe, weights)
        context = record(model, torch.as_tensor(donors))
        loss = _loss(*_intervene(model, recipe, tokens, donors, context, patched))
        if recipe.edges is not None:
            stream_read = forward_gated(
                model, torch.as_tensor(tokens), context, torch.tensor(recipe.edges.kept).float()
            )
            labels = torch.tensor(recipe.labels(tokens, donors, {}))
            loss += _loss(model.logits(stream_read[:, -labels.shape[1] :]), labels)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0, foreach=True)
        optimizer.step()
        schedule.step()
    return _processed(recipe, {name: weight.detach() for name, weight in weights.items()})


def held_out_prompts(recipe: Recipe) -> tuple[Tokens, Tokens]:
    """Prompts that training never shows, and a donor for each."""
    splits = Design(recipe.sample).splits(recipe.task, HELD_OUT)
    unseen = splits["validation"] + splits["test"]
    return np.concatenate([part.tokens for part in unseen]), np.concatenate([part.donors[:, 0] for part in unseen])


@torch.no_grad()
def accuracies(model: Model, recipe: Recipe) -> dict[str, float]:
    """Per-token percentages on unseen prompts, over all classes. Patched nodes take turns, prompt by prompt."""
    tokens, donors = held_out_prompts(recipe)
    context = record(model, torch.as_tensor(donors))

    def accuracy(nodes: list[str]) -> float:
        patched = {node: np.arange(len(tokens)) % len(nodes) == turn for turn, node in enumerate(nodes)}
        logits, labels = _intervene(model, recipe, tokens, donors, context, patched)
        return 100 * (logits.argmax(dim=2) == labels).double().mean().item()

    return {
        "accuracy": accuracy([]),
        "interchange": accuracy(list(recipe.program)),
        "strict": accuracy(_outside(recipe)),
    }


@torch.no_grad()
def answers(model: Model, recipe: Recipe) -> Int[np.ndarray, "prompt scored"]:
    """The intact model's, on unseen prompts."""
    tokens, donors = held_out_prompts(recipe)
    logits, _ = _intervene(model, recipe, tokens, donors, record(model, torch.as_tensor(donors)), {})
    return logits.argmax(dim=2).numpy()


def _loss(logits: Float[Tensor, "prompt scored class"], labels: Int[Tensor, "prompt scored"]) -> Float[Tensor, ""]:
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def _outside(recipe: Recipe) -> list[str]:
    return [node.name for node in Graph.of(recipe.config).nodes if node.name not in components(recipe.program)]


def _intervene(
    model: Model,
    recipe: Recipe,
    tokens: Tokens,
    donors: Tokens,
    context: Context,
    patched: dict[str, Bool[np.ndarray, " prompt"]],
) -> tuple[Float[Tensor, "prompt scored class"], Int[Tensor, "prompt scored"]]:
    """The network's logits and the causal model's output, under the same patches."""
    labels = torch.tensor(recipe.labels(tokens, donors, patched))
    by_node = {node: marked for group, marked in patched.items() for node in group.split()}
    marks = np.array(
        [by_node.get(node, np.zeros(len(tokens), dtype=bool)) for node in Graph.of(model.config).sources[1:]]
    )
    stages = zip(torch.as_tensor(marks).split(list(map(len, context.outputs))), context.outputs, strict=True)

    def patch(stream: Tensor, ports: Tensor, outputs: Tensor) -> Tensor:
        marked, replacement = next(stages)
        return torch.where(marked[..., None, None], replacement, outputs)

    stream = model.forward(torch.as_tensor(tokens), patch)
    return model.logits(stream[:, -labels.shape[1] :]), labels


def _initial_weights(recipe: Recipe, stream: np.random.RandomState) -> dict[str, Tensor]:
    config = recipe.config
    layers, heads, width = config.n_layers, config.n_heads, config.d_model
    mlp_layers, d_mlp = (layers, 4 * width) if config.activation else (0, 0)

    def normal(deviation: float, *shape: int) -> Tensor:
        return torch.tensor(stream.normal(0, deviation, shape), dtype=torch.float32)

    return {
        "W_E": normal(0.5, recipe.n_tokens, width),
        "W_pos": normal(0.5, config.n_ctx, width),
        "W_QKV": normal(width**-0.5, layers, 3, heads, recipe.d_head, width),
        "b_QKV": torch.zeros(layers, 3, heads, recipe.d_head),
        "W_O": normal(0.3 * width**-0.5, layers, heads, recipe.d_head, width),
        "b_O": torch.zeros(layers, width),
        "W_in": normal(width**-0.5, mlp_layers, d_mlp, width),
        "b_in": torch.zeros(mlp_layers, d_mlp),
        "W_out": normal(0.15 * width**-0.5, mlp_layers, width, d_mlp),
        "b_out": torch.zeros(mlp_layers, width),
        "W_U": normal(width**-0.5, recipe.n_classes, width),
        "b_U": torch.zeros(recipe.n_classes),
    }


def _processed(recipe: Recipe, weights: dict[str, Tensor]) -> Model:
    """In the form that `Model` assumes: no value biases and, under layer norm, centred writes to the stream."""
    written = ("W_E", "W_pos", "W_O", "b_O") if recipe.config.norm_eps else ()
    centred: dict[str, Any] = {name: weights[name] - weights[name].mean(dim=-1, keepdim=True) for name in written}
    model = Model(recipe.config, **{**weights, **centred})
    return replace(model, b_QKV=model.b_QKV * torch.tensor([1.0, 1.0, 0.0])[:, None, None])
