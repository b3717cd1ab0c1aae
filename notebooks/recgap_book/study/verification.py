"""Checks the study's stored results against the model, by computing a seeded sample of them again."""

from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from recgap_book.study.blocks import Round, block_means
from recgap_book.study.ledger import Ledger
from recgap_book.study.pools import discovered, seed_of
from recgap_book.study.subjects import chosen
from recgap_book.verification import MOST_FLIPS, TOLERANCE, score_error
from recgap_core.errors import RecgapError
from recgap_core.runs.runner import Runner
from recgap_core.scoring.metrics import Q
from recgap_core.stable import random_stream

LEAST_SHARED = 0.98  # of a circuit's edges: rounding may swap those at the cut


def verify_blocks(ledger: Ledger, runner: Runner, seed: int = 0, n_circuits: int = 2) -> pd.DataFrame:
    subject, block, rows = ledger.subject, ledger.subject.plan.block, []
    stream, circuits = (
        random_stream("verification", subject.name, seed),
        [c for pool in ledger.pools for c in pool.circuits],
    )
    for name in dict.fromkeys(name for name, _ in ledger.means):
        scored = list({each.key: each for each in circuits if (name, each.key) in ledger.means}.values())
        sample = [scored[index] for index in stream.permutation(len(scored))[:n_circuits]]
        at = stream.randint(min(ledger.means[name, each.key].shape[1] for each in sample))
        stored = np.stack([ledger.means[name, each.key][:, at : at + 1] for each in sample])
        prompts = Round.of(subject.task, chosen(subject.fresh, range(at * block, (at + 1) * block)), name, block)
        with TemporaryDirectory() as empty:
            fresh = block_means(subject.task, sample, [prompts], Runner.of(empty, runner.device))
        error, flips = (
            score_error(stored, fresh),
            round(abs(stored - fresh)[:, Q].sum() * block / 100) * (name == "resample"),
        )
        if not error <= TOLERANCE or flips > MOST_FLIPS:
            raise RecgapError(
                f"stored results disagree with the model: {subject.name}, {name}, block {at} of "
                f"{', '.join(each.name for each in sample)}: scores differ by {error:.2g} and {flips} answers differ"
            )
        rows.append({"task": subject.name, "error": error, "flips": flips})
    return pd.DataFrame(rows)


def verify_circuits(ledger: Ledger, runner: Runner, seed: int = 0) -> float:
    """Repeat one of EAP's runs, and return the share of its stored circuit that it finds again."""
    circuits = next(pool.circuits for pool in ledger.pools if pool.source == "eap")
    stored = circuits[seed % len(circuits)]
    with TemporaryDirectory() as empty:
        (fresh,) = discovered(
            ledger.subject, [("eap", stored.size, seed_of(stored))], Runner.of(empty, runner.device)
        ).values()
    if (shared := float(fresh.members[stored.members].mean())) < LEAST_SHARED:
        raise RecgapError(f"stored results disagree with the model: {ledger.subject.name}, the edges of {stored.name}")
    return shared
