"""Top-k's budget. A run follows its steps alone, and so is repeatable, unless it would outlast its seconds.

Then the clock hurries it through the same schedule.
"""

import time
from collections.abc import Callable, Iterator

# Each phase's share of the steps, and the share of the time by which it ends. Attribution's steps are the dearest.
PHASES = {"attributing": (0.03, 0.12), "shrinking": (0.54, 0.7), "settling": (0.36, 0.93), "ranking": (0.07, 0.97)}
INSTANT = 1e-9


class Pace:
    def __init__(self, steps: int, seconds: float, report: Callable[[str, int, int], object]) -> None:
        self.steps, self.seconds, self.report = steps, seconds, report
        self.started, self.n_taken, self.was_hurried = time.monotonic(), 0, False

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def expected_steps(self) -> float:
        by_clock = self.n_taken * self.seconds / max(self.elapsed, INSTANT)
        return min(self.steps, by_clock) if self.was_hurried else self.steps

    def is_over(self) -> bool:
        self.was_hurried |= (is_over := self.elapsed >= self.seconds)
        return is_over

    def phase(self, name: str) -> Iterator[float]:
        """For each step, how far the phase has come, from 0 to 1. It takes at least one."""
        (share, end), begun = PHASES[name], self.elapsed
        n_steps, allowed = max(1, round(share * self.steps)), max(end * self.seconds - begun, INSTANT)
        before = sum(own for own, other_end in PHASES.values() if other_end < end)
        for step in range(n_steps):
            by_clock = (self.elapsed - begun) / allowed if step else 0
            # Squared, since a phase's first steps are its slowest: the clock takes over only if time is really short.
            self.was_hurried |= by_clock**2 > step / n_steps
            if (done := max(step / n_steps, by_clock * self.was_hurried)) >= 1:
                return
            yield done
            self.n_taken += 1
            self.report(f"{name}, steps", min(self.steps, round((before + share * done) * self.steps) + 1), self.steps)
