"""Slow, obvious implementations that the engine is held to, and tiny random models to run them on."""

import torch
import torch.nn.functional as F
from torch import nn

from recgap_core.models.model import Config, Model


def random_model(seed, n_layers=2, n_heads=2, activation="gelu_new", norm=True, causal=True, vocab=13, d_model=8):
    """In float64, and processed as `Model` assumes."""
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape, centred=None):
        weight = 0.5 * torch.randn(*shape, generator=generator, dtype=torch.float64)
        return weight - weight.mean(centred, keepdim=True) if norm and centred else weight

    d_head, d_mlp = 3, 10
    return Model(
        Config(n_layers, n_heads, d_model, 12, activation, 1e-5 if norm else None, causal),
        W_E=normal(vocab, d_model, centred=-1),
        W_pos=normal(12, d_model, centred=-1),
        W_QKV=normal(n_layers, 3, n_heads, d_head, d_model),
        b_QKV=normal(n_layers, 3, n_heads, d_head),
        W_O=normal(n_layers, n_heads, d_head, d_model, centred=-1),
        b_O=normal(n_layers, d_model, centred=-1),
        W_in=normal(n_layers, d_mlp, d_model),
        b_in=normal(n_layers, d_mlp),
        W_out=normal(n_layers, d_model, d_mlp, centred=-2),
        b_out=normal(n_layers, d_model, centred=-1),
        W_U=normal(vocab, d_model),
        b_U=normal(vocab),
    )


class Hooked(nn.Module):
    """A textbook transformer on one prompt, with a hook point at every source and receiver."""

    def __init__(self, model):
        super().__init__()
        self.model, self.sources, self.receivers = model, {}, {}

    def point(self, table, name):
        return table.setdefault(name, nn.Identity())

    def read(self, receiver, stream):
        stream, eps = self.point(self.receivers, receiver)(stream), self.model.config.norm_eps
        return stream if eps is None else F.layer_norm(stream, stream.shape[-1:], eps=eps)

    def forward(self, tokens):
        m, config = self.model, self.model.config
        stream = self.point(self.sources, "input")(m.W_E[tokens] + m.W_pos[: len(tokens)])
        for layer in range(config.n_layers):
            written = m.b_O[layer]
            for head in range(config.n_heads):
                name = f"a{layer}.h{head}"
                q, k, v = (
                    self.read(f"{name}<{port}>", stream) @ m.W_QKV[layer, i, head].T + m.b_QKV[layer, i, head]
                    for i, port in enumerate("qkv")
                )
                z = F.scaled_dot_product_attention(q, k, v, is_causal=config.causal)
                written = written + self.point(self.sources, name)(z @ m.W_O[layer, head])
            stream = stream + written
            if config.activation:
                hidden = self.read(f"m{layer}", stream) @ m.W_in[layer].T + m.b_in[layer]
                hidden = F.gelu(hidden, approximate="tanh" if config.activation == "gelu_new" else "none")
                stream = stream + self.point(self.sources, f"m{layer}")(hidden @ m.W_out[layer].T + m.b_out[layer])
        return self.read("logits", stream) @ m.W_U.T + m.b_U


def run_hooked(model, tokens, edit=lambda receiver, stream, live: stream):
    """The logits and every source's output, with `edit` applied to every receiver's input."""
    hooked, live, layers = Hooked(model), {}, {}
    hooked(tokens)  # creates the hook points
    for name, point in hooked.sources.items():
        point.register_forward_hook(lambda _, __, output, name=name: live.update({name: output}))
    for name, point in hooked.receivers.items():
        layers[name] = name.partition(".")[0] + "."
        point.register_forward_hook(
            # Heads of one layer do not read each other.
            lambda _, __, stream, name=name: edit(
                name, stream, {s: o for s, o in live.items() if not s.startswith(layers[name])}
            )
        )
    return hooked(tokens), live


def slow_logits(model, circuit, tokens, intervention, donor=None, bank=()):
    """One circuit on one prompt: at each receiver, take every excluded source out and put its replacement in."""
    tokens, edges = torch.as_tensor(tokens), set(circuit.edges)
    restored = {circuit.graph.receivers[index] for index in circuit.restored}
    intact = run_hooked(model, tokens)[1]
    if intervention == "resample":
        replacement = run_hooked(model, torch.as_tensor(donor))[1]
    elif intervention == "mean":
        runs = [run_hooked(model, torch.as_tensor(prompt))[1] for prompt in bank]
        replacement = {
            name: torch.stack(
                [
                    torch.stack([run[name][at] for run in runs if at < len(run[name])]).mean(0)
                    for at in range(len(tokens))
                ]
            )
            for name in intact
        }
    else:
        replacement = {name: torch.zeros_like(output) for name, output in intact.items()}

    def ablate(receiver, stream, live):
        for source, output in live.items():
            if f"{source}->{receiver}" not in edges:
                stream = stream - output + (intact if receiver in restored else replacement)[source]
        return stream

    return run_hooked(model, tokens, ablate)[0]


def lens_config(model):
    """For TransformerLens, with the norms already folded."""
    config = model.config
    return {
        "n_layers": config.n_layers,
        "n_heads": config.n_heads,
        "d_model": config.d_model,
        "d_head": model.W_O.shape[2],
        "n_ctx": config.n_ctx,
        "dtype": model.W_E.dtype,
        "d_vocab": len(model.W_E),
        "d_vocab_out": len(model.W_U),
        "act_fn": config.activation or "gelu",
        "attn_only": config.activation is None,
        "normalization_type": None if config.norm_eps is None else "LNPre",
        "attention_dir": "causal" if config.causal else "bidirectional",
    }


def lens_state(model):
    """The weights under the names and in the shapes of a HookedTransformer."""
    state = {
        "embed.W_E": model.W_E,
        "pos_embed.W_pos": model.W_pos,
        "unembed.W_U": model.W_U.T,
        "unembed.b_U": model.b_U,
    }
    for layer in range(model.config.n_layers):
        block = {"attn.W_O": model.W_O[layer], "attn.b_O": model.b_O[layer]}
        for index, port in enumerate("QKV"):
            block |= {f"attn.W_{port}": model.W_QKV[layer, index].mT, f"attn.b_{port}": model.b_QKV[layer, index]}
        if model.config.activation:
            block |= {"mlp.W_in": model.W_in[layer].T, "mlp.b_in": model.b_in[layer]}
            block |= {"mlp.W_out": model.W_out[layer].T, "mlp.b_out": model.b_out[layer]}
        state |= {f"blocks.{layer}.{name}": weight for name, weight in block.items()}
    return {name: weight.clone() for name, weight in state.items()}
