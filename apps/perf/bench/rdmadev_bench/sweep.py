# SPDX-License-Identifier: BSD-3-Clause
"""Turns lists of settings into points, and refuses those that cannot run here."""

import itertools
import math
from dataclasses import dataclass

from . import machine
from .errors import Refusal
from .runner import Perf, Point

MOST_POINTS = 10_000

Axes = dict[str, list[str]]  # by rdmadev-perf's option, without its dashes


@dataclass(frozen=True)
class Sweep:
    """Every combination of its axes."""

    name: str
    test: str
    axes: Axes

    def points(self, shared: list[str]) -> list[Point]:
        count = math.prod(len(values) for values in self.axes.values())
        if count > MOST_POINTS:
            raise Refusal(f"the sweep has {count} points; the limit is {MOST_POINTS}", "Shorten its lists.")
        choices = [[f"--{name}={value}" for value in values] for name, values in self.axes.items()]
        return [Point(self.name, [self.test, *chosen, *shared]) for chosen in itertools.product(*choices)]


def lcore_counts(most: int) -> list[str]:
    return [str(count) for count in sorted({most, *(1 << power for power in range(most.bit_length()))})]


def standard_sweeps(perf: Perf, shared: list[str], modes: list[str] | None, responder: str | None) -> list[Sweep]:
    """One axis at a time, as far as this machine goes. The user chose no axis, so each leaves out what cannot run."""
    def available(numa: str) -> int:
        lcores = int(perf.run(Point("", ["rate", f"--numa={numa}", *shared]), "--check")["lcores_available"])
        return max(lcores // 2, 1) if responder == "own" else lcores

    both = {"mode": modes or ["send", "write"]}
    sized = [name for name in both["mode"] if name != "atomic"]
    timed = [name for name in sized if name != "write" or "--verify" not in shared]
    sweeps = [
        Sweep("lcores", "rate", {**both, "nb-cores": lcore_counts(available("near"))}),
        Sweep("burst", "rate", {**both, "burst": ["1", "2", "4", "8", "16", "32", "64"]}),
        Sweep("size", "bandwidth", {"mode": sized, "size": ["256", "1K", "4K", "16K", "64K", "256K", "1M"]}),
        Sweep("qps", "rate", {**both, "qps": ["1", "4", "16", "64", "256"], "depth": ["64"]}),
        Sweep("latency", "latency", {"mode": timed, "size": ["8", "64", "512", "4K"]}),
        Sweep("latency", "latency", {"mode": [name for name in both["mode"] if name not in sized]}),
    ]
    if machine.describe()["numa_nodes"] > 1:
        try:
            counts = lcore_counts(available("far"))
        except Refusal:  # the EAL's options keep us to one node
            return sweeps
        sweeps.append(Sweep("numa", "rate", {"mode": both["mode"][-1:], "numa": ["near", "far", "spread"],
                                             "nb-cores": counts}))
    return sweeps


def checked_points(perf: Perf, sweep: Sweep, shared: list[str], responder: str | None) -> list[Point]:
    """A sweep keeps one placement throughout, or its points could not be compared."""
    if responder is None:
        fitted = {perf.run(point, "--check")["responder"] for point in sweep.points(shared)}
        return sweep.points([*shared, "--responder=same" if "same lcores" in fitted else "--responder=own"])
    points = sweep.points([*shared, f"--responder={responder}"])
    for point in points:
        perf.run(point, "--check")
    return points
