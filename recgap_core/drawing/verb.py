"""`draw`, as users call it."""

from dataclasses import replace
from pathlib import Path

from recgap_core.arguments import Circuits, Loader, task_of
from recgap_core.circuits.circuit import Circuit
from recgap_core.columns import Chosen
from recgap_core.discovery.run import Run
from recgap_core.drawing.circuit import draw_circuit
from recgap_core.drawing.links import Strengths
from recgap_core.drawing.picture import FORMATS, Picture
from recgap_core.drawing.roles import known_roles
from recgap_core.errors import RecgapError, note, require_known
from recgap_core.files import refuse_overwriting, resolved
from recgap_core.runs.discovery import obtain
from recgap_core.runs.runner import Runner
from recgap_core.runs.store import Store
from recgap_core.tasks.task import Task

ATTRIBUTED_PROMPTS = 16


def draw(
    circuits: Circuits,
    task: Task | str,
    *,
    out: str | Path | None = None,
    links: int | None = None,
    size: int | None = None,
    ranking: str | None = None,
    columns: str | Chosen | None = None,
    store: Store | str | Path | None = None,
    device: str = "auto",
    scheduler: str | None = None,
) -> Picture:
    """A picture of one circuit, or of what differs between two, also written to `out` (SVG, PNG or PDF).

    It shows the `links` between nodes that matter most to the task, by default as many as a phone can show.
    """
    loaded, files = Loader(task := task_of(task), size, ranking, columns).all(circuits)
    if len(loaded) not in (1, 2):
        raise RecgapError(f"a drawing shows one circuit, or the difference of two, not {len(loaded)}")
    if out:
        require_known("kind of picture", resolved(out).suffix.lower(), FORMATS)
        refuse_overwriting([resolved(out)], [*files, task.path])
    with Runner.of(store, device, scheduler) as runner:
        picture = draw_on_task(task, attribution(task, runner), *loaded, links=links)
    if out:
        picture.save(out)
    return picture


def draw_on_task(task: Task, strengths: Strengths | None, *circuits: Circuit, links: int | None = None) -> Picture:
    return draw_circuit(*circuits, strengths=strengths, measure="EAP on the task", roles=known_roles(task), links=links)


def attribution(task: Task, runner: Runner) -> Strengths | None:
    """EAP's scores on a few prompts: one measure for all circuits, wherever they came from. None if EAP cannot run."""
    prompts = task.splits["discovery"] or task.splits["validation"]
    task = replace(task, reference=None, splits=task.splits | {"discovery": prompts})
    try:
        run = Run.of(task, "eap", 1, n_prompts=min(ATTRIBUTED_PROMPTS, sum(map(len, prompts))))
        return obtain([run], runner)[0].listing.scores
    except RecgapError as error:  # the prompts have no answers, or are too long
        note(f"the drawing cannot weigh the edges by EAP: {error}")
        return None
