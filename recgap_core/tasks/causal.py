"""High-level causal models: programs whose variables are each written by a named head or MLP."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace

import numpy as np
from jaxtyping import Bool, Shaped

type Values = Shaped[np.ndarray, "prompt pos"]
type Rule = Callable[[SimpleNamespace], Values | float]
# Component -> variable -> rule, in the order of the forward pass. The last variable is the output. Components that
# write a variable together share a key, as in "a3.h0 a3.h6".
type Program = Mapping[str, Mapping[str, Rule]]


def components(program: Program) -> list[str]:
    return [component for group in program for component in group.split()]


def run_program(
    program: Program,
    x: Values,
    donor: Values | None = None,
    patched: Mapping[str, Bool[np.ndarray, " prompt"]] | None = None,
) -> Values:
    """The output on the tokens `x`. Where a component is patched, its variables take their values on `donor`."""
    donated = {} if donor is None else _variables(program, donor, {}, {})
    return list(_variables(program, x, donated, patched or {}).values())[-1]


def _variables(
    program: Program, x: Values, donated: Mapping[str, Values], patched: Mapping[str, Bool[np.ndarray, " prompt"]]
) -> dict[str, Values]:
    known = SimpleNamespace(x=x, i=np.broadcast_to(np.arange(x.shape[1]), x.shape))
    for group, rules in program.items():
        for name, rule in rules.items():
            setattr(known, name, np.broadcast_to(rule(known), x.shape))
        # Only now: a component's rules may build on each other, and a patch replaces all that it writes.
        for name in rules if group in patched else ():
            setattr(known, name, np.where(patched[group][:, None], donated[name], getattr(known, name)))
    return vars(known)
