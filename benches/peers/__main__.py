"""Time qtensor beside its peers, interleaved in one run, and print Markdown tables."""

import argparse
import secrets
from pathlib import Path

from . import report, timing
from .suites import SUITES, Setting


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    parser.add_argument(
        "--suites", nargs="+", choices=SUITES, default=[it for it in SUITES if "gpu" not in it]
    )
    parser.add_argument("--small-gpu", action="store_true", help="skip the large GPU shapes")
    parser.add_argument("--threads", type=int, nargs="+", default=[2, 1])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.15, help="of each turn")
    parser.add_argument(
        "--seed", type=int, default=secrets.randbelow(1000), help="of the drawn shapes"
    )
    parser.add_argument(
        "--plot", type=Path, help="draw the first thread count's races in this file"
    )
    parser.add_argument("--target", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()

    print(f"Seed {args.seed}, {args.rounds} rounds.")
    plotted: list[timing.Outcome] = []
    for threads in args.threads:
        worker = timing.Worker(args.target / "release/examples/bench-worker", threads)
        setting = Setting(worker, threads, args.target, args.seed, not args.small_gpu)
        for suite in map(SUITES.__getitem__, args.suites):
            print(f"\n{suite.__doc__} Threads: {threads}.\n\n{report.HEADER}")
            outcomes = []
            for race in suite(setting):
                outcomes.append(timing.run(race, args.rounds, args.seconds))
                if race.is_last_use:
                    worker.ask("clear")
                print(report.row(outcomes[-1]), flush=True)
            print(report.footer(outcomes))
            plotted += outcomes if threads == args.threads[0] else []
    if args.plot:
        report.plot(plotted, args.plot)


main()
