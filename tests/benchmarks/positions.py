"""IOI's reference at some positions only, against the same edges at all positions. `make benchmark` calls this.

The donor pass is the same for all, and is outside the clock.
"""

import numpy as np
import torch

import recgap_core as recgap
from recgap_core.stable import random_stream
from tests.benchmarks.measuring import TOLERANCE, first_prompts, parser_for, record, seconds_of, with_one_donor
from tests.benchmarks.speed import prepared_run

# In "Then, A and B went to the place. B gave a thing to": the names, the word after the first B, and the last.
USED_BY_IOI = [2, 4, 5, 10, 14]


def placements(reference, length):
    def placed(where):
        return recgap.Circuit.placed("placed", reference.model, reference.graph, where & reference.members)

    positions = np.arange(length)[:, None]
    return {
        "No positions": reference,
        "Every position, listed": placed(positions >= 0),
        "A random third for each edge": placed(random_stream("benchmark").rand(length, len(reference.members)) < 1 / 3),
        "The five that IOI's heads use": placed(np.isin(positions, USED_BY_IOI)),
        "The last only": placed(positions == length - 1),
    }


def rows(n_prompts):
    task = with_one_donor(recgap.load_task("ioi", n_prompts=n_prompts))
    circuits = placements(task.reference, task.splits["validation"][0].length)
    two = first_prompts(task, 2)
    plain, listed = (prepared_run(two, [circuit], "resample")() for circuit in list(circuits.values())[:2])
    torch.testing.assert_close(listed, plain, atol=TOLERANCE, rtol=0)
    for name, circuit in circuits.items():
        run = prepared_run(task, [circuit], "resample")
        yield {"positions": name, "prompts": n_prompts, "seconds": min(seconds_of(run) for _ in range(2))}


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--prompts", type=int, default=50)
    arguments = parser.parse_args()
    record(rows(arguments.prompts), arguments.out, ["positions"])
