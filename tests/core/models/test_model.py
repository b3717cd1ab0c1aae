import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from recgap_core.models import kernels
from recgap_core.models.config import Config
from tests.oracles import STYLES, random_model, run_hooked
from tests.strategies import seeds


@given(seeds, st.sets(st.sampled_from(STYLES)), st.lists(st.integers(0, 4), max_size=5), st.sampled_from([0, 64]))
def test_each_branch_runs_as_if_it_alone_followed_the_prompt(seed, style, lengths, short_keys):
    model, rng = random_model(seed, style=" ".join(style)), np.random.default_rng(seed)
    prompt, *branches = (torch.tensor(rng.integers(13, size=size)) for size in (4, *lengths))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "SHORT_KEYS", short_keys)
        logits = model.logits(model.branched(4, lengths).forward(torch.cat([prompt, *branches])[None]))[0]
    alone = [run_hooked(model, torch.cat([prompt, branch]))[0][4:] for branch in branches]
    assert_close(logits, torch.cat([run_hooked(model, prompt)[0], *alone]))


def test_a_view_shares_the_packed_weights_and_one_token_answers_need_none():
    model = random_model(0)
    assert model.branched(4, [0, 0]) is model
    assert model.branched(4, [1, 0]).vocabulary_tiles is model.vocabulary_tiles


def test_what_identifies_a_loaded_model_is_as_released():
    assert str(Config(1, 2, 3, 4, "relu", None)) == (
        "Config(n_layers=1, n_heads=2, d_model=3, n_ctx=4, activation='relu', norm_eps=None, causal=True, "
        "parallel=False, gated=False)"
    )
    assert " ".join(random_model(0).weights()) == "W_E W_pos W_QKV b_QKV W_O b_O W_in b_in W_out b_out W_U b_U rotary"
    assert "logit_cap=2.0" in str(random_model(0, style="capped").config)
