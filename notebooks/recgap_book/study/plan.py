"""Everything that the study fixes before it sees a result."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

PYTHIA, SMOL = "EleutherAI/pythia-160m", "HuggingFaceTB/SmolLM2-135M-Instruct"
FALSE_DISCOVERY_RATE = 0.05  # for each task, score, intervention and state
EQUIVALENT_WITHIN = 0.5  # points of Q: the paper's threshold for a case
LEVELS = {"poor": 65, "good": 90}  # the Q at which a method's circuits are compared
PILOT_SEED = 1000
FIXED_CONTEXT = {"seed": 0, "level": 80, "attempt": 0}
# By the paper's version: the levels of restoration, and the attempts at each. The first is a part of the second.
SCHEDULES = {1: ((80, 40, 20, 10), 5), 2: ((80, 40, 20, 10, 5), 10)}


@dataclass(frozen=True)
class Plan:
    subjects: tuple[tuple[str, str], ...] = (
        ("ioi-mixed", "gpt2"),
        ("ioi-flipped", "gpt2"),
        ("greater-than", "gpt2"),
        ("ioi-mixed", PYTHIA),
        ("ioi-mixed", SMOL),
    )
    seeds: Mapping[str, int] = field(default_factory=lambda: {"eap": 30, "eap-ig": 30, "edge-sp": 10})
    few_seeds: int = 10  # for edits, pairs across methods, mean and zero ablation, and the model's mistakes
    budgets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # over the methods' defaults
    # ACDC costs minutes a run, so it has the reference's size only: by task on GPT-2, its seeds and settings.
    acdc: Mapping[str, tuple[int, Mapping[str, Any]]] = field(
        default_factory=lambda: {
            "greater-than": (6, {"n_prompts": 4, "threshold": 1e-3, "tolerance": 0.3}),
            "ioi-mixed": (4, {"n_prompts": 3, "threshold": 4e-4, "tolerance": 0.5}),
        }
    )
    # The pilot's sizes, as shares of the graph. Edge-SP needs a run for each, and has the first eight.
    ladder: tuple[float, ...] = tuple(0.0005 * 2**rung for rung in range(11))
    # Prompts that are set aside, and never decide a pair. Restoration searches on "validation" and confirms on "test".
    aside: Mapping[str, int] = field(
        default_factory=lambda: {"discovery": 4000, "pilot": 500, "bank": 200, "validation": 100, "test": 200}
    )
    block: int = 50  # prompts that are stored as one mean
    looks: tuple[int, ...] = (2000, 6000, 20_000, 60_000)  # a followed pair stops at the first that decides it
    # The budget may end the looks early: by model, the prompts that it reaches. The tests still allow for every look.
    reach: Mapping[str, int] = field(default_factory=dict)
    couples: int = 10  # of a misranked and a rightly ranked pair, for restoration on each task
    scanned: int = 20_000  # prompts that are searched for the model's mistakes
    mistakes: int = 500  # at most, and as many prompts on which it is right


# The part of the plan that has been run, and is shipped. It grows by seeds and looks, never by what they showed.
SO_FAR = replace(
    Plan(),
    subjects=(("ioi-mixed", "gpt2"), ("greater-than", "gpt2")),
    seeds={"eap": 8, "eap-ig": 8},
    few_seeds=0,
    acdc={},
    reach={"gpt2": 2000},
    couples=0,
)
QUICK = Plan(
    subjects=(("greater-than", "gpt2"),),
    seeds={"eap": 2, "eap-ig": 4, "edge-sp": 2},
    few_seeds=2,
    budgets={"eap": {"n_prompts": 4}, "eap-ig": {"n_prompts": 4}, "edge-sp": {"steps": 6, "learning_rate": 1.0}},
    acdc={},
    ladder=(0.004, 0.06, 0.5),
    aside={"discovery": 16, "pilot": 10, "bank": 10, "validation": 10, "test": 10},
    block=2,
    looks=(20, 40),
    couples=1,
    scanned=40,
    mistakes=10,
)
