import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from recgap_core.scoring.judge import Judge, Readout
from recgap_core.scoring.metrics import all_metrics
from recgap_core.tasks.prompts import Answers, Prompts
from tests.oracles import random_model
from tests.strategies import seeds


def by_definition(intact, logits, options, correct, rule):
    kl = (intact.softmax(0) * (intact.log_softmax(0) - logits.log_softmax(0))).sum()
    if options is None:
        return [kl, np.nan, np.nan, logits.argmax() == intact.argmax()]
    right, wrong, p = options[correct], options[~correct], logits.softmax(0)
    top = options[logits[options].argmax()]
    if rule != "strongest":
        wanted = rule == "accuracy" or options[intact[options].argmax()] in right
        return [
            kl,
            logits[right].mean() - logits[wrong].mean(),
            p[right].sum() - p[wrong].sum(),
            (top in right) == wanted,
        ]
    return [
        kl,
        logits[right].max() - logits[wrong].max(),
        p[right].max() - p[wrong].max(),
        top == options[intact[options].argmax()],
    ]


@given(seeds, st.sampled_from(["vocabulary", "strongest", "pooled", "accuracy"]), st.sampled_from([13, 7001]))
def test_metrics_match_their_definitions(seed, rule, vocab):
    rng, model = np.random.default_rng(seed), random_model(seed, vocab=vocab)
    n_scored, pooled = (1 if rule == "vocabulary" else 2), rule in ("pooled", "accuracy")
    options = rng.random((3, n_scored, vocab)).argsort(axis=2)[..., :5]
    correct = rng.permuted(np.broadcast_to(np.arange(5) < (3 if pooled else 1), options.shape), axis=2)
    tokens = rng.integers(vocab, size=(3, 4))
    prompts = Prompts(
        np.arange(3),
        tokens,
        tokens[:, None],
        None if rule == "vocabulary" else Answers(options, correct, pooled, rule == "accuracy"),
    )
    intact = model.forward(torch.tensor(tokens))[:, -n_scored:]
    streams = torch.stack([intact + noise * torch.tensor(rng.normal(size=intact.shape)) for noise in (0, 1, 10)])

    def expected(stream, prompt):
        logits = model.logits(intact[prompt]), model.logits(stream[prompt])
        sets = options[prompt] if prompts.answers else [None]
        rows = [by_definition(*row, rule) for row in zip(*logits, sets, correct[prompt], strict=True)]
        return np.array(rows, dtype=float).mean(axis=0)

    values = np.array([[expected(stream, prompt) for prompt in range(3)] for stream in streams])
    assert_close(all_metrics(Readout(Judge(model, prompts), streams)), torch.tensor(values).mT, equal_nan=True)
