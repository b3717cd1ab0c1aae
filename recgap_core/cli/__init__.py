"""The command line: a thin skin on the API."""

import atexit
import gc
import sys
from collections.abc import Sequence

from recgap_core.cli.parser import make_parser
from recgap_core.errors import RecgapError


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # the process is ours. Collecting the objects that imports make would take much of a stored job
        gc.set_threshold(200_000)
        atexit.register(lambda: None if "torch" in sys.modules else gc.freeze())  # torch's parts would report leaks
    arguments = make_parser().parse_args(argv)
    try:
        arguments.run(arguments)
    except (RecgapError, OSError) as error:
        print(f"recgap: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("recgap: interrupted; the same command resumes from the store", file=sys.stderr)
        return 130
    return 0
