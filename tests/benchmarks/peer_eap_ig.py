"""The EAP-IG library's side of its benchmark. It imports nothing of recgap.

Usage: python peer_eap_ig.py REQUEST.pt REPLY.pt
"""

import sys
import time
from functools import partial

import torch
from eap.attribute import attribute
from eap.evaluate import evaluate_baseline, evaluate_graph
from eap.graph import Graph
from eap.model_adapter import prepare_model_for_eap
from transformer_lens.model_bridge import TransformerBridge

MIB_SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1)
HEAP_FLOATS = 900_000_000  # touched beforehand and kept by the allocator, so that no timed run waits for new pages


def load():
    model = TransformerBridge.boot_transformers("gpt2", device="cpu")
    prepare_model_for_eap(model)
    # No gradient is wanted for a weight. This one is cheap, and keeps autograd on.
    model.requires_grad_(False).pos_embed.requires_grad_(True)
    for block in model.blocks:
        # The library adds to an MLP's input in place, and the bridge passes the residual stream itself there.
        block.hook_mlp_in.register_forward_pre_hook(lambda _, inputs: inputs[0].clone())
    return model


def logit_difference(logits, clean_logits, lengths, answers):
    return -logits[:, -1].gather(1, answers).diff()[:, 0]


def batches(prompts, size):
    return [[column[start : start + size] for column in prompts] for start in range(0, len(prompts[0]), size)]


def timed(work, loader):
    started = time.perf_counter()
    return work(loader), time.perf_counter() - started


def best_batch_size(work, prompts, sizes):
    work(batches(prompts, 1)[:1])
    return min(sizes, key=lambda size: timed(work, batches(prompts, size)[:1])[1] / size)


def main(request_path, reply_path):
    request, model = torch.load(request_path), load()
    graph, reply, sizes = Graph.from_model(model), {}, request["batch_sizes"]
    torch.ones(HEAP_FLOATS)

    def scores(method, loader):
        attribute(model, graph, loader, lambda *run: -logit_difference(*run).sum(), method, ig_steps=5, quiet=True)
        return graph.scores.clone()

    def top(size, absolute, loader):
        graph.apply_topn(size, absolute)
        return evaluate_graph(model, graph, loader, logit_difference, quiet=True).mean()

    def curve(absolute, loader):
        """As MIB does it: the whole model, the empty circuit, and each size."""
        whole, empty = evaluate_baseline(model, loader, logit_difference, quiet=True).mean(), top(0, absolute, loader)
        points = [
            (top(int(share * len(graph.edges)), absolute, loader), graph.count_included_edges()) for share in MIB_SHARES
        ]
        ld, connected_size = torch.tensor(points).T
        faithfulness, shares = (ld - empty) / (whole - empty), torch.tensor(MIB_SHARES)
        areas = {"cpr": torch.trapezoid(faithfulness, shares), "cmd": torch.trapezoid(abs(1 - faithfulness), shares)}
        return {"ld": ld, "connected_size": connected_size, "faithfulness": faithfulness} | areas

    size = best_batch_size(partial(scores, "EAP"), request["discovery"], sizes)
    for name, method in {"EAP": "EAP", "EAP-IG": "EAP-IG-inputs"}.items():
        matrix, seconds = timed(partial(scores, method), batches(request["discovery"], size))
        values = {edge.name: matrix[edge.matrix_index].item() for edge in graph.edges.values()}
        reply[name] = {"values": values, "seconds": seconds, "batch_size": size}
    absolute = request["ranking"] == "absolute"
    size = best_batch_size(partial(top, len(graph.edges) // 50, absolute), request["test"], sizes)
    values, seconds = timed(partial(curve, absolute), batches(request["test"], size))
    torch.save(reply | {"MIB curve": {"values": values, "seconds": seconds, "batch_size": size}}, reply_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
