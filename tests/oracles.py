"""Slow, obvious implementations that the engine is held to, and tiny random models to run them on."""

from functools import cache, lru_cache, partial

import torch
import torch.nn.functional as F

from recgap_core.models.config import Config
from recgap_core.models.model import Model

SLOW_ACTIVATIONS = {"gelu": F.gelu, "gelu_new": partial(F.gelu, approximate="tanh"), "relu": F.relu, "silu": F.silu}
SLOW_ACTIVATIONS["gelu_pytorch_tanh"] = SLOW_ACTIVATIONS["gelu_new"]
STYLES = ("rotary", "parallel", "gated", "capped", "windowed", "qk-normed", "output-normed")


def random_model(
    seed, n_layers=2, n_heads=2, activation="gelu_new", norm=True, causal=True, vocab=13, d_model=8, style=""
):
    """In float64, and processed as `Model` assumes. `style` may hold any of the `STYLES`."""
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape, centred=None):
        weight = 0.5 * torch.randn(*shape, generator=generator, dtype=torch.float64)
        return weight - weight.mean(centred, keepdim=True) if norm and centred else weight

    d_head, d_mlp = 3 + 2 * ("rotary" in style), 10
    gated, parallel = ("gated" in style, "parallel" in style) if activation else (False, False)
    extras = {"attention_cap": 1.5, "logit_cap": 2.0} if "capped" in style else {}
    extras["windows"] = (2, None, 3)[:n_layers] if "windowed" in style and causal else ()
    return Model(
        Config(n_layers, n_heads, d_model, 12, activation, 1e-5 if norm else None, causal, parallel, gated, **extras),
        W_E=normal(vocab, d_model, centred=-1),
        W_pos=normal(0 if "rotary" in style else 12, d_model, centred=-1),
        W_QKV=normal(n_layers, 3, n_heads, d_head, d_model),
        b_QKV=normal(n_layers, 3, n_heads, d_head),
        W_O=normal(n_layers, n_heads, d_head, d_model, centred=-1),
        b_O=normal(n_layers, d_model, centred=-1),
        W_in=normal(n_layers, d_mlp * (1 + gated), d_model),
        b_in=normal(n_layers, d_mlp * (1 + gated)),
        W_out=normal(n_layers, d_model, d_mlp, centred=-2),
        b_out=normal(n_layers, d_model, centred=-1),
        W_U=normal(vocab, d_model),
        b_U=normal(vocab),
        rotary=torch.tensor([1.0, 0.3] * ("rotary" in style), dtype=torch.float64),
        qk_gains=1 + normal(n_layers, 2, d_head) if "qk-normed" in style and norm else None,
        output_gains=1 + normal(n_layers, 2, d_model) if "output-normed" in style and norm else None,
    )


def random_style(rng, styles=STYLES[:3]):
    return " ".join(word for word in styles if rng.random() < 0.35)


def run_hooked(model, tokens, edit=lambda receiver, stream, live: stream, patch=lambda source, output: output):
    """A textbook transformer on one prompt: its logits, and every source's output.

    `edit` changes a receiver's input, given the outputs of the sources upstream. `patch` changes a source's output.
    Where a layer's heads are normed together, `edit` also gets their sum, with only them as its sources.
    """
    m, config, outputs, normed = model, model.config, {}, model.output_gains is not None

    def added(layer, sublayer, output):
        return rms_norm(m, output) * m.output_gains[layer, sublayer] if normed else output

    def read(receiver, stream, upstream):
        upstream = dict(upstream)
        for layer in range(config.n_layers if normed else 0):
            if heads := {name: upstream.pop(name) for name in list(upstream) if name.startswith(f"a{layer}.")}:
                total = sum(heads.values())
                stream = stream - added(layer, 0, total) + added(layer, 0, edit(receiver, total, heads))
        return rms_norm(m, edit(receiver, stream, upstream))

    def write(source, output):
        outputs[source] = patch(source, output)
        return outputs[source]

    stream = write("input", m.W_E[tokens] + (m.W_pos[: len(tokens)] if len(m.W_pos) else 0))
    for layer in range(config.n_layers):
        before, upstream, total = stream, dict(outputs), 0
        for head in range(config.n_heads):
            name = f"a{layer}.h{head}"
            q, k, v = (
                read(f"{name}<{port}>", before, upstream) @ m.W_QKV[layer, i, head].T + m.b_QKV[layer, i, head]
                for i, port in enumerate("qkv")
            )
            total = total + write(name, pattern(m, layer, q, k) @ v @ m.W_O[layer, head])
        stream = stream + added(layer, 0, total) + m.b_O[layer]
        if config.activation:
            x = read(f"m{layer}", *((before, upstream) if config.parallel else (stream, dict(outputs))))
            hidden = x @ m.W_in[layer].T + m.b_in[layer]
            if config.gated:
                gate, hidden = hidden.chunk(2, dim=-1)
                hidden = SLOW_ACTIVATIONS[config.activation](gate) * hidden
            else:
                hidden = SLOW_ACTIVATIONS[config.activation](hidden)
            stream = stream + write(f"m{layer}", added(layer, 1, hidden @ m.W_out[layer].T + m.b_out[layer]))
    return capped(read("logits", stream, dict(outputs)) @ m.W_U.T + m.b_U, config.logit_cap), outputs


