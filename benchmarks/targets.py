# SPDX-License-Identifier: BSD-3-Clause
"""Holds the library to its targets for cost and for scaling, and draws the standard sweeps. `./dev bench` runs it."""

import argparse
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from rdmadev_bench import cli, plots, sweep
from rdmadev_bench.errors import Refusal
from rdmadev_bench.results import Report, Results
from rdmadev_bench.runner import Perf, Point, run_points

# Stock's instructions over ours.
CELLS = [("write", 32), ("send", 32), ("receive", 32), ("mixed", 32), ("write", 1)]
COST_TARGETS: dict[str, list[float]] = {
    "mlx5": [5, 5, 4, 2.5, 2],
    "qelr": [6, 6, 4, 3, 2],
    "pvrdma": [3, 3, 3, 1.5, 1.3],
    "siw": [3, 3, 1.5, 2, 1.3],
    "ipath": [3, 3, 1.5, 2, 1.5],
}
IN_C = 1.1  # instructions through the C interface, over those through the C++ one
TWO_LCORES = 1.9
MANY_QPS = 1.3
IDLE_POLL = 1.01  # "does not grow"
SET_UP = 1.5  # "linear": a QP's share at the most QPs, over its share at a tenth of them
MOST_QPS = 10_000
CHANNEL = 0.8  # of the raw SEND rate


@dataclass
class Bench:
    build: Path
    output: Path
    nics: list[str]
    missed: bool = False

    @property
    def perf(self) -> Perf:
        return Perf(self.build / "apps/perf/rdmadev-perf")

    def run(self, name: str, points: list[Point]) -> list[Report]:
        path = self.output / f"{name}.json"
        path.unlink(missing_ok=True)
        return [point["report"] for point in run_points(self.perf, points, path).points]

    def draw(self, name: str) -> None:
        plots.draw(Results.load(self.output / f"{name}.json"), self.output)

    def judge(self, ratio: float, target: float, at_most: bool = False) -> str:
        met = ratio <= target if at_most else ratio >= target
        self.missed = self.missed or not met
        return f"{ratio:.2f} | {'at most ' if at_most else ''}{target:g}{'' if met else ', missed'}"


def print_table(headings: str, rows: list[str]) -> None:
    print("", f"| {headings} |", "|---" * (headings.count("|") + 1) + "|", *(f"| {row} |" for row in rows), "",
          sep="\n", flush=True)


def sweeps(bench: Bench) -> None:
    bench.run("sweeps", [point for each in sweep.standard_sweeps(bench.perf, [], None, None)
                         for point in sweep.checked_points(bench.perf, each, [], None)])
    bench.draw("sweeps")


def cost(bench: Bench) -> None:
    lines = []
    for report in bench.run("cost", [Point("cost", ["cost", f"--nic={nic}"]) for nic in bench.nics]):
        rows = {(row["case"], row["burst"]): row for row in report["rows"]}
        for (case, burst), target in zip(CELLS, COST_TARGETS[report["nic"]]):
            ours, stock = rows[case, burst]["ours"], rows[case, burst]["stock"]
            times = [f"{ours[time]:.1f} / {stock[time]:.1f} | {stock[time] / ours[time]:.1f}"
                     for time in ("ns", "ns_flushed")]
            lines.append(" | ".join([
                report["nic"], f"`{case}`", str(burst), f"{ours['instructions']:.1f} / {stock['instructions']:.1f}",
                bench.judge(stock["instructions"] / ours["instructions"], target), *times,
                f"{ours['doorbells']:.2g} / {stock['doorbells']:.2g}" if "doorbells" in ours else ""]))
    print_table("Simulated NIC | Case | Burst | Instructions, ours / stock | Ratio | Target | Warm ns | Ratio | "
                "Flushed ns | Ratio | Doorbells", lines)
    bench.draw("cost")


def in_c(bench: Bench) -> None:
    interfaces: list[list[str]] = [[], ["--in-c"]]
    reports = bench.run("in-c", [
        Point("in-c", ["cost", f"--nic={nic}", "--burst=32", "--measure=instructions", "--no-stock", *interface])
        for nic in bench.nics for interface in interfaces])
    lines = []
    for cpp, c in zip(reports[::2], reports[1::2]):
        ratio, case = max((theirs["ours"]["instructions"] / ours["ours"]["instructions"], ours["case"])
                          for ours, theirs in zip(cpp["rows"], c["rows"]))
        lines.append(f"{cpp['nic']} | `{case}` | {bench.judge(ratio, IN_C, at_most=True)}")
    print_table("Simulated NIC | Worst case at burst 32 | Instructions in C, over C++ | Target", lines)


