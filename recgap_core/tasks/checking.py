"""Refuses a toy model that does not do its task."""

from dataclasses import replace

import numpy as np
from jaxtyping import Int

from recgap_core.errors import RecgapError
from recgap_core.models.checkpoint import Checkpoint
from recgap_core.stable import random_stream
from recgap_core.tasks.prompts import Answers
from recgap_core.tasks.sampling import Sampler
lazy from recgap_core.models.model import Model


def accuracy(model: Model, tokens: Int[np.ndarray, "prompt pos"], answers: Answers) -> float:
    """How often, in percent, the intact model's top choice in the answer set is right."""
    stream = model.forward(model.place(tokens), n_scored=answers.tokens.shape[1])
    choice = np.take_along_axis(model.logits(stream).cpu().numpy(), answers.tokens, axis=2).argmax(axis=2)
    return 100 * float(np.take_along_axis(answers.correct, choice[..., None], axis=2).mean())


def checked(checkpoint: Checkpoint, sample: Sampler, least_accuracy: float) -> Checkpoint:
    """The checkpoint, refusing to load if it does not do its task, as it would not with a wrong token order."""

    def read() -> Model:
        model = checkpoint.read()
        tokens, answers = sample(random_stream("loading check"), 100)
        if model.b_U.numel() <= answers.tokens.max() or len(model.W_E) <= tokens.max():
            raise RecgapError(f"the model {checkpoint.name} has too small a vocabulary for its task")
        if (found := accuracy(model, tokens, answers)) < least_accuracy:
            raise RecgapError(
                f"the model {checkpoint.name} does not do its task: {found:.1f}% accurate, expected at least "
                f"{least_accuracy:g}%; these are other weights, or its tokens are in another order"
            )
        return model

    return replace(checkpoint, read=read)