def pattern(model, layer, q, k):
    config, distance = model.config, torch.arange(len(q))[:, None] - torch.arange(len(q))
    if model.qk_gains is not None:
        q, k = (rms_norm(model, x) * gain for x, gain in zip((q, k), model.qk_gains[layer], strict=True))
    scores = capped(rotated(q, model.rotary) @ rotated(k, model.rotary).T / q.shape[1] ** 0.5, config.attention_cap)
    if config.causal:
        window = config.windows and config.windows[layer] or len(q)
        scores = scores.masked_fill((distance < 0) | (distance >= window), -torch.inf)
    return scores.softmax(dim=1)


def rms_norm(model, x):
    eps = model.config.norm_eps
    return x if eps is None else x / (x.square().mean(dim=-1, keepdim=True) + eps).sqrt()


def capped(x, cap):
    return cap * torch.tanh(x / cap) if cap else x


def rotated(x, frequencies):
    """Dimensions i and i + n as a complex number, turned by position times the i-th of n frequencies."""
    if not (n := len(frequencies)):
        return x
    turned = torch.complex(x[:, :n], x[:, n : 2 * n]) * (1j * torch.arange(len(x))[:, None] * frequencies).exp()
    return torch.cat([turned.real, turned.imag, x[:, 2 * n :]], dim=1)


def slow_logits(model, circuit, tokens, intervention, donor=None, bank=(), restorer=None):
    """One circuit on one prompt: at each receiver, take every excluded source out and put its replacement in."""
    tokens = torch.as_tensor(tokens)
    restored = {circuit.graph.receivers[index] for index in circuit.restored}
    intact = plain_outputs(model, tokens if restorer is None else restorer)
    kept, spared = (holds(each, len(tokens)) for each in (circuit, circuit.spared))
    if intervention == "resample":
        replacement = plain_outputs(model, donor)
    elif intervention == "mean":
        runs = [plain_outputs(model, prompt) for prompt in bank]
        replacement = {
            name: torch.stack(
                [
                    torch.stack([run[name][at] for run in runs if at < len(run[name])]).mean(0)
                    for at in torch.arange(len(tokens)).clamp(max=max(map(len, bank)) - 1)
                ]
            )
            for name in intact
        }
    else:
        replacement = {name: torch.zeros_like(output) for name, output in intact.items()}

    def ablate(receiver, stream, live):
        for source, output in live.items():
            edge, other = f"{source}->{receiver}", replacement[source]
            if receiver in restored:
                other = torch.where(spared(edge), other, intact[source])
            stream = torch.where(kept(edge), stream, stream - output + other)
        return stream

    return run_hooked(model, tokens, ablate)[0]


def plain_outputs(model, tokens):
    """Each circuit of a pool needs the same ones."""
    return _plain_outputs(model, tuple(torch.as_tensor(tokens).tolist()))


@lru_cache(maxsize=32)
def _plain_outputs(model, tokens):
    return run_hooked(model, torch.tensor(tokens))[1]


def holds(circuit, length):
    """From an edge to the positions at which the circuit's own names keep it."""
    listed, excepted = (set(circuit.edges), set(circuit.exceptions)) if circuit else ((), ())

    column = cache(lambda flags: torch.tensor(flags)[:, None])

    def where(edge):
        names = [f"{edge}@{at}" for at in range(length)]
        return column(tuple((edge in listed or name in listed) and name not in excepted for name in names))

    return where


def by_branch(run, branches, *sequences):
    """What `run` gives on the prompt, and then on each branch when it alone follows the prompt."""
    lengths = [len(sequences[0]) - sum(branches), *branches]
    prompts, *tails = zip(*(sequence.split(lengths) for sequence in sequences), strict=True)
    alone = [run(*map(torch.cat, zip(prompts, tail, strict=True)))[lengths[0] :] for tail in tails]
    return torch.cat([run(*prompts), *alone])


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
