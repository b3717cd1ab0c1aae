"""auto-circuit's side of the discovery benchmark, in its own environment: the work inside its three algorithms' loops.

Usage: python peer_discovery.py REQUEST.pt REPLY.pt
"""

import statistics
import sys
import time

import torch
from auto_circuit.utils.ablation_activations import src_ablations
from auto_circuit.utils.graph_utils import mask_fn_mode, patch_mode, patchable_model, set_all_masks, train_mask_mode
from auto_circuit.utils.tensor_ops import multibatch_kl_div
from peer import load, our_name


def kl_from_intact(model, tokens):
    with torch.no_grad():
        intact = model(tokens)[:, -1].log_softmax(-1)
    return lambda logits: multibatch_kl_div(logits[:, -1].log_softmax(-1), intact)


def mask_gradient(model, edges, gates, tokens, patch, loss):
    """auto-circuit's mask is one less our gate."""
    for edge, gate in zip(edges, gates.tolist(), strict=True):
        edge.patch_mask(model).data[edge.patch_idx] = 1 - gate
    with train_mask_mode(model), patch_mode(model, patch):
        loss(model(tokens)).backward()
        return torch.stack([edge.patch_mask(model).grad[edge.patch_idx] for edge in edges])


def edge_sp_seconds(model, tokens, patch, loss, steps):
    set_all_masks(model, -1.6)
    seconds = []
    with train_mask_mode(model) as masks, mask_fn_mode(model, "hard_concrete"):
        optimizer = torch.optim.Adam(masks.values(), lr=0.1)
        for _ in range(steps):
            started = time.perf_counter()
            with patch_mode(model, patch.clone()):
                value = loss(model(tokens))
                model.zero_grad()
                value.backward()
            optimizer.step()
            seconds.append(time.perf_counter() - started)
    return statistics.median(seconds[1:])


@torch.no_grad()
def acdc_decisions(model, by_name, trials, tokens, donors):
    """As in its ACDC, a decision reruns the model from the edge's layer on."""
    loss, patch, clean = kl_from_intact(model, tokens), src_ablations(model, donors), src_ablations(model, tokens)
    cache = model.run_with_cache(tokens, names_filter=lambda name: name.endswith("resid_pre"))[1]
    for trial in trials:
        set_all_masks(model, 1.0)
        for edge in map(by_name.get, set(trial["kept"]) - {trial["edge"]}):
            edge.patch_mask(model).data[edge.patch_idx] = 0.0
        seconds = []
        with patch_mode(model, patch, curr_src_outs=clean.clone()):
            for _ in range(3):
                started = time.perf_counter()
                kl = loss(
                    model(cache["resid_pre", trial["layer"]], start_at_layer=trial["layer"], tokens=tokens)
                ).item()
                seconds.append(time.perf_counter() - started)
        yield kl, statistics.median(seconds)


def main(request_path, reply_path):
    request = torch.load(request_path)
    model = patchable_model(load(request), factorized=True, separate_qkv=True)
    by_name = {our_name(edge): edge for edge in model.edges}
    edges, gates = [by_name[name] for name in request["edges"]], request["gates"]
    tokens, donors, answers = request["gradients"].values()
    patch, kl = src_ablations(model, donors), kl_from_intact(model, tokens)

    def negative_ld(logits):
        return logits[:, -1].gather(1, answers).diff().mean()

    reply = {
        "eap": mask_gradient(model, edges, torch.ones_like(gates), tokens, patch, negative_ld),
        "gated": mask_gradient(model, edges, gates, tokens, patch, kl),
        "step_seconds": edge_sp_seconds(model, tokens, patch, kl, request["steps"]),
    }
    decisions = acdc_decisions(model, by_name, request["trials"], request["acdc"]["tokens"], request["acdc"]["donors"])
    reply["acdc_kl"], reply["acdc_seconds"] = zip(*decisions, strict=True)
    torch.save(reply, reply_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
