"""The methods by name, with their settings. To add one, write its function and give it a row here."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from pkgutil import resolve_name
from typing import Any

from recgap_core.errors import RecgapError, require_count, require_known
lazy from recgap_core.circuits.circuit import RANKINGS

RECOMMENDED = "top-k"
LIKENESS = "likeness"  # the recommended method's own objective
ANSWER_OBJECTIVES = ("ld", "pd")
OBJECTIVES = ("kl", *ANSWER_OBJECTIVES)
SHARED_SETTINGS = ("n_prompts", "objective", "ranking")  # the others go to the method's function


@dataclass(frozen=True)
class Method:
    function: str  # in this package. A name, so that the command line can list the settings without loading torch
    defaults: dict[str, Any]
    revisions: Mapping[str, int] = field(default_factory=dict)  # by objective; raise one when its results change

    @property
    def run(self) -> Callable[..., Any]:
        return resolve_name(f"{__package__}.{self.function}")

    @property
    def aims_at_size(self) -> bool:
        """Otherwise one run serves every size."""
        return "ranking" not in self.defaults


METHODS = {
    "top-k": Method(
        "top_k:top_k", {"n_prompts": 200, "objective": LIKENESS, "steps": 1000, "seconds": 300.0, "skip": True}
    ),
    "eap": Method("attribution:eap", {"n_prompts": 100, "objective": "ld", "ranking": "absolute"}),
    "eap-ig": Method("attribution:eap_ig", {"n_prompts": 100, "objective": "ld", "ranking": "absolute", "steps": 5}),
    "acdc": Method(
        "acdc:acdc", {"n_prompts": 4, "objective": "kl", "threshold": 0.01, "tolerance": 0.1, "reuse": True}
    ),
    "edge-sp": Method(
        "edge_sp:edge_sp",
        {"n_prompts": 100, "objective": "kl", "steps": 100, "batch_size": 4, "learning_rate": 0.3, "penalty": 2.0},
        revisions={"ld": 2},
    ),
}


def complete_settings(method: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults, overridden by `given` once that is checked."""
    require_known("method", method, METHODS)
    settings = dict(METHODS[method].defaults)
    for name, value in given.items():
        require_known(f"{method} setting", name, settings)
        if not (isinstance(value, str) and value == settings[name]):
            settings[name] = _checked(name, value, type(settings[name]))
    if (method, settings["objective"]) == ("eap", "kl"):
        raise RecgapError("KL has no gradient at the intact model, so EAP cannot use it; use ld, or the method eap-ig")
    return settings


def _checked(name: str, value: Any, kind: type) -> Any:
    if name == "objective" and callable(value):
        return value
    if kind is str:
        if (name, value) == ("objective", "q"):
            raise RecgapError(f"Q is a count and has no gradient; valid objectives: {', '.join(OBJECTIVES)}")
        require_known(name, value, OBJECTIVES if name == "objective" else RANKINGS)
    elif kind is bool:
        if not isinstance(value, bool):
            raise RecgapError(f"{name} must be true or false, not {value!r}")
    elif kind is int:
        require_count(name, value)
    elif not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise RecgapError(f"{name} must be a positive number, not {value!r}")
    return kind(value)
