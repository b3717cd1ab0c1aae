"""One sweep of ACDC (Conmy et al., 2023): from the logits back, remove each edge that hardly matters.

1. Sublayers go from the last to the first. A node that no longer reaches the logits loses its inputs untested.
2. In an attention layer each port is first tested whole, then edge by edge: values, keys and then queries, from the
   highest head to the lowest. A receiver's sources go from the latest to the input.
3. A test removes its edges for good if the loss rises by less than the threshold. That rise is their *effect*.

Tests run in batches, each assuming that the ones before it go as guessed. Results after a wrong guess are thrown away,
so the decisions are those of testing one at a time.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from jaxtyping import Bool, Float

from recgap_core.circuits.graph import Node, Unit
from recgap_core.discovery.problem import require_finite
from recgap_core.engine.gradients import Loss
from recgap_core.engine.resampled import Resampled
from recgap_core.engine.trials import LiveCircuit

TRIAL_FLOATS = 2**27  # bounds a batch of trials
# A batch that is this much arithmetic, in rows times d_model², already runs at full rate: more would only risk waste.
FULL_RATE_WORK = 2**27
FIRST_BATCH, MOST_TRIALS = 6, 24
type Kept = Bool[np.ndarray, "receiver source"]
type Effects = Float[np.ndarray, "receiver source"]


class Sweep:
    """Prunes `start`. `guesses` are effects from an earlier sweep: they change the speed, and not the result."""

    def __init__(
        self, batches: Sequence[tuple[Resampled, Loss]], unit: Unit, start: Kept, threshold: float, guesses: Effects
    ) -> None:
        self.unit, self.threshold, self.guesses = unit, threshold, guesses
        self.graph, self.losses = batches[0][0].graph, [loss for _, loss in batches]
        self.circuits = [LiveCircuit(run, start) for run, _ in batches]
        self.d_model = batches[0][0].model.config.d_model
        self.n_prompts = sum(len(run.input_delta) for run, _ in batches)
        trial_floats = len(self.graph.nodes) * sum(run.input_delta.numel() for run, _ in batches)
        self.most_trials = int(np.clip(TRIAL_FLOATS // trial_floats, 1, MOST_TRIALS))

    def prune(self, stage: int, kept: Kept, effects: Effects) -> int:
        """Decide the edges into one stage, in place, and count the tests. The stage after the last is the logits.

        It starts from `kept` alone, so a resumed sweep repeats an unbroken one to the last bit.
        """
        self.kept, self.effects, self.n_tests = kept, effects, 0
        if stage < self.graph.n_stages:
            prune_nodes = self._prune_edges if self.unit == "edge" else self._prune_whole
            prune_nodes(stage, self.graph.sublayers[stage].nodes[::-1])
        elif self.unit == "edge":
            self._begin(stage)
            self._test_edges(None, len(kept) - 1)
        return self.n_tests

    def _begin(self, stage: int) -> None:
        for circuit in self.circuits:
            circuit.rerun(self.kept, stage)
        (self.loss,) = self._mean_loss(circuit.scored_stream() for circuit in self.circuits)

    def _prune_whole(self, stage: int, nodes: list[Node]) -> None:
        """A head's or an MLP's effect is noted on its edge to the logits."""
        choices = self.graph.unit_sources(self.unit)
        if nodes := [node for node in nodes if node.source in choices and self.kept[-1, node.source]]:
            self._begin(stage)
        for node in nodes:
            self.effects[-1, node.source] = effect = self._test_whole(node, node.ports)
            self.kept[:, node.source] &= effect >= self.threshold

    def _prune_edges(self, stage: int, nodes: list[Node]) -> None:
        kept, effects = self.kept, self.effects
        for node in (node for node in nodes if not kept[:, node.source].any()):
            effects[node.receivers][kept[node.receivers]] = np.nan
            kept[node.receivers] = False
        if kept[self.graph.sublayers[stage].receivers].any():
            self._begin(stage)
        ports = [(node, node.ports[port]) for port in reversed(range(len(nodes[0].ports))) for node in nodes]
        for node, receiver in ports:
            sources = kept[receiver].copy()
            if node.head is not None and sources.any() and self._test_whole(node, [receiver]) < self.threshold:
                effects[receiver, sources] = np.nan
        for node, receiver in ports:
            if kept[receiver].any():
                self._test_edges(node, receiver)

    def _test_whole(self, node: Node, receivers: Sequence[int]) -> float:
        """Test all edges into some receivers at once, and return their effect."""
        (loss,) = self._try(node, {receiver: np.zeros_like(self.kept[:1]) for receiver in receivers})
        self.n_tests += 1
        if (effect := loss - self.loss) < self.threshold:
            self.kept[list(receivers)] = False
            self._accept(0, loss)
        return effect

    def _test_edges(self, node: Node | None, receiver: int) -> None:
        rows = sum(circuit.rows_per_trial(node) for circuit in self.circuits)
        most = min(self.most_trials, max(3, round(FULL_RATE_WORK / (rows * self.d_model**2))))
        waiting, n_trials = np.flatnonzero(self.kept[receiver])[::-1], FIRST_BATCH
        while len(waiting):
            sources = waiting[: min(n_trials, most)]
            goes = ~(self.guesses[receiver, sources] >= self.threshold)
            reads = np.tile(self.kept[receiver], (len(sources), 1))
            reads[:, sources] = ~(np.tri(len(sources), k=-1, dtype=bool) & goes | np.eye(len(sources), dtype=bool))
            losses, last_removal = self._try(node, {receiver: reads}), None
            for trial, source in enumerate(sources):
                self.effects[receiver, source] = effect = losses[trial] - self.loss
                if effect < self.threshold:
                    self.kept[receiver, source], self.loss, last_removal = False, losses[trial], trial
                if wrong := (effect < self.threshold) != goes[trial]:
                    break
            if last_removal is not None:
                self._accept(last_removal, self.loss)
            self.n_tests += trial + 1
            waiting = waiting[trial + 1 :]
            n_trials = max(FIRST_BATCH, len(sources) // 2) if wrong else len(sources) + FIRST_BATCH

    def _try(self, node: Node | None, reads: dict[int, Bool[np.ndarray, "trial source"]]) -> list[float]:
        return self._mean_loss(circuit.trials(node, reads) for circuit in self.circuits)

    def _accept(self, trial: int, loss: float) -> None:
        self.loss = loss
        for circuit in self.circuits:
            circuit.accept(trial)

    def _mean_loss(self, streams: Iterator[torch.Tensor]) -> list[float]:
        losses = [loss(stream) for loss, stream in zip(self.losses, streams, strict=True)]
        require_finite(means := (torch.stack(losses).sum(dim=0) / self.n_prompts).tolist())
        return means
