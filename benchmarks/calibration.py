"""Time the configurations that the cost model favours, and fit the Hopper kernel's constants to the times.

    python -m benchmarks.calibration time times.jsonl --seeds 11 12
    python -m benchmarks.calibration time times.jsonl --products "float16 48x48x876928" --count 24
    python -m benchmarks.calibration fit times.jsonl      # needs no GPU

Timing prints each configuration's time beside its estimate, and adds the Hopper kernel's to the file.
A fit prints the constants for `hopper_costs.Constants`, and the cases in which they choose badly.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import numba_tc as tc
from benchmarks import cases, fusions
from benchmarks.cases import Case
from benchmarks.workers import processes
from numba_tc.linalg import Gpu
from numba_tc.linalg.planning import Choice, Config
from numba_tc.linalg.plans import hopper_costs
from numba_tc.linalg.plans.hopper import Hopper

MOST_SECONDS = 6e-4
"""Of a case's floor. Larger products choose well anyway."""
RIVAL_FACTOR = 1.5
"""Another kernel is timed too if its estimate is within this factor of the least."""


def drawn(seed: int) -> Iterator[Case]:
    """The benchmark's fresh shapes, and products of any proportions and layout."""
    generator = random.Random(seed)
    yield from (case for case in cases.fresh(seed) if not case.batch and case.floor_seconds < MOST_SECONDS)
    for dtype, largest in [
        *[("float16", 13)] * 6,
        ("float32", 11),
        ("float64", 11),
        ("complex128", 10),
        ("complex64", 10),
    ]:
        sizes = [16 * round(2 ** generator.uniform(least, largest) / 16) for least in (4, 8, 7)]
        yield Case("dense", dtype, *sizes, generator.choice(["NN", "NT", "TN", "TT"]))
    for layout in ("NN", "NT", "TN", "TT"):
        yield Case("dense", "float16", *(128 * generator.randint(8, 26) for _ in range(3)), layout)
    for layout in ("NN", "TN"):  # a result smaller than a tile, whose K is split among all blocks
        m, n = (8 * generator.randint(3, 13) for _ in range(2))
        yield Case("skinny", "float16", m, n, 128 * generator.randint(2048, 8192), layout)


def named(text: str) -> Case:
    """A product as the tables spell it."""
    match = re.fullmatch(r"(\w+) ([1-9]\d*)[x×]([1-9]\d*)[x×]([1-9]\d*)(?: ([NT]{2}))?", text)
    if not match or match[1] not in cases.ELEMENTS:
        raise argparse.ArgumentTypeError(
            f'needs a product like "float16 48x48x876928 NT", of {", ".join(cases.ELEMENTS)}; got "{text}"'
        )
    return cases.plain(match[1], *map(int, match.group(2, 3, 4)), match[5] or "NN")


def this_gpu() -> Gpu:
    """As a description, with which other processes can plan and compile."""
    matrix = np.empty((8, 8), np.float16)
    return dataclasses.replace(tc.linalg.plan(matrix, matrix).program.gpu, ordinal=None)


def plan(case: Case, gpu: Gpu, config: Any = None) -> Any:
    stored = [np.empty(shape, case.dtype) for shape in case.stored_shapes]
    args, keywords = fusions.arguments(case, *case.oriented(stored))
    return tc.linalg.plan(*args, **keywords, config=config, gpu=gpu)


def favoured(case: Case, gpu: Gpu, count: int) -> list[Choice]:
    """The Hopper kernel's cheapest, with at most two clusters for a tile, then the best of each rival."""
    candidates = plan(case, gpu).candidates
    by_shape: dict[Hopper, list[Choice]] = {}
    rivals: dict[str, Choice] = {}
    for choice in candidates:
        if isinstance(choice.config, Hopper):
            by_shape.setdefault(dataclasses.replace(choice.config, cluster=(1, 1)), []).append(choice)
        elif choice.seconds <= RIVAL_FACTOR * candidates[0].seconds:
            rivals.setdefault(choice.kernel, choice)
    hoppers = [choice for choices in by_shape.values() for choice in choices[:2]]
    return [*hoppers[:count], *rivals.values()]


def compile_into_cache(case: Case, config: Config | None, gpu: Gpu) -> None:
    for step in plan(case, gpu, config).program.launches:
        step.kernel.binary(step.types, gpu.target)


