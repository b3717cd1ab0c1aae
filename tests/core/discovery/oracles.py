"""The discovery methods as their papers state them: one prompt and one edge at a time, on the hooked model."""

from dataclasses import dataclass

import numpy as np
import torch
from hypothesis import strategies as st

from recgap_core.discovery.problem import Problem
from recgap_core.tasks.prompts import Answers, Prompts
from tests.oracles import STYLES, random_model, random_style, run_hooked
from tests.strategies import seeds


@st.composite
def problems(draw, objective=None, unit="edge", most_layers=2):
    """Prompts of one or two lengths, which may share a prefix with their donors."""
    seed = draw(seeds)
    rng = np.random.default_rng(seed)
    model = random_model(
        seed,
        n_layers=int(rng.integers(1, most_layers + 1)),
        n_heads=int(rng.integers(1, 3)) + (unit != "edge"),
        activation=["gelu_new", "gelu", None][rng.integers(3)],
        norm=rng.random() < 0.7,
        causal=rng.random() < 0.75,
        style=random_style(rng, STYLES[:-1]),
    )
    groups, n_scored, pooled = [], int(rng.integers(1, 3)), rng.random() < 0.3
    for length in rng.choice(range(3, 7), rng.integers(1, 3), replace=False):
        n_prompts = int(rng.integers(1, 3))
        tokens = rng.integers(13, size=(n_prompts, 2, length))
        prefix = rng.integers(length - 1)
        tokens[:, :, :prefix] = tokens[0, 0, :prefix]
        options = np.array([[rng.permutation(13)[:4] for _ in range(n_scored)] for _ in range(n_prompts)])
        answers = Answers(options, np.broadcast_to(np.arange(4) < 1 + pooled, options.shape), pooled)
        groups.append(Prompts(np.arange(n_prompts), tokens[:, 0], tokens[:, 1:], answers))
    return Problem(model, groups, unit, 2, seed, objective or ["kl", "ld"][rng.integers(2)])


@dataclass
class Example:
    problem: Problem
    prompts: Prompts
    row: int

    def __post_init__(self):
        self.tokens = torch.tensor(self.prompts.tokens[self.row])
        self.logits, self.clean = run_hooked(self.problem.model, self.tokens)
        self.donor = run_hooked(self.problem.model, torch.tensor(self.prompts.donors[self.row, 0]))[1]

    def loss(self, edit):
        scored, answers = slice(-self.prompts.n_scored, None), self.prompts.answers
        logits = run_hooked(self.problem.model, self.tokens, edit)[0][scored]
        if self.problem.objective == "kl":
            intact = self.logits[scored].log_softmax(-1)
            return (intact.exp() * (intact - logits.log_softmax(-1))).sum(-1).mean()
        logits, n_right = logits.gather(1, torch.tensor(answers.tokens[self.row])), 1 + answers.pooled
        wrong = logits[:, n_right:].mean(1) if answers.pooled else logits[:, n_right:].amax(1)
        return (wrong - logits[:, :n_right].mean(1)).mean()

    def gated_loss(self, gate_of):
        def edit(receiver, stream, live):
            return stream + sum((1 - gate_of(f"{s}->{receiver}")) * (self.donor[s] - out) for s, out in live.items())

        return self.loss(edit)


def examples(problem):
    return [Example(problem, prompts, row) for prompts in problem.prompts for row in range(len(prompts))]


def mean_loss(cases, gate_of):
    return sum(case.gated_loss(gate_of) for case in cases) / len(cases)


def slow_eap_ig(problem, steps):
    scores, cases = dict.fromkeys(problem.graph.edges, 0.0), examples(problem)
    for case in cases:
        for step in range(steps):
            probes = {}

            def edit(receiver, stream, live, case=case, probes=probes, share=step / steps):
                probes[receiver] = torch.zeros_like(stream, requires_grad=True)
                return stream + (1 - share) * (case.donor["input"] - case.clean["input"]) + probes[receiver]

            case.loss(edit).backward()
            for edge in scores:
                source, receiver = edge.split("->")
                change = ((case.donor[source] - case.clean[source]) * probes[receiver].grad).sum()
                scores[edge] += change.item() / steps / len(cases)
    return np.array(list(scores.values()))


def slow_acdc(problem, threshold, start=None):
    """The edges that stay, and each tested edge's effect. A head's or an MLP's is noted on its edge to the logits."""
    graph, cases = problem.graph, examples(problem)
    kept, effects = set(graph.edges if start is None else start), {}
    current = mean_loss(cases, lambda edge: edge in kept)

    def test(edges):
        nonlocal current
        loss = mean_loss(cases, lambda edge: edge in kept and edge not in edges)
        effect = (loss - current).item()
        if effect < threshold:
            kept.difference_update(edges)
            current = loss
        return effect

    def into(receiver):
        return [edge for source in reversed(graph.sources) if (edge := f"{source}->{receiver}") in kept]

    def out_of(source):
        return [edge for edge in kept if edge.startswith(f"{source}->")]

    if problem.unit != "edge":
        effects = {f"{node}->logits": test(out_of(node)) for node in reversed(graph.components(problem.unit))}
        return {edge for edge in effects if edge in kept}, effects
    groups = [["logits"]]
    for layer in reversed(range(graph.n_layers)):
        groups += [[f"m{layer}"]] * graph.has_mlps
        groups.append([f"a{layer}.h{head}<{port}>" for port in "vkq" for head in reversed(range(graph.n_heads))])
    for receivers in groups:
        for receiver in receivers:
            if receiver != "logits" and not out_of(receiver.partition("<")[0]):
                kept.difference_update(into(receiver))
            elif "<" in receiver:
                test(into(receiver))
        for receiver in receivers:
            for edge in into(receiver):
                effects[edge] = test([edge])
    return kept, effects
