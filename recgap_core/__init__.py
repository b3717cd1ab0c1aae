"""recgap: do faithfulness scores prefer the better of two circuits?"""

# Lazy, since importing torch takes seconds, and `recgap --help` should not.
lazy from recgap_core.api import audit, discover, export_eap_ig, load_circuit, logits, restore, score
lazy from recgap_core.circuits.circuit import Circuit
lazy from recgap_core.circuits.edits import controlled_edits
lazy from recgap_core.curves.verb import curve
lazy from recgap_core.discovery.run import Discovery
lazy from recgap_core.drawing.verb import draw
lazy from recgap_core.errors import RecgapError
lazy from recgap_core.ranking.pairs import misranking, pairs
lazy from recgap_core.scoring.own_metrics import Batch
lazy from recgap_core.tasks.built_in import load_task
lazy from recgap_core.tasks.own import task_from_prompts
lazy from recgap_core.tasks.task import Task

__all__ = [
    "Batch",
    "Circuit",
    "Discovery",
    "RecgapError",
    "Task",
    "audit",
    "controlled_edits",
    "curve",
    "discover",
    "draw",
    "export_eap_ig",
    "load_circuit",
    "load_task",
    "logits",
    "misranking",
    "pairs",
    "restore",
    "score",
    "task_from_prompts",
]