def time_all(options: argparse.Namespace) -> None:
    from benchmarks import contenders, data, measure, timing

    gpu = this_gpu()
    products = options.products or [case for seed in options.seeds for case in drawn(seed)]
    chosen = {case: favoured(case, gpu, options.count) for case in products}
    configs = {case: [None, *(choice.config for choice in choices)] for case, choices in chosen.items()}
    with processes.Pool() as pool:
        pool.starmap(compile_into_cache, [(case, x, gpu) for case in chosen for x in configs[case]], 1)
    for case, choices in chosen.items():
        measure.free_memory()
        inputs = [case.oriented(data.inputs(case)) for _ in range(measure.INPUT_SETS)]
        functions = [contenders.with_torch(case), *(contenders.with_numba_tc(case, x) for x in configs[case])]
        graphs = {index: timing.Graph(function, inputs, 5e-4) for index, function in enumerate(functions)}
        eager, default, *times = timing.medians(graphs, samples=3).values()
        del graphs
        print(f"{case}: {default * 1e6:.1f} µs, {eager / default:.2f} × eager", flush=True)
        for choice, seconds in zip(choices, times):
            print(f"{seconds * 1e6:10.1f} µs, estimated {choice}", flush=True)
        timed = [(vars(x.config), took) for x, took in zip(choices, times) if isinstance(x.config, Hopper)]
        with options.file.open("a") as file:
            facts = vars(gpu) | {"target": gpu.target.name}
            print(json.dumps({"gpu": facts, "case": vars(case), "timed": timed}), file=file)


def frozen(item: Any) -> Any:
    """JSON's lists as the tuples that they were."""
    if isinstance(item, dict):
        return {key: frozen(value) for key, value in item.items()}
    return tuple(map(frozen, item)) if isinstance(item, list) else item


def fit(options: argparse.Namespace) -> None:
    from scipy.optimize import least_squares

    rows = [frozen(json.loads(line)) for line in options.file.read_text().splitlines()]
    rows = [row for row in rows if row["timed"]]
    times = [np.array([seconds for _, seconds in row["timed"]]) for row in rows]
    models = []
    for row in rows:
        gpu = Gpu(**row["gpu"])
        problem = plan(Case(**row["case"]), gpu).problems[0]
        models.append([Hopper(**config).estimator(problem, gpu) for config, _ in row["timed"]])
    first = np.array(dataclasses.astuple(hopper_costs.FITTED))

    def estimates(factors: np.ndarray) -> list[np.ndarray]:
        constants = hopper_costs.Constants(*map(float, factors * first))
        return [np.array([model(constants) for model in each]) for each in models]

    def residuals(factors: np.ndarray) -> np.ndarray:
        """The ranking within a case counts most, and that of its fast configurations above all."""
        parts = [0.03 * (factors - 1)]
        for estimate, measured in zip(estimates(factors), times):
            errors, weights = np.log(estimate / measured), np.maximum((measured.min() / measured) ** 2, 0.2)
            parts.append(weights * (errors - 0.6 * np.average(errors, weights=weights)))
        return np.concatenate(parts)

    factors = least_squares(residuals, np.ones(len(first)), bounds=(0, 10), loss="soft_l1", f_scale=0.04).x
    for field, value in zip(dataclasses.fields(hopper_costs.Constants), factors * first):
        print(f"{field.name} = {value:.3g}")
    found = estimates(factors)
    losses = [measured[estimate.argmin()] / measured.min() for estimate, measured in zip(found, times)]
    for row, loss in zip(rows, losses):
        if loss > 1.05:
            print(f"{Case(**row['case'])}: its choice takes {loss:.2f} × the best time")
    error = np.median(abs(np.log(np.concatenate(found) / np.concatenate(times))))
    print(f"{len(rows)} cases: median error {error:.1%}, mean loss {np.mean(losses) - 1:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.calibration",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("action", choices=["time", "fit"])
    parser.add_argument("file", type=Path, help="a line of JSON for each case")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--seeds", nargs="+", type=int, default=[11])
    source.add_argument("--products", nargs="+", type=named, help="to time in place of drawn ones")
    parser.add_argument("--count", type=int, default=8, help="of Hopper configurations for each case")
    options = parser.parse_args()
    (time_all if options.action == "time" else fit)(options)


if __name__ == "__main__":
    main()
