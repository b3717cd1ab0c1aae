"""A circuit's activations, kept while it loses edges from the logits back.

A *trial* changes what one node reads. It runs only that node and its descendants, at the positions that matter, and
many trials run as one batch.
"""

from itertools import compress

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from recgap_core.circuits.graph import Node
from recgap_core.circuits.paths import liveness
from recgap_core.engine.head_norms import HeadNorm
from recgap_core.engine.resampled import Resampled

# By source; only the scored positions, if those suffice.
type Deltas = dict[int, Float[Tensor, "trial prompt pos d_model"]]


class LiveCircuit:
    def __init__(self, run: Resampled, kept: Bool[np.ndarray, "receiver source"]) -> None:
        self.run = run
        self.deltas: Deltas = {0: run.input_delta[None]}
        self.rerun(kept, from_stage=0)

    def rerun(self, kept: Bool[np.ndarray, "receiver source"], from_stage: int) -> None:
        """Take on a circuit that differs from the last only in the receivers of `from_stage` and later."""
        self.kept = kept  # the caller goes on removing edges from it, and calls `accept` when it does
        needed, self.early = liveness(self.run.graph, kept)
        self.live = [node for node in compress(self.run.graph.nodes, needed[1:]) if node.stage >= from_stage]
        self._tried: Node | None = None
        self._fixed: dict[int, tuple[Tensor, list[int]]] = {}
        for node in self.live:
            self.deltas[node.source] = self._output(node, [self._port(node, row, {}) for row in node.ports])
        self._fixed.clear()

    def scored_stream(self) -> Float[Tensor, "1 prompt scored d_model"]:
        return self._input(None, -1, self.kept[-1:])

    def rows_per_trial(self, node: Node | None) -> int:
        n_prompts, n_positions, _ = self.run.input_delta.shape
        return n_prompts * (n_positions if node and self.early[node.source] else self.run.n_scored)

    def trials(
        self, node: Node | None, reads: dict[int, Bool[np.ndarray, "trial source"]]
    ) -> Float[Tensor, "trial prompt scored d_model"]:
        """What the logits read if some receivers of `node` (None: the logits) kept these sources."""
        if node is not self._tried:
            self._fixed.clear()
        self._tried, self._changed = node, dict[int, Tensor]()
        if node is None:
            return self._input(None, -1, *reads.values())
        ports = []
        for receiver in node.ports:
            if receiver in reads:
                self._fixed.pop(receiver, None)
                ports.append(self._project(node, receiver, self._input(node, receiver, reads[receiver])))
            else:
                ports.append(self._port(node, receiver, {}))
        changed = self._changed = {node.source: self._output(node, ports)}
        for later in self.live:
            if later.stage > node.stage and self.kept[later.receivers, list(changed)].any():
                changed[later.source] = self._output(later, [self._port(later, r, changed) for r in later.ports])
        return self._port(None, -1, changed)

    def accept(self, trial: int) -> None:
        """One of the last trials is now the circuit."""
        self.deltas |= {source: deltas[trial : trial + 1].clone() for source, deltas in self._changed.items()}

    def _port(self, node: Node | None, receiver: int, changed: Deltas) -> Tensor:
        """A receiver's projected input. The part that no trial of one node changes is computed once."""
        if receiver not in self._fixed:
            moving = [source for source in changed if self.kept[receiver, source]]
            if norms := {self.run.norms[source] for source in moving if source in self.run.norms}:
                sharing = (head for head, norm in self.run.norms.items() if norm in norms and self.kept[receiver, head])
                moving = sorted({*moving, *sharing})
            others = self.kept[None, receiver].copy()
            others[:, moving] = False
            fixed = self._input(node, receiver, others)
            self._fixed[receiver] = fixed if moving else self._project(node, receiver, fixed), moving
        fixed, moving = self._fixed[receiver]
        if not moving:
            return fixed
        deltas = {source: changed[source] if source in changed else self.deltas[source] for source in moving}
        return self._project(node, receiver, self._sum(fixed, deltas))

    def _input(
        self, node: Node | None, receiver: int, reads: Bool[np.ndarray, "trial source"]
    ) -> Float[Tensor, "trial prompt pos d_model"]:
        everywhere = node and (self.early[node.source] or receiver > node.receivers.start)
        positions = slice(None if everywhere else -self.run.n_scored, None)
        always = reads.all(axis=0)
        stream = self.run.context.streams[node.stage if node else -1][None, :, positions]
        terms = {source: self.deltas[source] for source in np.flatnonzero(always).tolist()}
        varying = np.flatnonzero(reads.any(axis=0) & ~always).tolist()
        for head in self.run.norms.keys() & varying:
            terms[head] = stream.new_tensor(reads[:, head, None, None, None]) * self.deltas[head]
        stream = self._sum(stream, terms)
        if varying := [source for source in varying if source not in terms]:
            deltas = torch.cat([self.deltas[source][:, :, positions] for source in varying])
            stream = torch.tensordot(stream.new_tensor(reads[:, varying]), deltas, dims=1).add_(stream)
        return stream

    def _sum(self, stream: Float[Tensor, "1 prompt pos d_model"], deltas: Deltas) -> Tensor:
        """At the stream's positions, which are the deltas' last."""
        total, n_positions, terms, sums = stream, stream.shape[2], [], dict[HeadNorm, Tensor]()
        for source, delta in deltas.items():
            delta = delta if delta.shape[2] == n_positions else delta[:, :, -n_positions:]
            if norm := self.run.norms.get(source):
                sums[norm] = sums.get(norm, 0) + delta
            else:
                terms.append(delta)
        for term in terms + [norm(change) for norm, change in sums.items()]:
            total = total + term if total is stream or len(total) < len(term) else total.add_(term)
        return total

    def _project(self, node: Node | None, receiver: int, stream: Tensor) -> Tensor:
        if node is None or node.head is None:
            return stream
        return self.run.model.project_port(node.layer, receiver - node.receivers.start, node.head, stream)

    def _output(self, node: Node, ports: list[Tensor]) -> Float[Tensor, "trial prompt pos d_model"]:
        if node.head is None:
            return self.run.mlp_deltas(node.stage, node.layer, *ports)
        z = self.run.z_deltas(node.stage, node.layer, slice(node.head, node.head + 1), *ports)
        return self.run.model.write_heads(node.layer, node.head, z)
