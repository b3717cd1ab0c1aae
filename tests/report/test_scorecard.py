import math

import pytest

from recgap_core.report.scorecard import Claim, Estimate, scorecard_html


@pytest.mark.parametrize(
    ("paper", "low", "verdict"),
    [(20, 5, "reproduced"), (40, 5, "partly"), (2, 5, "partly"), (20, 0, "not"), (math.nan, 5, "reproduced")],
)
def test_verdicts_follow_the_stated_rule(paper, low, verdict):
    assert Claim("", "", paper, Estimate(15, low, 25, False), None).verdict == verdict


def test_only_figures_that_rest_on_replicas_are_marked():
    page = scorecard_html([Claim("", "", 1, Estimate(15, 5, 25, True), Estimate(16, 5, 25, False))])
    assert "15.0†" in page and page.count("†") == 1
