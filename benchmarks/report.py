"""Ratios, tables and the plot, from the rows that a run saves."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.cases import ELEMENTS, TARGETS, Case

OURS, PEERS = "numba_tc", ("eager", "compile", "jax")
STEP = "step "
"""How the name of each product in the ladder of examples starts."""
Row = dict[str, Any]
Measured = tuple[str, float, str, str, float | None]
"""What was measured, our figure, its unit, the peer and the peer's figure."""

HEADER = (
    "| family | case | numba_tc µs | eager µs | compile µs | JAX µs | × eager | × best | of floor | error |\n"
    + "|---" * 2
    + "|--:" * 8
    + "|"
)


def row_of(case: Case, outcomes: dict[str, dict[str, Any]]) -> Row:
    """A contender counts only if it is accurate enough."""
    tolerance = ELEMENTS[case.dtype].tolerance
    counted = {name: got["seconds"] for name, got in outcomes.items() if got.get("error", 1) <= tolerance}
    row: Row = {"family": case.family, "case": str(case), "outcomes": outcomes, "counted": list(counted)}
    if ours := counted.pop(OURS, None):
        row["share_of_floor"] = case.floor_seconds / ours
        if counted:
            row["against_best"] = min(counted.values()) / ours
        if "eager" in counted:
            row["against_eager"] = counted["eager"] / ours
    return row


def _shown(value: float | None, spec: str) -> str:
    return "" if value is None else format(value, spec)


def line_of(row: Row) -> str:
    def microseconds(name: str) -> str:
        got = row["outcomes"].get(name)
        if got is None or "failure" in got:
            return "failed" if got else ""
        return f"{1e6 * got['seconds']:.1f}" + ("" if name in row["counted"] else " (inaccurate)")

    cells = [
        *(f"{row['family']:9}", f"{row['case']:34}"),
        *(f"{microseconds(name):>8}" for name in (OURS, *PEERS)),
        *(f"{_shown(row.get(key), '.2f'):>5}" for key in ("against_eager", "against_best")),
        _shown(row.get("share_of_floor"), "4.0%"),
        _shown(row["outcomes"].get(OURS, {}).get("error"), ".1e"),
    ]
    return f"| {' | '.join(cells)} |"


def family_means(rows: Iterable[Row], key: str) -> dict[str, float]:
    """A family with a case that has no ratio has no mean."""
    ratios: dict[str, list[Any]] = {}
    for row in rows:
        if row["family"] in TARGETS:
            ratios.setdefault(row["family"], []).append(row.get(key))
    return {family: geometric_mean(values) for family, values in ratios.items() if None not in values}


def summary(rows: list[Row]) -> str:
    eager, best = family_means(rows, "against_eager"), family_means(rows, "against_best")
    lines = ["| family | × eager | × best | target |", "|---|--:|--:|--:|"]
    lines += [
        f"| {name} | {_shown(eager.get(name), '.2f')} | {best[name]:.2f} | {TARGETS[name]} |" for name in best
    ]
    means = [_shown(geometric_mean(means.values()) if means else None, ".2f") for means in (eager, best)]
    return "\n".join([*lines, f"| geometric mean of {len(best)} | {means[0]} | {means[1]} | 1.5 |"])


def table_beyond(measured: Iterable[Measured]) -> str:
    lines = ["| what | numba_tc | peer |", "|---|--:|---|"]
    for what, ours, unit, peer, theirs in measured:
        lines.append(f"| {what} | {ours:.3g} {unit} | {f'{peer}, {theirs:.3g} {unit}' if peer else ''} |")
    return "\n".join(lines)


def plot(rows: list[Row], machine: str, path: Path) -> None:
    from matplotlib.figure import Figure

    best, eager = family_means(rows, "against_best"), family_means(rows, "against_eager")
    families = sorted(best, key=best.__getitem__)
    figure = Figure(figsize=(8, 1.4 + 0.42 * len(families)), layout="constrained")
    axes = figure.subplots()
    series = (
        ("PyTorch eager", eager, "#a9b4c0", 0.2),
        ("the best of eager, torch.compile and JAX", best, "#1f6fb2", -0.2),
    )
    for label, means, colour, shift in series:
        shown = [(index + shift, means[name]) for index, name in enumerate(families) if name in means]
        places, ratios = [place for place, _ in shown], [ratio for _, ratio in shown]
        bars = axes.barh(
            places, [ratio - 1 for ratio in ratios], 0.38, left=1, color=colour, label=f"against {label}"
        )
        axes.bar_label(bars, [f"{ratio:.2f}×" for ratio in ratios], padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.set_xlim(0.7 * min(1, *best.values()), 1.5 * max(1, *best.values(), *eager.values()))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_yticks(range(len(families)), families)
    axes.set_title(f"Speed of numba_tc on {machine}", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=150)


def plot_ladder(steps: list[Measured], machine: str, path: Path) -> None:
    from matplotlib.figure import Figure

    names = [step[0].partition(", ")[0] for step in steps]
    what, _, unit, peer, theirs = steps[-1]
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.subplots()
    colours = ["#1f6fb2"] * len(steps) + ["#a9b4c0"]
    bars = axes.barh([*names, peer], [*(step[1] for step in steps), theirs], color=colours)
    axes.bar_label(bars, fmt="{:.0f}", padding=3)
    axes.invert_yaxis()
    axes.set_xlabel(f"{unit}, {what.partition(', ')[2]}")
    axes.set_title(machine, loc="left", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=150)
