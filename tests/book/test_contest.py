import pandas as pd
import pytest
from scipy.stats import ttest_rel

import recgap_core as recgap
from recgap_book.contest import MATCHES, MEASURES, Contest, entries_of, ours, planned, rivals
from recgap_book.settings import with_shipped
from recgap_core.runs.runner import Runner
from tests.book.notebooks import defined_in


def test_seeds_share_no_test_prompt_and_their_scores_are_those_of_the_verbs(tmp_path):
    task = recgap.load_task("interpbench-45-replica", n_prompts=9)
    entries = entries_of(task, [rivals(8, 2)[1], ours(8, 5)], n_seeds=3, n_prompts=4)
    records = (runner := Runner.of(tmp_path)).map(Contest(runner), entries)
    assert sorted(id for entry in entries[::2] for id in entry.run.task.splits["test"][0].ids) == list(range(9))
    assert entries[2].run.prompts[0].key == entries[3].run.prompts[0].key != entries[4].run.prompts[0].key
    found = recgap.discover(task, size=8, seed=1, steps=5, n_prompts=4)
    rows = recgap.score(found, task, interventions="resample", splits="test", per_prompt=True)
    expected = rows.query("donor == 0 and prompt % 3 == 1")["kl"].mean()
    assert records[3].arrays["measures"][MEASURES.index("kl")] == pytest.approx(expected, rel=1e-4)


def test_the_verdicts_are_paired_and_against_the_best_rival():
    q = {"EAP": [50, 60, 55], "EAP-IG": [80, 70, 90], "Edge-SP": [85, 60, 80], "Top-k": [95, 91, 99]}
    rows = pd.DataFrame(q).melt(var_name="entrant", value_name="q", ignore_index=False).reset_index(names="seed")
    duel = defined_in("recommended", "versus")(rows.assign(kl=1.0))
    assert (duel["rival"], duel["left"]) == ("EAP-IG", pytest.approx(15 / 60))
    assert duel["halving"][1:] == pytest.approx(ttest_rel([5, 9, 1], [10, 15, 5]).confidence_interval())


@pytest.mark.parametrize("match", MATCHES, ids=lambda match: match.name)
def test_the_plan_is_shipped(match, tmp_path):
    runner = Runner.of(with_shipped(tmp_path))
    assert not runner.survey(Contest(runner), planned(match))[1]
