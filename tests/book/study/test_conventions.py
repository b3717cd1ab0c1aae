import numpy as np
import torch
from transformers import AutoModelForCausalLM

import recgap_core as recgap
from recgap_book.study.conventions import ZERO, ConventionalScorer
from recgap_core.scoring.jobs import list_jobs
from recgap_core.scoring.metrics import KL
from recgap_core.scoring.scorer import Scorer


def test_conventions_equal_the_protocol_or_hooks_on_the_raw_weights():
    task = recgap.load_task("greater-than", n_prompts=2)
    (job,), graph = list_jobs(task, ZERO), task.graph
    gone = ("input->a0.h", "a5.h3->", "m7->")  # the first layer's heads lose the input, and two nodes are cut off
    circuit = recgap.load_circuit([edge for edge in graph.edges if not edge.startswith(gone)], task)
    np.testing.assert_allclose(ConventionalScorer(task)(job, [circuit]), Scorer(task)(job, [circuit]), atol=1e-3)

    original, tokens = AutoModelForCausalLM.from_pretrained("openai-community/gpt2"), torch.tensor(job.prompts.tokens)
    blocks, outside_head = original.transformer.h, torch.arange(768) // 64 != 3
    with torch.no_grad():
        intact = original(tokens).logits[:, -1].log_softmax(1)
        positions = original.transformer.wpe.weight[: tokens.shape[1]].expand(2, -1, -1)
        blocks[0].ln_1.register_forward_pre_hook(lambda _, args: positions)
        blocks[5].attn.c_proj.register_forward_pre_hook(lambda _, args: args[0] * outside_head)
        blocks[7].mlp.c_proj.register_forward_pre_hook(lambda _, args: args[0] * 0)
        ablated = original(tokens).logits[:, -1].log_softmax(1)
    scorer = ConventionalScorer(task)
    scorer.convention = ("positions", "unfolded", "biases")
    np.testing.assert_allclose(scorer(job, [circuit])[0, KL], (intact.exp() * (intact - ablated)).sum(1), rtol=1e-3)
