"""Time numba_tc against PyTorch, torch.compile and JAX, on one GPU in one run."""

from __future__ import annotations

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

from benchmarks import cases, report
from benchmarks.report import OURS, PEERS
from benchmarks.workers import Worker, set_up_peers, warm, warming_jobs

BEYOND = (
    "host",
    "launch",
    "import",
    "first-call",
    "mma",
    "ladder",
    "attention",
    "jobs",
    "numpy",
    "simulator",
)


def parse() -> argparse.Namespace:
    families = list(dict.fromkeys(case.family for case in cases.LISTED))
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=[*families, *BEYOND, "gemm", "beyond"],
        metavar="NAME",
        default=["gemm", "beyond"],
        help=f"gemm, or some of its families: {', '.join(families)}; beyond, or some of {', '.join(BEYOND)}",
    )
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--seed", type=int, help="draw fresh shapes instead of the listed ones")
    parser.add_argument(
        "--jobs", type=int, default=os.cpu_count(), help="cores for compiling; 0 compiles in turn"
    )
    parser.add_argument(
        "--output", type=Path, default=Path("build/benchmark"), help="gets the JSON and the plot"
    )
    parser.add_argument(
        "--cache", type=Path, default=Path("build/peer-cache"), help="for the peers' compilers"
    )
    parser.add_argument(
        "--report", type=Path, metavar="JSON", help="print and plot an earlier run; needs no GPU"
    )
    return parser.parse_args()


def run(options: argparse.Namespace, saved: Path) -> dict[str, Any]:
    listed = cases.LISTED if options.seed is None else cases.fresh(options.seed)
    chosen = [case for case in listed if {case.family, "gemm"} & set(options.only)]
    names = [OURS, *options.peers]
    set_up_peers(options.cache)
    worker = Worker()
    try:
        with warming_jobs(options.jobs if {"jobs", "beyond"} & set(options.only) else 0):
            machine = worker.call("measure", "machine")
    except Exception as error:
        sys.exit(f"The benchmark needs an NVIDIA GPU and `pip install '.[benchmark]'`: {error}")
    results: dict[str, Any] = {
        "machine": machine,
        "seed": options.seed,
        "rows": [],
        "beyond": [],
        "failures": [],
    }
    if chosen and options.jobs:
        warm(chosen, names, options.jobs, options.output / "compilers.log")
    print(f"{machine}\n\n{report.HEADER}" if chosen else machine, flush=True)
    for case in chosen:
        try:
            outcomes = worker.call("measure", "measure", case, names)
        except Exception as error:
            outcomes = {OURS: {"failure": repr(error)}}
        results["rows"].append(report.row_of(case, outcomes))
        results["failures"] += [
            f"{name}, {case}: {got['failure']}" for name, got in outcomes.items() if "failure" in got
        ]
        print(report.line_of(results["rows"][-1]), flush=True)
        saved.write_text(json.dumps(results, indent=1))
    for name in BEYOND:
        if {name, "beyond"} & set(options.only):
            print(f"measuring {name}", file=sys.stderr)
            try:
                results["beyond"] += worker.call("beyond", "measure", name)
            except Exception as error:
                results["failures"].append(f"{name}: {error!r}")
            saved.write_text(json.dumps(results, indent=1))
    return results


def main() -> int:
    options = parse()
    options.output.mkdir(parents=True, exist_ok=True)
    if options.report:
        results = json.loads(options.report.read_text())
        print(results["machine"], "", report.HEADER, *map(report.line_of, results["rows"]), sep="\n")
    else:
        results = run(options, options.output / "results.json")
    has_ratios = bool(report.family_means(results["rows"], "against_best"))
    if has_ratios:
        print(f"\n{report.summary(results['rows'])}")
    if results["beyond"]:
        print(f"\n{report.table_beyond(results['beyond'])}")
    for failure in results["failures"]:
        print(f"failed: {failure[:300]}")
    if has_ratios:
        report.plot(results["rows"], results["machine"], options.output / "speed.png")
    if steps := [row for row in results["beyond"] if row[0].startswith(report.STEP)]:
        report.plot_ladder(steps, results["machine"], options.output / "ladder.png")
    return any(OURS not in row["counted"] for row in results["rows"])


if __name__ == "__main__":
    sys.exit(main())