def lcores(bench: Bench) -> None:
    """Short runs take turns, and the median pair counts, since a machine's speed drifts."""
    operations, pairs = ["write", "send"], 21
    reports = iter(bench.run("lcores", [
        Point("lcores", ["rate", f"--mode={operation}", f"--nb-cores={count}", "--responder=same", "--rounds=3",
                         "--duration=0.05"]) for operation in operations for _ in range(pairs) for count in (1, 2)]))
    lines = []
    for operation in operations:
        rates = [[next(reports)["rows"][0]["requests_per_second"] / 1e6 for _ in range(2)] for _ in range(pairs)]
        ranked = sorted((two / one, one, two) for one, two in rates)
        ratio, one, two = ranked[pairs // 2]
        lines.append(f"`{operation}` | {one:.1f} | {two:.1f} | {bench.judge(ratio, TWO_LCORES)} | "
                     f"{ranked[0][0]:.2f} to {ranked[-1][0]:.2f}")
    print_table("shm, 64 B, burst 32 | M/s on one lcore | On two | Ratio | Target | Range of the pairs", lines)


def channel(bench: Bench) -> None:
    """As for `lcores`, the median of many short rounds counts."""
    done = subprocess.run([bench.build / "benchmarks/channel-rate", "201", "500000"], capture_output=True, text=True)
    if done.returncode != 0:
        raise Refusal(done.stderr.strip(), "See benchmarks/channel_rate.cpp.")
    (bench.output / "channel.json").write_text(done.stdout)
    lines = []
    for raw_kind, title in ("packed", "Packed buffers, used again as they are"), ("mbufs", "mbufs from a pool"):
        ranked = sorted((each["channel"] / each[raw_kind], each[raw_kind] / 1e6, each["channel"] / 1e6)
                        for each in json.loads(done.stdout)["rounds"])
        lower, (ratio, raw, ours), upper = (ranked[len(ranked) * quarter // 4] for quarter in (1, 2, 3))
        lines.append(f"{title} | {raw:.1f} | {ours:.1f} | {bench.judge(ratio, CHANNEL)} | "
                     f"{lower[0]:.2f} to {upper[0]:.2f}")
    print_table("Raw SENDs of | M/s | Through a channel | Ratio | Target | Middle half of the rounds", lines)


def many_qps(bench: Bench) -> None:
    reports = bench.run("many-qps", [
        Point("many-qps", ["cost", f"--nic={nic}", f"--qps={count}", "--case=write,receive,idle", "--burst=1,32",
                           "--measure=instructions", "--no-stock"]) for nic in bench.nics for count in (1, 1000)])
    lines = []
    for one, many in zip(reports[::2], reports[1::2]):
        for alone, crowded in zip(one["rows"], many["rows"]):
            few, most, idle = alone["ours"]["instructions"], crowded["ours"]["instructions"], alone["case"] == "idle"
            if not idle or alone["burst"] == 32:
                lines.append(f"{one['nic']} | `{alone['case']}` | {alone['burst']} | {few:.1f} | {most:.1f} | "
                             f"{bench.judge(most / few, IDLE_POLL if idle else MANY_QPS, at_most=True)}")
    print_table("Simulated NIC | Case | Burst | Instructions with 1 QP | With 1,000 | Ratio | Target", lines)


def set_up(bench: Bench) -> None:
    """Each connection is two QPs, both in this process. shm takes a descriptor for each."""
    counts = [MOST_QPS // 100, MOST_QPS // 10, MOST_QPS]
    reports = bench.run("set-up", [
        Point("set-up", ["rate", f"--qps={count // 2}", "--depth=16", "--iters=16",
                         "--rounds=1", "--verify"]) for count in counts])
    shares = {"µs to create": [each["setup"]["create_seconds"] * 1e6 for each in reports],
              "µs to connect": [each["setup"]["connect_seconds"] * 1e6 for each in reports],
              "KiB resident": [each["setup"]["resident_bytes"] / 1024 for each in reports]}
    lines = []
    for title, totals in shares.items():
        each = [total / count for total, count in zip(totals, counts)]
        lines.append(" | ".join([title, *(f"{share:.0f}" for share in each),
                                 bench.judge(each[-1] / each[-2], SET_UP, at_most=True)]))
    print_table(f"shm, for each QP | {' | '.join(f'Of {count:,}' for count in counts)} | Growth | Target", lines)


def nvmf(bench: Bench) -> None:
    run_script(bench, "nvmf_beside_fio.py")


def gateway(bench: Bench) -> None:
    run_script(bench, "gateway_beside_memif.py")


def ucx(bench: Bench) -> None:
    run_script(bench, "shm_beside_ucx.py")


def run_script(bench: Bench, name: str) -> None:
    script = Path(__file__).with_name(name)
    bench.missed = subprocess.run([sys.executable, script, "--build", bench.build]).returncode != 0 or bench.missed


PARTS = {"sweeps": sweeps, "cost": cost, "in-c": in_c, "lcores": lcores, "many-qps": many_qps, "set-up": set_up,
         "ucx": ucx, "channel": channel, "nvmf": nvmf, "gateway": gateway}


def main() -> int:
    parser = cli.Parser(prog="./dev bench", description=__doc__, epilog="Exits with 1 if a target is missed.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--nic", action="append", choices=COST_TARGETS, help="only this family; may be repeated")
    parser.add_argument("--output", type=Path, metavar="FOLDER", help="for results and plots; build/bench by default")
    given = parser.parse_args()
    if unknown := [part for part in given.parts if part not in PARTS]:
        parser.error(f"there is no part '{unknown[0]}'; choose from {', '.join(PARTS)}")
    bench = Bench(given.build, given.output or given.build / "bench", given.nic or list(COST_TARGETS))
    try:
        bench.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot create {bench.output}: {error.strerror}")
    for part in given.parts or PARTS:
        try:
            PARTS[part](bench)
        except Refusal as refusal:  # the other parts may still fit this machine
            print(f"{part} did not run: {refusal}", file=sys.stderr)
            bench.missed = True
    print(f"Results and plots are in {bench.output}")
    return 1 if bench.missed else 0


if __name__ == "__main__":
    cli.run_program("./dev bench", main)
