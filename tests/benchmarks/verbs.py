"""Curves and drawings through the API and the command line, as in `interfaces`. `make benchmark` calls this."""

from tests.benchmarks.interfaces import both, main


def jobs(n_prompts):
    own = f"{n_prompts} prompts"
    call = "r.curve('b.json', task, convention='mib', out='o', store='store')"
    yield "MIB curve, with a random one", own, both(call, "curve", "b.json", "--convention", "mib", "--out", "o")
    call = "r.draw(['a.json', 'b.json'], task, out='o.svg', store='store')"
    yield "Draw a pair", own, both(call, "draw", "a.json", "b.json", "--out", "o.svg")


if __name__ == "__main__":
    main(jobs, __doc__)
