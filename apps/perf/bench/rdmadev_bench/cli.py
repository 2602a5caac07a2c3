# SPDX-License-Identifier: BSD-3-Clause
"""The command line of rdmadev-bench."""

import argparse
import json
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from . import __doc__ as summary
from . import compare, plots, sweep
from .errors import Refusal
from .results import VERSION, Results
from .runner import Perf, run_points

AXES = {"nb-cores": "lcores that post", "burst": "requests a post", "size": "bytes a message", "qps": "QPs in all",
        "depth": "requests in flight on a QP", "numa": "of near, far and spread"}

EXAMPLES = """examples:
  rdmadev-bench sweep                                     # each axis in turn, on shm0
  rdmadev-bench sweep -d mlx5_0 --verbs --nb-cores 1,2,4,8 --numa near,far -o new.json
  rdmadev-bench -l 8-15 -- sweep --test bandwidth --size 4K,64K,1M --mode read
  rdmadev-bench compare old.json new.json"""


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)  # or a new option could break a script that abbreviates

    def error(self, message: str) -> NoReturn:
        raise Refusal(message, f"`{self.prog} --help` lists the options.")


def word_list(text: str) -> list[str]:
    return list(dict.fromkeys(text.split(",")))


def percentage(text: str) -> float:
    if not 0 <= float(text) <= 1000:
        raise ValueError(text)
    return float(text) / 100


def make_parser() -> Parser:
    parser = Parser(prog="rdmadev-bench", usage="%(prog)s [EAL options --] COMMAND [options]", description=summary,
                    epilog=EXAMPLES, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", prog=parser.prog)

    run = commands.add_parser("sweep", help="measure, save and plot", description="Measures every combination of the "
                              "lists given, such as --burst 1,8,32. With none, it sweeps each axis in turn.")
    for name, meaning in AXES.items():
        run.add_argument(f"--{name}", dest=name, type=word_list, metavar="LIST", help=meaning)
    run.add_argument("--mode", type=word_list, metavar="LIST", help="of send, write, read and atomic")
    run.add_argument("--test", choices=["rate", "bandwidth", "latency"], help="rate by default")
    run.add_argument("-d", "--device", metavar="NAME", help="shm0 by default")
    run.add_argument("--responder", choices=["own", "same"], help="its lcores; own if every point has enough")
    run.add_argument("--rounds", metavar="N", help="of a point (5)")
    run.add_argument("-D", "--duration", metavar="SECONDS", help="of a round (0.2)")
    run.add_argument("--verbs", action="store_true", help="run tuned libibverbs too")
    run.add_argument("--verify", action="store_true", help="check every payload")
    run.add_argument("--no-share", action="store_true", help="on shm, keep the buffers private")
    run.add_argument("-o", "--output", type=Path, metavar="FILE", help="named for the time by default")
    run.add_argument("--no-plots", action="store_true", help="they go to the folder FILE.plots, less its suffix")
    run.add_argument("--json", action="store_true", help="print the results too")

    plot = commands.add_parser("plot", help="draw a result file")
    plot.add_argument("file", type=Path)
    plot.add_argument("-o", "--output", type=Path, metavar="FOLDER", help="FILE.plots by default, less its suffix")
    plot.add_argument("--format", choices=["svg", "png"], default="svg", help="svg by default")

    contrast = commands.add_parser("compare", help="compare two result files",
                                   description="Exits with 1 if a figure is worse: by more than the tolerance, and in "
                                               "every round.")
    contrast.add_argument("old", type=Path)
    contrast.add_argument("new", type=Path)
    contrast.add_argument("--tolerance", type=percentage, default=0.05, metavar="PERCENT", help="5 by default")
    contrast.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def plots_folder(results: Results) -> Path:
    return results.path.parent / f"{results.path.stem}.plots"


def run_sweep(given: argparse.Namespace, eal_options: list[str]) -> int:
    options = vars(given)
    perf = Perf(eal_options=eal_options)
    if not given.no_plots:
        try:
            plots.new_page()
        except Refusal as refusal:
            raise Refusal(refusal.cause, "Install python3-matplotlib, or give --no-plots.") from None
    shared = [f"--{name}={options[name]}" for name in ("device", "rounds", "duration") if options[name] is not None]
    shared += [f"--{name.replace('_', '-')}" for name in ("verbs", "verify", "no_share") if options[name]]
    if given.test or any(options[name] for name in AXES):
        axes = {name: options[name] for name in ("mode", *AXES) if options[name]}
        sweeps = [sweep.Sweep(given.test or "rate", given.test or "rate", axes)]
    else:
        sweeps = sweep.standard_sweeps(perf, shared, given.mode, given.responder)
    print("Checking that every point fits this machine", file=sys.stderr, flush=True)
    points = [point for each in sweeps for point in sweep.checked_points(perf, each, shared, given.responder)]

    results = run_points(perf, points, given.output or Path(time.strftime("rdmadev-bench-%Y%m%d-%H%M%S.json")))
    for path in [results.path, *([] if given.no_plots else plots.draw(results, plots_folder(results)))]:
        print(path, file=sys.stderr if given.json else sys.stdout)
    if given.json:
        print(json.dumps(results.content))
    return 0


def run_plot(given: argparse.Namespace) -> int:
    results = Results.load(given.file)
    paths = plots.draw(results, given.output or plots_folder(results), given.format)
    if not paths:
        raise Refusal(f"{given.file} has nothing to draw", "Sweep over lcores, bursts, sizes or QPs.")
    print(*paths, sep="\n")
    return 0


def run_compare(given: argparse.Namespace) -> int:
    old, new = Results.load(given.old), Results.load(given.new)
    rows = compare.compare(old, new, given.tolerance)
    if given.json:
        print(json.dumps({"version": VERSION, "old": old.description(), "new": new.description(), "rows": rows}))
    else:
        for line in compare.as_lines(old, new, rows):
            print("".join(letter if letter.isprintable() else "?" for letter in line))
    return 1 if any(row["verdict"] == "worse" for row in rows) else 0


def dispatch() -> int:
    words = sys.argv[1:]
    eal_options = words[:words.index("--")] if "--" in words else []
    given = make_parser().parse_args(words[words.index("--") + 1:] if "--" in words else words)
    if given.version:
        print(Perf().version().replace("rdmadev-perf", "rdmadev-bench"))
        return 0
    if given.command is None:
        raise Refusal("no command was given", "Give sweep, plot or compare; --help says more.")
    if given.command == "sweep":
        return run_sweep(given, eal_options)
    return run_plot(given) if given.command == "plot" else run_compare(given)


def run_program(name: str, body: Callable[[], int]) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        sys.exit(body())
    except (Refusal, KeyboardInterrupt) as error:
        refusal = error if isinstance(error, Refusal) else Refusal("interrupted", "")
        if "--json" in sys.argv:
            print(json.dumps({"error": refusal.cause, "remedy": refusal.remedy}))
        sys.exit(f"{name}: {refusal}")


def main() -> NoReturn:
    run_program("rdmadev-bench", dispatch)
