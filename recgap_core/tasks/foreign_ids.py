"""Tells token ids of another tokenizer from the model's own: to the model, they read as noise."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from recgap_core.errors import RecgapError
from recgap_core.models.devices import exact_float32
from recgap_core.models.pretrained import LanguageModel
from recgap_core.tasks.examples import Example, TokenIds

PLAIN_TEXT = "The children went to the park in the morning, and they did not come home until the end of the day."
SAMPLE = 12
# As shares of the vocabulary, the median ranks beyond which a prompt's tokens, or its best answer, are noise.
PROMPT_RANK, ANSWER_RANK = 0.005, 0.02


@exact_float32()
def refuse_foreign_ids(opened: LanguageModel, examples: list[Example], roles: set[str]) -> None:
    """`roles` are those whose cells were ids."""
    model = opened.checkpoint.load()

    def ranks(tokens: Sequence[int], following: Sequence[int], n_scored: int) -> Float[Tensor, " token"]:
        logits = model.logits(model.forward(torch.tensor([tokens]), n_scored=n_scored))[0].expand(len(following), -1)
        return (logits > logits.gather(1, torch.tensor(following)[:, None])).float().mean(dim=1)

    def prompt_rank(tokens: Sequence[int]) -> float:
        return float(ranks(tokens[:-1], tokens[1:], 0).median()) if len(tokens) > 2 else 0

    def first_tokens(example: Example) -> TokenIds:
        return tuple(answer[0] for answer in example.candidates)

    def answer_rank(example: Example) -> float:
        return float(ranks(example.tokens, first_tokens(example), 1).min()) if example.right else 0

    if prompt_rank(opened.tokenizer.encode(PLAIN_TEXT).ids[: model.config.n_ctx]) > PROMPT_RANK:
        return  # to an untrained model, everything is noise
    sample = examples[:: math.ceil(len(examples) / SAMPLE)]
    if "clean" in roles and np.median([prompt_rank(each.tokens[:32]) for each in sample]) > PROMPT_RANK:
        tokens = sample[0].tokens[:12]
    elif any("correct" in role for role in roles) and np.median(list(map(answer_rank, sample))) > ANSWER_RANK:
        tokens = first_tokens(sample[0])
    else:
        return
    raise RecgapError(
        f"the token ids seem to be another tokenizer's: {opened.checkpoint.name} finds them too unlikely, and reads "
        f"row {sample[0].row}'s as {[opened.tokenizer.decode([token]) for token in tokens]}; give text, or if they are "
        "right, ask for exact text"
    )
