"""A run with gates on few edges, for autograd. It skips the nodes and the positions that those edges leave idle.

A node runs if open edges join it to the input and to the logits. It runs before the scored positions only if it
feeds a key or a value. A port with no such edge is the donor's. A row is one position of one prompt.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from recgap_core.circuits.graph import Graph, Sublayer
from recgap_core.engine.gradients import run_with_source_gates
from recgap_core.engine.head_norms import HeadNorm
from recgap_core.engine.resampled import Resampled

type Edges = Bool[np.ndarray, "receiver source"]
type Sources = Bool[np.ndarray, " source"]
type Gates = Float[Tensor, "receiver source"]


@dataclass(frozen=True)
class Recorded:
    """What sparse runs on some prompts have in common."""

    run: Resampled
    ports: list[Float[Tensor, "3 head prompt pos d_head"]]  # the donors', by layer
    contrast: Float[Tensor, "prompt pos"]  # between the intact streams and the donor's; a prompt's largest is 1
    intact: Float[Tensor, "prompt scored d_model"]  # what the intact model's logits read

    @classmethod
    @torch.no_grad()
    def of(cls, run: Resampled) -> Recorded:
        visited, (intact,) = run_with_source_gates(run, run.input_delta.new_ones(()))
        streams = run.context.streams
        contrast = torch.stack([_distance(own.stream, streams[at]) for at, own in enumerate(visited)]).sum(dim=0)
        heads = (each for each in run.graph.sublayers if each.is_attention)
        ports = [run.model.project_all(each.layer, streams[each.stage]) for each in heads]
        return cls(run, ports, (contrast / contrast.amax(dim=1, keepdim=True)).nan_to_num(), intact)


def _distance(
    first: Float[Tensor, "*batch d_model"], second: Float[Tensor, "*batch d_model"]
) -> Float[Tensor, "*batch"]:
    return ((first - second).square().sum(-1) / (first.square() + second.square()).sum(-1)).nan_to_num()


def live_sources(graph: Graph, is_open: Edges) -> tuple[Sources, Sources]:
    """Those on a path from the input to the logits, and those of them that feed a key or a value."""
    reached = np.arange(len(graph.sources)) == 0
    by_node = [(each, is_open[each.receivers].reshape(len(each.nodes), -1, len(reached))) for each in graph.sublayers]
    for sublayer, reads in by_node:
        reached[sublayer.sources] = (reads & reached).any(axis=(1, 2))
    live, early = is_open[-1] & reached, np.zeros_like(reached)
    for sublayer, reads in reversed(by_node):
        of_live, of_early = reads[live[sublayer.sources]], reads[early[sublayer.sources]]
        live |= of_live.any(axis=(0, 1)) & reached
        early |= (of_early.any(axis=(0, 1)) | of_live[:, 1:].any(axis=(0, 1))) & reached
    return live, early


class _Deltas:
    """The sources' deltas so far, at some rows. Those that pass through the same norm, or through none, are joined."""

    def __init__(self, run: Resampled, gates: Gates, marks: Bool[Tensor, "prompt pos"]) -> None:
        self.run, self.gates = run, gates
        self.prompts, self.positions = marks.nonzero().T
        self.bundles: dict[HeadNorm | None, tuple[list[int], Float[Tensor, "source flat"]]] = {}
        self.add([0], self.rows_of(run.input_delta)[None])

    def rows_of(self, tensor: Float[Tensor, "*batch prompt pos width"]) -> Float[Tensor, "*batch row width"]:
        return tensor[..., self.prompts, self.positions, :]

    def add(self, sources: list[int], deltas: Float[Tensor, "source row d_model"]) -> None:
        flat = deltas.flatten(1)
        if (norm := self.run.norms.get(sources[0])) in self.bundles:
            sources, flat = self.bundles[norm][0] + sources, torch.cat([self.bundles[norm][1], flat])
        self.bundles[norm] = sources, flat

    def read(self, stage: int, receivers: Int[np.ndarray, " receiver"]) -> Float[Tensor, "receiver row d_model"]:
        stream, gates = self.rows_of(self.run.context.streams[stage]), self.gates[receivers]
        inputs = stream.flatten()
        for norm, (sources, deltas) in self.bundles.items():
            if norm:
                change = (gates[:, sources] @ deltas).unflatten(1, stream.shape)
                inputs = inputs + replace(norm, replaced=self.rows_of(norm.replaced))(change).flatten(1)
            else:
                inputs = torch.addmm(inputs, gates[:, sources], deltas)
        return inputs.unflatten(1, stream.shape)


def run_sparse(recorded: Recorded, gates: Gates, quiet_below: float = 0) -> Float[Tensor, "1 prompt scored d_model"]:
    """What the logits read. The gradient is true at the gates that are not 0.

    An unscored position whose contrast is below `quiet_below` keeps its donor's activations: an approximation.
    """
    run, is_open, active = recorded.run, (gates != 0).cpu().numpy(), recorded.contrast >= quiet_below
    graph, model, context = run.graph, run.model, run.context
    live, early = live_sources(graph, is_open)
    is_scored = torch.zeros_like(active)
    is_scored[:, -run.n_scored :] = active[:, -run.n_scored :] = True
    everywhere, scored = _Deltas(run, gates, active), _Deltas(run, gates, is_scored)
    scored_rows = is_scored[active].nonzero()[:, 0]

    def mlp_deltas(sublayer: Sublayer, nodes: Int[np.ndarray, " 1"], table: _Deltas) -> Tensor:
        outputs = model.mlp(sublayer.layer, table.read(sublayer.stage, sublayer.receivers.start + nodes))
        return outputs - table.rows_of(context.outputs[sublayer.stage])

    def head_deltas(sublayer: Sublayer, heads: Int[np.ndarray, " head"], table: _Deltas) -> Tensor:
        stage, layer, ports = sublayer.stage, sublayer.layer, []
        for which, rows in enumerate((table, everywhere, everywhere)):
            port = recorded.ports[layer][which, heads]
            receivers = sublayer.receivers.start + 3 * heads + which
            if len(fed := np.flatnonzero((is_open[receivers] & live).any(axis=1))):
                own = model.project(
                    layer, model.place(which * graph.n_heads + heads[fed]), rows.read(stage, receivers[fed])
                )
                port[model.place(fed)[:, None], rows.prompts, rows.positions] = own
            ports.append(port)
        if table is scored:
            ports[0] = ports[0][:, :, -run.n_scored :]
        z = run.z_deltas(stage, layer, index := model.place(heads), *ports)
        return model.write_heads(layer, index, z.flatten(1, 2) if table is scored else table.rows_of(z))

    for sublayer in graph.sublayers:
        deltas_of = head_deltas if sublayer.is_attention else mlp_deltas
        for marks, table in ((early, everywhere), (live & ~early, scored)):
            if len(nodes := np.flatnonzero(marks[sublayer.sources])):
                table.add(
                    sources := (sublayer.sources.start + nodes).tolist(), deltas := deltas_of(sublayer, nodes, table)
                )
                if table is everywhere:
                    scored.add(sources, deltas[:, scored_rows])
    return scored.read(-1, np.array([-1])).unflatten(1, (-1, run.n_scored))
