from dataclasses import replace

import pytest

from recgap_book.grouped import Interval
from recgap_book.scorecard import Claim, scorecard
from recgap_book.settings import PROFILES, Settings, with_shipped
from recgap_core.runs.runner import Runner


@pytest.mark.parametrize(
    ("excess", "verdict"),
    [
        (Interval(5, 1, 9), "reproduced"),
        (Interval(5, -1, 11), "undecided"),
        (Interval(5, 0, 50), "undecided"),
        (None, "undecided"),
    ],
)
@pytest.mark.parametrize("paper", [15, 90])
def test_only_the_lead_over_the_floor_decides(excess, verdict, paper):
    assert Claim("", "", paper, Interval(15, 3, 25), 10, excess).verdict == verdict


def test_replicas_give_no_figure_and_no_verdict(tmp_path):
    settings = Settings(("interpbench-97-replica",), PROFILES["paper"], "", Runner.of(with_shipped(tmp_path)))
    settings = replace(settings, profile=replace(settings.profile, n_cases=0))
    assert {(claim.ours, claim.verdict) for claim in scorecard(settings.tasks(), settings)} == {(None, "undecided")}
