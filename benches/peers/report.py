"""Outcomes as Markdown tables."""

from statistics import geometric_mean

from .timing import Outcome

HEADER = """\
| Case | Ours | Fastest peer | Its time | Speed-up (range) | Of the limit |
| --- | --- | --- | --- | --- | --- |"""


def duration(seconds: float) -> str:
    size, unit = next((it for it in [(1.0, "s"), (1e-3, "ms")] if seconds >= it[0]), (1e-6, "µs"))
    return f"{seconds / size:.3g} {unit}"


def row(outcome: Outcome) -> str:
    cells = [
        outcome.name,
        duration(outcome.seconds),
        outcome.peer,
        duration(outcome.peer_seconds),
        f"{outcome.ratio:.2f}x ({min(outcome.ratios):.2f} to {max(outcome.ratios):.2f})",
        f"{outcome.share_of_limit:.0%}" if outcome.share_of_limit else "",
    ]
    return f"| {' | '.join(cells)} |"


def footer(outcomes: list[Outcome]) -> str:
    return f"| Geometric mean | | | | {geometric_mean(it.ratio for it in outcomes):.2f}x | |"
