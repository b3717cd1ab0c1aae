"""A transformer as plain tensors, with the arithmetic of its blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from recgap_core.models.branches import Branches
from recgap_core.models.config import Config
from recgap_core.models.kernels import ACTIVATIONS, after, attend, rotate, soft_cap
from recgap_core.models.products import Affine, Kernel, by_head

VOCAB_TILE = 3072  # on a CPU
BLOCK_MATRICES = ("W_QKV", "W_O", "W_in", "W_out")
SHARED_WITH_VIEWS = ("vocabulary_tiles", "_ports", "_attention_maps", "_mlp_maps")
type Index = int | slice | Int[Tensor, " chosen"]
type Past = Float[Tensor, "2 #head #prompt past d_head"]  # keys and values


@dataclass(frozen=True, eq=False)
class Model:
    """Assumes TransformerLens's default processing, which folds the norms' weights and centres what is written to
    the residual stream. A layer norm is then only a division by the root mean square. Under grouped-query
    attention, each head has its own copy of its group's keys and values.

    Views of the weights are cached with gradients on. Made under `no_grad`, they would cut a trainer off from them.
    """

    config: Config
    W_E: Float[Tensor, "vocab d_model"]
    W_pos: Float[Tensor, "n_ctx d_model"]  # no rows if positions are rotary
    W_QKV: Float[Tensor, "layer 3 head d_head d_model"]
    b_QKV: Float[Tensor, "layer 3 head d_head"]
    W_O: Float[Tensor, "layer head d_head d_model"]
    b_O: Float[Tensor, "layer d_model"]
    W_in: Float[Tensor, "layer d_mlp d_model"]
    b_in: Float[Tensor, "layer d_mlp"]
    W_out: Float[Tensor, "layer d_model d_mlp"]
    b_out: Float[Tensor, "layer d_model"]
    W_U: Float[Tensor, "vocab_out d_model"]
    b_U: Float[Tensor, " vocab_out"]
    rotary: Float[Tensor, " frequency"] = field(default_factory=lambda: torch.empty(0))
    qk_gains: Float[Tensor, "layer 2 d_head"] | None = None  # of norms on each head's queries and keys
    output_gains: Float[Tensor, "layer 2 d_model"] | None = None  # of norms on the heads' sum and the MLP's output
    branches: Branches | None = None

    def weights(self) -> dict[str, Tensor]:
        return {each.name: value for each in fields(self) if isinstance(value := getattr(self, each.name), Tensor)}

    def branched(self, prompt_length: int, lengths: Sequence[int]) -> Model:
        """A view that reads each sequence as a prompt, followed by branches of these lengths."""
        branches = Branches(prompt_length, tuple(lengths)) if any(lengths) else None
        if branches == self.branches:
            return self
        view = replace(self, branches=branches)
        vars(view).update({name: getattr(self, name) for name in SHARED_WITH_VIEWS})
        return view

    def positions(self, length: int) -> Int[np.ndarray, " pos"]:
        """Those of a sequence's first tokens."""
        return self.branches.positions()[:length] if self.branches else np.arange(length)

    def to(self, target: torch.device | torch.dtype | str) -> Model:
        """In bfloat16, only the blocks' matrices are narrowed. Streams and scores stay in float32."""
        if target is torch.float64 and self.device.type == "mps":  # which has no float64
            return self.to("cpu").to(target)
        names = BLOCK_MATRICES if target is torch.bfloat16 else self.weights()
        return replace(self, **{name: getattr(self, name).to(target) for name in names})

    @property
    def device(self) -> torch.device:
        return self.W_E.device

    def place(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.device)

    def forward(
        self,
        inputs: Int[Tensor, "prompt pos"] | Float[Tensor, "prompt pos d_model"],
        visit: Callable[[Tensor, Tensor, Tensor], Tensor] = lambda stream, ports, outputs: outputs,
        past: Sequence[Past] = (),
        n_scored: int = 0,
    ) -> Float[Tensor, "prompt pos d_model"]:
        """The plain pass, from tokens or their embeddings to the last stream, or its last `n_scored` positions.

        `visit` gets each sublayer's stream, ports and outputs, and returns the outputs to use. Heads' outputs are z,
        and an MLP's port is its own view of the stream. `past` is each layer's keys and values at earlier positions.
        """
        stream = self.embed(inputs) if inputs.ndim == 2 else inputs
        for layer in range(self.config.n_layers):
            ports = self.project_all(layer, stream)
            query, key, value = ports
            z = visit(stream, ports, self.attend(query, key, value, past[layer] if past else None, layer))
            before, stream = stream, stream + self.norm_output(layer, 0, self.sum_heads(layer, z)) + self.b_O[layer]
            read = before if self.config.parallel else stream
            positions = slice(-n_scored if layer == self.config.n_layers - 1 else 0, None)  # only the logits follow
            stream = stream[:, positions]
            if self.config.activation:
                port = read[:]
                stream = stream + visit(read, port, self.mlp(layer, port[:, positions])[None])[0]
        return stream

    def embed(self, tokens: Int[Tensor, "prompt pos"]) -> Float[Tensor, "prompt pos d_model"]:
        embedded = F.embedding(tokens, self.W_E)
        positions = self._positions(tokens.shape[1]) if self.branches else slice(tokens.shape[1])
        return embedded + self.W_pos[positions] if len(self.W_pos) else embedded

    def normalize(self, stream: Float[Tensor, "*batch d_model"]) -> Float[Tensor, "*batch d_model"]:
        return stream if self.config.norm_eps is None else stream * self.norm_scale(stream)

    def norm_output(
        self, layer: int, sublayer: int, output: Float[Tensor, "*batch d_model"]
    ) -> Float[Tensor, "*batch d_model"]:
        """What the stream gets of the heads' sum (sublayer 0) or of the MLP's output (1)."""
        return output if self.output_gains is None else self.normalize(output) * self.output_gains[layer, sublayer]

    def project(
        self, layer: int, ports: Index, streams: Float[Tensor, "*port row d_model"]
    ) -> Float[Tensor, "*port row d_head"]:
        """Each port from a stream of its own. Ports count through all queries, then keys, then values."""
        weights, biases = self._ports[layer]
        products = by_head(streams, weights[ports].mT)
        if self.config.norm_eps is None:
            return products.add_(biases[ports])
        # Scaling after the product touches d_head numbers a row, not d_model.
        return torch.addcmul(biases[ports], products, self.norm_scale(streams))

    def project_port(
        self, layer: int, port: int, head: int, stream: Float[Tensor, "*batch d_model"]
    ) -> Float[Tensor, "*batch d_head"]:
        """One head's queries, keys or values (port 0, 1 or 2)."""
        return self.project(layer, port * self.config.n_heads + head, stream)

    def project_all(
        self, layer: int, stream: Float[Tensor, "prompt pos d_model"]
    ) -> Float[Tensor, "3 head prompt pos d_head"]:
        """A layer's queries, keys and values, when all its ports read the same stream."""
        flat = self._attention_maps[layer][0](self.normalize(stream))
        return flat.unflatten(-1, self.b_QKV.shape[1:]).permute(2, 3, 0, 1, 4)

    def write_heads(
        self, layer: int, heads: Index, z: Float[Tensor, "*head row d_head"], out: Tensor | None = None
    ) -> Float[Tensor, "*head row d_model"]:
        """What each head adds to the stream."""
        return by_head(z, self.W_O[layer][heads], out)

    def attend(
        self,
        query: Float[Tensor, "*batch query d_head"],
        key: Float[Tensor, "*batch key d_head"],
        value: Float[Tensor, "*batch key d_head"],
        past: Past | None = None,
        layer: int = 0,
    ) -> Float[Tensor, "*batch query d_head"]:
        """The keys, after those of `past`, start at the first position. The queries are the last ones."""
        if past is not None:
            key, value = after(past[0], key), after(past[1], value)
        config, n_queries, n_keys = self.config, query.shape[-2], key.shape[-2]
        if self.qk_gains is not None:
            ports = zip((query, key), self.qk_gains[layer], strict=True)
            query, key = (F.rms_norm(port, gain.shape, gain, config.norm_eps) for port, gain in ports)
        if len(self.rotary):
            angles = self._positions(n_keys)[:, None] * self.rotary
            query, key = rotate(query, angles[-n_queries:]), rotate(key, angles)
        return attend(query, key, value, config.causal, self._seen(layer, n_queries, n_keys), config.attention_cap)

    def sum_heads(self, layer: int, z: Float[Tensor, "head prompt pos d_head"]) -> Float[Tensor, "prompt pos d_model"]:
        return self._attention_maps[layer][1](z.permute(1, 2, 0, 3).flatten(2))

    def mlp(self, layer: int, stream: Float[Tensor, "*batch d_model"]) -> Float[Tensor, "*batch d_model"]:
        expand, contract = self._mlp_maps[layer]
        activate, hidden = ACTIVATIONS[str(self.config.activation)], expand(self.normalize(stream).flatten(0, -2))
        if self.config.gated:
            gate, hidden = hidden.chunk(2, dim=1)
            hidden = activate(gate.contiguous()) * hidden
        else:
            hidden = activate(hidden)
        return self.norm_output(layer, 1, contract(hidden).view(stream.shape))

    def logits(self, stream: Float[Tensor, "*batch d_model"]) -> Float[Tensor, "*batch vocab_out"]:
        return self.unembed(self.normalize(stream))

    def unembed(self, rows: Float[Tensor, "*batch d_model"]) -> Float[Tensor, "*batch vocab_out"]:
        return torch.cat([tile(rows) for tile in self.vocabulary_tiles], dim=-1)

    def soft_cap(self, logits: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
        return soft_cap(logits, self.config.logit_cap)

    @cached_property
    @torch.enable_grad()
    def vocabulary_tiles(self) -> list[Kernel]:
        """The unembedding of a normalized stream, in pieces whose logits fit in the cache."""
        size = VOCAB_TILE if self.W_U.is_cpu else len(self.W_U)
        tiles = map(Affine, self.W_U.split(size), self.b_U.split(size), strict=True)
        return [partial(_capped, tile, self.config.logit_cap) for tile in tiles]

    def _positions(self, length: int) -> Int[Tensor, " pos"]:
        return self._branching[0][:length] if self.branches else torch.arange(length, device=self.device)

    def _seen(self, layer: int, n_queries: int, n_keys: int) -> Bool[Tensor, "query key"] | None:
        """Which keys each query sees, unless that is the causal rule alone."""
        seen = self._branching[1][n_keys - n_queries : n_keys, :n_keys] if self.branches else None
        if not self.config.windows or (window := self.config.windows[layer] or n_keys) >= n_keys:
            return seen
        distances = (positions := self._positions(n_keys))[-n_queries:, None] - positions
        return (distances >= 0 if seen is None else seen) & (distances < window)

    @cached_property
    def _branching(self) -> tuple[Int[Tensor, " pos"], Bool[Tensor, "query key"]]:
        assert self.branches
        return self.place(self.branches.positions()), self.place(self.branches.seen())

    @cached_property
    @torch.enable_grad()
    def _ports(self) -> list[tuple[Float[Tensor, "port d_head d_model"], Float[Tensor, "port 1 d_head"]]]:
        return list(zip(self.W_QKV.flatten(1, 2), self.b_QKV.flatten(1, 2)[:, :, None], strict=True))

    @cached_property
    @torch.enable_grad()
    def _attention_maps(self) -> list[tuple[Affine, Affine]]:
        layers = zip(self.W_QKV, self.b_QKV, self.W_O, strict=True)
        return [(Affine(qkv.flatten(0, 2), bias.flatten()), Affine(out.flatten(0, 1).T)) for qkv, bias, out in layers]

    @cached_property
    @torch.enable_grad()
    def _mlp_maps(self) -> list[tuple[Affine, Affine]]:
        layers = zip(self.W_in, self.b_in, self.W_out, self.b_out, strict=True)
        return [(Affine(W_in, b_in), Affine(W_out, b_out)) for W_in, b_in, W_out, b_out in layers]

    def norm_scale(self, stream: Float[Tensor, "*batch d_model"]) -> Float[Tensor, "*batch 1"]:
        norm = torch.linalg.vector_norm(stream, dim=-1, keepdim=True)
        return (norm.square() / self.config.d_model + (self.config.norm_eps or 0)).rsqrt()


def _capped(tile: Affine, cap: float | None, rows: Tensor) -> Tensor:
    return soft_cap(tile(rows), cap)
