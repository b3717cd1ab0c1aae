import pandas as pd
import pytest

from recgap_book.grouped import Interval
from recgap_book.scorecard import scorecard, scorecard_markdown
from recgap_book.study.repairs import PAPERS_SEARCH, Lead


def pairs_of(**states):
    rows = [(source, state, index) for source, own in states.items() for index, state in enumerate(own)]
    return pd.DataFrame(rows, columns=["source", "state", "couple"]).assign(leads=True)


def test_only_confirmed_pairs_earn_a_verdict():
    pairs = pairs_of(edits=["undecided"] * 30, eap=["misranked"] * 6 + ["right"] * 24)
    edits, eap, *others = scorecard(pairs, {}, on_replicas=False)
    assert [claim.verdict for claim in others] == ["not yet studied"] * 4
    assert (edits.verdict, eap.verdict) == ("undecided", "reproduced")
    assert "20.0% (interval" in scorecard_markdown([eap])


@pytest.mark.parametrize(("low", "high", "verdict"), [(1, 9, "reproduced"), (-1, 9, "undecided"), (-9, -1, "refuted")])
def test_restoration_is_judged_by_its_lead_and_not_by_nearness_to_the_paper(low, high, verdict):
    claim, *_ = scorecard(pairs_of(), {PAPERS_SEARCH: Lead(96, 92, Interval(4, low, high))}, on_replicas=False)
    assert claim.verdict == verdict


def test_replicas_earn_no_verdict():
    claim, *_ = scorecard(pairs_of(eap=["misranked"] * 30), {}, on_replicas=True)
    assert "replicas" in claim.verdict
