# SPDX-License-Identifier: BSD-3-Clause
"""Runs our programs on one family's model."""
import json
import os
from dataclasses import dataclass, replace
from functools import cache, cached_property

from mutant import build_mutant
from simulate import launcher, run
from table import Conformance, Setup

# Fields that name a process or a queue, and so are no part of what a driver wrote.
NAMES = ("pid", "qp", "queue")


@dataclass
class Played:
    report: dict
    events: list


def without_keys(data, keys):
    """Puts each key's place in the list where the key stands, in the same byte order."""
    words = [data[start:start + 4] for start in range(0, len(data), 4)]
    return b"".join(keys.get(word, word) for word in words)


def read_trace(path, keys):
    stand_ins = {key.to_bytes(4, order): (0xFEED0000 + place).to_bytes(4, order)
                 for place, key in enumerate(keys) for order in ("little", "big")}
    events = [json.loads(line) for line in path.read_text().splitlines()]
    return [{**event, "bytes": without_keys(bytes.fromhex(event["bytes"]), stand_ins)}
            for event in events if event["event"] != "command"]


def first_difference(ours, stock, differences):
    """Compares the events of each kind in their order. Returns words for the first that differs, or nothing."""
    def comparable(events, kind):
        return [" ".join(value.hex(" ", -4) if name == "bytes" else f"{name}={value}"
                         for name, value in event.items() if name not in NAMES)
                for event in events if event["event"] == kind]

    for difference in differences:
        ours, stock = difference.erase(ours), difference.erase(stock)
    for kind in sorted({event["event"] for event in ours + stock}, reverse=True):
        for place, (one, other) in enumerate(zip(comparable(ours, kind) + [None], comparable(stock, kind) + [None])):
            if one != other:
                return f"{kind} {place} differs:\n  ours:  {one}\n  stock: {other}"
    return ""


class Bench:
    """A run with `fault` uses the mutant library: 0 switches nothing on, and N the family's Nth fault."""

    def __init__(self, family, build, directory):
        self.family = family
        self.build = build
        self.directory = directory
        self.nic = family.nic or family.driver

    @cached_property
    def mutant(self):
        return build_mutant(self.build, self.family.driver, self.family.faults)

    def command(self, setup, program, arguments, sim_options=""):
        options = [setup.sim_options, sim_options, "--strict" * setup.strict,
                   f"--profile {setup.profile}" * bool(setup.profile)]
        device = ",".join(filter(None, [f"{self.nic}_0", setup.arguments]))
        return [*launcher(self.nic, " ".join(options)), self.build / program, "--device", device, *arguments]

    def run(self, setup, program, arguments, fault=None, sim_options=""):
        environment = {**os.environ, "PATH": f"{self.build / 'apps/sim'}:{os.environ['PATH']}"}
        environment.pop("GTEST_OUTPUT", None)  # the families would all write one file
        if fault is not None:
            environment.update(LD_LIBRARY_PATH=str(self.mutant), RDMADEV_FAULT=str(fault))
        # A fault that stalls a queue is caught by the deadline, unless `arguments` set a longer one.
        patience = ["--patience", "2"] if fault else []
        return run(self.command(setup, program, [*patience, *arguments], sim_options), env=environment,
                   cwd=self.directory)

    @cache
    def conformance(self, row, fault=None):
        result = self.run(row.setup, row.program,
                          ["--gtest_brief=1", f"--gtest_filter={row.filter}", *row.options.split()], fault)
        assert result.returncode == 0, result.stdout
        assert f"with the {self.family.driver} driver" in result.stdout, result.stdout
        assert "[  PASSED  ] 0 tests" not in result.stdout, result.stdout

    def conformance_through_verbs(self, profile="", tests="*"):
        self.through_verbs(Setup(profile, strict=False), Conformance.program, tests)

    def through_verbs(self, setup, program, tests="*"):
        """The verbs driver, on this family's stock provider."""
        result = self.run(replace(setup, arguments="driver=verbs"), program,
                          ["--gtest_brief=1", f"--gtest_filter={tests}"])
        assert result.returncode == 0 and "with the verbs driver" in result.stdout, result.stdout
        assert "[  PASSED  ] 0 tests" not in result.stdout, result.stdout

    @cache
    def play(self, stream, sender, receiver, fault=None):
        result = self.run(stream.setup, "tests/pmd/rdmadev-stream",
                          ["--sender", sender, "--receiver", receiver, *stream.options.split()], fault,
                          "--trace trace")
        assert result.returncode == 0, result.stdout
        report = last_json(result.stdout)
        drivers = {"ours": self.family.driver, "stock": "stock"}
        assert (report["sender"], report["receiver"]) == (drivers[sender], drivers[receiver]), report
        return Played(report, read_trace(self.directory / "trace", report["keys"]))

    def difference(self, stream, differences, fault=None):
        ours = self.play(stream, "ours", "ours", fault)
        sends = [event for event in ours.events if event["event"] == "wqe"]
        assert len(sends) >= ours.report["sends"], "the model's trace lacks `wqe` events"
        return first_difference(ours.events, self.play(stream, "stock", "stock").events, differences)


def last_json(output):
    """The JSON object among a program's other output."""
    return json.JSONDecoder().raw_decode(output, ("\n" + output).rindex("\n{"))[0]
