"""Outcomes as Markdown tables and a plot."""

from pathlib import Path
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


def plot(outcomes: list[Outcome], path: Path) -> None:
    # Only this needs matplotlib, which is slow to import.
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(9, 1 + 0.22 * len(outcomes)), layout="constrained")
    spread = [
        [it.ratio - min(it.ratios) for it in outcomes],
        [max(it.ratios) - it.ratio for it in outcomes],
    ]
    names = [f"{it.name} / {it.peer}" for it in outcomes]
    axes.errorbar([it.ratio for it in outcomes], names, xerr=spread, fmt="o")
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set(xlabel="Speed-up over the fastest peer", ylim=(len(outcomes), -1))
    axes.grid(alpha=0.3)
    figure.savefig(path)
