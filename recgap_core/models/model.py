"""A transformer as plain tensors, with the arithmetic of its blocks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from recgap_core.models.config import Config
from recgap_core.models.kernels import ACTIVATIONS, after, attend, rotate

VOCAB_TILE = 3072
type Past = Float[Tensor, "2 #head #prompt past d_head"]  # keys and values


@dataclass(frozen=True, eq=False)
class Affine:
    weight: Float[Tensor, "out in"]
    bias: Float[Tensor, " out"]

    def __call__(self, x: Float[Tensor, "row in"]) -> Float[Tensor, "row out"]:
        return F.linear(x, self.weight, self.bias)


@dataclass(frozen=True, eq=False)
class Model:
    """Assumes TransformerLens's default processing, which folds the norms' weights and centres what is written to
    the residual stream. A layer norm is then only a division by the root mean square. Under grouped-query
    attention, each head has its own copy of its group's keys and values."""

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

    @classmethod
    def from_lens(cls, config: Config, state: Mapping[str, Tensor]) -> Model:
        """From processed weights under TransformerLens's names."""

        def layers(name: str) -> list[Tensor]:
            return [state[f"blocks.{layer}.{name}"] for layer in range(config.n_layers)]

        def ports(name: str) -> list[Tensor]:
            return [torch.stack(qkv) for qkv in zip(*(layers(f"attn.{name}_{port}") for port in "QKV"), strict=True)]

        def mlp(name: str) -> Tensor:
            return (
                torch.stack([weight.t() for weight in layers(f"mlp.{name}")]) if config.activation else torch.empty(0)
            )

        def mlp_in(name: str) -> Tensor:
            return torch.cat([mlp(f"{name}_gate"), mlp(f"{name}_in")], dim=1) if config.gated else mlp(f"{name}_in")

        with torch.no_grad():
            return cls(
                config,
                W_E=state["embed.W_E"].detach(),
                W_pos=state.get("pos_embed.W_pos", torch.empty(0)).detach(),
                W_QKV=torch.stack([weight.mT for weight in ports("W")]),
                b_QKV=torch.stack(ports("b")),
                W_O=torch.stack(layers("attn.W_O")),
                b_O=torch.stack(layers("attn.b_O")),
                W_in=mlp_in("W"),
                b_in=mlp_in("b"),
                W_out=mlp("W_out"),
                b_out=mlp("b_out"),
                W_U=state["unembed.W_U"].detach().T.contiguous(),
                b_U=state["unembed.b_U"].detach(),
            )

    def weights(self) -> dict[str, Tensor]:
        return {each.name: getattr(self, each.name) for each in fields(self)[1:]}

    def to(self, target: torch.device | torch.dtype | str) -> Model:
        if target is torch.float64 and self.device.type == "mps":  # which has no float64
            return self.to("cpu").to(target)
        return Model(self.config, **{name: weight.to(target) for name, weight in self.weights().items()})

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
            z = visit(stream, ports, self.attend(query, key, value, past[layer] if past else None))
            before, stream = stream, stream + self.sum_heads(layer, z) + self.b_O[layer]
            read = before if self.config.parallel else stream
            positions = slice(-n_scored if layer == self.config.n_layers - 1 else 0, None)  # only the logits follow
            stream = stream[:, positions]
            if self.config.activation:
                port = read[:]
                stream = stream + visit(read, port, self.mlp(layer, port[:, positions])[None])[0]
        return stream

    def embed(self, tokens: Int[Tensor, "prompt pos"]) -> Float[Tensor, "prompt pos d_model"]:
        embedded = F.embedding(tokens, self.W_E)
        return embedded + self.W_pos[: tokens.shape[1]] if len(self.W_pos) else embedded

    def normalize(self, stream: Float[Tensor, "*batch d_model"]) -> Float[Tensor, "*batch d_model"]:
        return stream if self.config.norm_eps is None else stream * self.norm_scale(stream)

    def project_port(
        self, layer: int, port: int, head: int, stream: Float[Tensor, "*batch d_model"]
    ) -> Float[Tensor, "*batch d_head"]:
        """One head's queries, keys or values (port 0, 1 or 2)."""
        return self._project(stream, self.W_QKV[layer, port, head], self.b_QKV[layer, port, head])

    def project_each(
        self, layer: int, streams: Float[Tensor, "head 3 prompt pos d_model"]
    ) -> Float[Tensor, "3 head prompt pos d_head"]:
        """A layer's queries, keys and values, when each port reads a stream of its own."""
        flat = self._project(
            streams.flatten(2, 3), self.W_by_head[layer], self.b_QKV[layer].transpose(0, 1)[:, :, None]
        )
        return flat.unflatten(2, streams.shape[2:4]).transpose(0, 1)

    def project_all(
        self, layer: int, stream: Float[Tensor, "prompt pos d_model"]
    ) -> Float[Tensor, "3 head prompt pos d_head"]:
        """A layer's queries, keys and values, when all its ports read the same stream."""
        flat = F.linear(self.normalize(stream), self.W_QKV[layer].flatten(0, 2), self.b_QKV[layer].flatten())
        return flat.unflatten(-1, self.b_QKV.shape[1:]).permute(2, 3, 0, 1, 4)

    def attend(
        self,
        query: Float[Tensor, "*batch query d_head"],
        key: Float[Tensor, "*batch key d_head"],
        value: Float[Tensor, "*batch key d_head"],
        past: Past | None = None,
    ) -> Float[Tensor, "*batch query d_head"]:
        """The keys, after those of `past`, start at the first position. The queries are the last ones."""
        if past is not None:
            key, value = after(past[0], key), after(past[1], value)
        if len(self.rotary):
            angles = torch.arange(key.shape[-2], device=key.device)[:, None] * self.rotary
            query, key = rotate(query, angles[-query.shape[-2] :]), rotate(key, angles)
        return attend(query, key, value, self.config.causal)

    def sum_heads(self, layer: int, z: Float[Tensor, "head prompt pos d_head"]) -> Float[Tensor, "prompt pos d_model"]:
        return z.permute(1, 2, 0, 3).flatten(2) @ self.W_O[layer].flatten(0, 1)

    def mlp(self, layer: int, stream: Float[Tensor, "*batch d_model"]) -> Float[Tensor, "*batch d_model"]:
        expand, contract = self._mlp_maps[layer]
        activate, hidden = ACTIVATIONS[str(self.config.activation)], expand(self.normalize(stream).flatten(0, -2))
        if self.config.gated:
            gate, hidden = hidden.chunk(2, dim=1)
            return contract(activate(gate.contiguous()) * hidden).view(stream.shape)
        return contract(activate(hidden)).view(stream.shape)

    def logits(self, stream: Float[Tensor, "*batch d_model"]) -> Float[Tensor, "*batch vocab_out"]:
        return F.linear(self.normalize(stream), self.W_U, self.b_U)

    @cached_property
    def vocabulary_tiles(self) -> list[Affine]:
        """The unembedding of a normalized stream, in pieces whose logits fit in the cache."""
        return list(map(Affine, self.W_U.split(VOCAB_TILE), self.b_U.split(VOCAB_TILE), strict=True))

    @cached_property
    def W_by_head(self) -> Float[Tensor, "layer head 3 d_head d_model"]:
        """In the order of the graph's receivers, so that a batched product copies neither side."""
        return self.W_QKV.transpose(1, 2).contiguous()

    @cached_property
    def _mlp_maps(self) -> list[tuple[Affine, Affine]]:
        return list(
            zip(
                map(Affine, self.W_in, self.b_in, strict=True),
                map(Affine, self.W_out, self.b_out, strict=True),
                strict=True,
            )
        )

    def _project(
        self, stream: Float[Tensor, "*batch d_model"], weight: Float[Tensor, "... d_head d_model"], bias: Tensor
    ) -> Float[Tensor, "*batch d_head"]:
        if self.config.norm_eps is None:
            return (stream @ weight.mT).add_(bias)
        # Scaling after the product touches d_head numbers a row, not d_model.
        return torch.addcmul(bias, stream @ weight.mT, self.norm_scale(stream))

    def norm_scale(self, stream: Float[Tensor, "*batch d_model"]) -> Float[Tensor, "*batch 1"]:
        norm = torch.linalg.vector_norm(stream, dim=-1, keepdim=True)
        return (norm.square() / self.config.d_model + (self.config.norm_eps or 0)).rsqrt()
