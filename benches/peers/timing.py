"""Interleaved timing of contestants, of which ours run in a worker process."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

Timer = Callable[[float], float]
"""Spends about the given seconds, and returns the median seconds of one call."""


def timer(call: Callable[[], object], calls: int = 1) -> Timer:
    """Time a Python function that makes `calls` calls, in the same way as the worker."""

    def sample(seconds: float, least: int) -> list[float]:
        samples: list[float] = []
        deadline = time.perf_counter() + seconds
        while len(samples) < least or time.perf_counter() < deadline:
            start = time.perf_counter()
            call()
            samples.append((time.perf_counter() - start) / calls)
        return samples

    def median(seconds: float) -> float:
        sample(seconds / 4, 1)
        return statistics.median(sample(seconds, 3))

    return median


class Worker:
    """The Rust side, on a given number of threads."""

    def __init__(self, program: Path, threads: int) -> None:
        self.process = subprocess.Popen(
            [program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "RAYON_NUM_THREADS": str(threads)},
        )

    def ask(self, request: object) -> float:
        assert self.process.stdin and self.process.stdout
        print(json.dumps(request, default=str), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            raise RuntimeError(f"the worker stopped at {request}")
        return float(answer)

    def timer(self, backend: str, precision: str, task: str, **fields: object) -> Timer:
        case = {"backend": backend, "precision": precision, "task": task, **fields}
        number = int(self.ask({"prepare": case}))
        return lambda seconds: self.ask({"time": {"case": number, "seconds": seconds}})


@dataclass
class Race:
    """One piece of work, and everyone who can do it."""

    name: str
    ours: Timer
    peers: dict[str, Timer]
    least_seconds: float | None = None
    """What the hardware's limits allow."""
    is_last_use: bool = True
    """Whether the worker may drop its cases afterwards."""


@dataclass
class Outcome:
    """Our time and that of the fastest peer."""

    name: str
    seconds: float
    peer: str
    peer_seconds: float
    ratios: list[float]
    """The peer's time over ours, in each round."""
    share_of_limit: float | None

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)


def run(race: Race, rounds: int, seconds: float) -> Outcome:
    """Give everyone a turn in each round, so that a slow spell of the machine hits all alike."""
    timers = {"": race.ours, **race.peers}
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, turn in timers.items():
            time.sleep(0.05)  # The last contestant's threads stop spinning.
            times[name].append(turn(seconds))
    medians = {name: statistics.median(samples) for name, samples in times.items()}
    peer = min(race.peers, key=medians.__getitem__)
    ratios = [theirs / ours for theirs, ours in zip(times[peer], times[""], strict=True)]
    share = race.least_seconds and race.least_seconds / medians[""]
    return Outcome(race.name, medians[""], peer, medians[peer], ratios, share)
