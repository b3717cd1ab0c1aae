"""auto-circuit's side of the benchmark. It runs in an environment of its own, and imports nothing of recgap.

Usage: python peer.py REQUEST.pt REPLY.pt
"""

import re
import sys
import time

import torch
from auto_circuit.experiment_utils import load_tl_model
from auto_circuit.utils.ablation_activations import src_ablations
from auto_circuit.utils.graph_utils import patch_mode, patchable_model
from transformer_lens import HookedTransformer, HookedTransformerConfig
from transformer_lens.past_key_value_caching import HookedTransformerKeyValueCache


def load(request):
    if request["config"] is None:
        model = load_tl_model(request["name"], torch.device("cpu"))
        model.cfg.dtype = request["dtype"]
        return model.to(request["dtype"], print_details=False)
    flags = {"use_attn_result": True, "use_split_qkv_input": True, "use_hook_mlp_in": True, "device": "cpu"}
    model = HookedTransformer(HookedTransformerConfig(**request["config"], **flags))
    assert not model.load_state_dict(request["state"], strict=False).unexpected_keys
    return model.eval().requires_grad_(False)


def our_name(edge):
    name = edge.name.replace("Resid Start", "input").replace("Resid End", "logits").replace("MLP ", "m")
    return re.sub(r"\.([qkv])$", r"<\1>", re.sub(r"a(\d+)\.(\d+)", r"a\1.h\2", name.lower()))


def replacements(model, request, intervention, batch_size, start):
    """Every source's replacement, batch by batch. Made before the clock starts."""
    if intervention == "resample":
        return [src_ablations(model, donors[:, start:]) for donors in request["donors"].split(batch_size)]
    if intervention == "mean":
        sums = (src_ablations(model, part).sum(1, keepdim=True) for part in request["bank"].split(batch_size))
        one = (sum(sums) / len(request["bank"])).repeat(1, batch_size, 1, 1)
    else:
        one = torch.zeros_like(src_ablations(model, request["tokens"][:batch_size]))
    return [one] * (len(request["tokens"]) // batch_size)


def main(request_path, reply_path):
    request = torch.load(request_path)
    plain = load(request)
    tokens, batch_size, n_scored = request["tokens"], request["batch_size"], request["n_scored"]
    cache = HookedTransformerKeyValueCache.init_cache(plain.cfg, "cpu", batch_size)
    if prefix := request["prefix"]:
        plain(tokens[:batch_size, :prefix], past_kv_cache=cache)
        cache.freeze()
    model = patchable_model(plain, factorized=True, separate_qkv=True)
    edges = {our_name(edge): edge for edge in model.edges}
    reply = []
    for trial in request["trials"]:
        # What auto-circuit's `tail_divergence` option sets up: the common prefix as cached keys and values.
        start = prefix if trial["prefix_cached"] else 0
        model.kv_caches = {batch_size: cache} if start else None
        patches = replacements(model, request, trial["intervention"], batch_size, start)
        scratch = torch.zeros_like(patches[0])
        seconds, outputs = [], []
        for kept in trial["circuits"]:
            excluded = {edges[name] for name in edges.keys() - set(kept)}
            started, parts = time.perf_counter(), []
            for batch, patch in zip(tokens[:, start:].split(batch_size), patches, strict=True):
                # The masks outlast the context, so only the first batch sets them.
                with patch_mode(model, patch, None if parts else excluded, scratch), torch.no_grad():
                    parts.append(model(batch)[:, -n_scored:].log_softmax(-1))
            seconds.append(time.perf_counter() - started)
            outputs.append(torch.cat(parts))
        reply.append({"seconds": seconds, "log_probs": torch.stack(outputs)})
    torch.save(reply, reply_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
