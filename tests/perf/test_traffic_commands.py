# SPDX-License-Identifier: BSD-3-Clause
import csv
import os
import signal
import time
import uuid
from pathlib import Path

import pytest
from measuring import BRIEFLY, PATIENCE, complaint, report, run, started

OPERATIONS = ["send", "write", "read", "atomic"]


@pytest.mark.parametrize("sharing", ["", "--no-share"])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_rate_verifies_whole_bursts_on_every_qp(operation, sharing):
    found = report(f"rdmadev-perf rate --mode {operation} -l 7 -t 30 -q 3 -n 1000 --rounds 2 --verify {sharing}")
    row, = found["rows"]
    assert row["requests"] == 1001 * 3 * 2
    assert len(row["rounds"]) == 2 and row["cycles"] > 0
    assert row["spread"] == pytest.approx(abs(row["rounds"][0] - row["rounds"][1]) / row["requests_per_second"])
    assert row["bytes_per_second"] == pytest.approx(row["requests_per_second"] * found["size"])
    assert (found["nature"], found["verified"], found["shareable"]) == ("software", True, not sharing)


def test_a_burst_rings_one_doorbell():
    assert report(f"rdmadev-perf rate --burst 16 {BRIEFLY}")["rows"][0]["doorbells"] == 1 / 16


@pytest.mark.parametrize("operation, kind", zip(OPERATIONS, ["one way", "one way", "round trip", "round trip"]))
def test_latency_says_which_it_is(operation, kind):
    verify = "" if operation == "write" else "--verify"
    row, = report(f"rdmadev-perf latency --mode {operation} -q 2 -n 500 --rounds 1 {verify}",
                  "--responder=same")["rows"]
    assert (row["latency"], row["requests"]) == (kind, 1000)
    assert list(row["latency_ns"]) == ["min", "p50", "p90", "p99", "p99.9", "max"]
    assert list(row["latency_ns"].values()) == sorted(row["latency_ns"].values())
    legs = 2 if kind == "one way" else 1
    assert 0 < row["latency_ns"]["min"] * legs <= 1e9 / row["requests_per_second"]


def test_each_lcore_takes_its_share_of_the_qps():
    cpu = min(os.sched_getaffinity(0))
    found = report(f"rdmadev-perf --lcores (0-2)@{cpu} -- bandwidth --nb-cores 3 -q 4 -s 5000 --verify {BRIEFLY}")
    assert found["rows"][0]["requests"] == 4 * 64
    assert found["responder"] == "same lcores"
    assert [lcore["cpu"] for lcore in found["initiator_lcores"]] == [cpu] * 3


def test_table_and_csv():
    assert "ns, round trip" in run(f"rdmadev-perf latency --mode read {BRIEFLY}").stdout
    line, = csv.DictReader(run(f"rdmadev-perf bandwidth --csv {BRIEFLY}").stdout.splitlines())
    assert (line["library"], line["size"], line["requests"]) == ("rdmadev", "65536", "64")


def test_a_check_in_csv_has_the_settings():
    line, = csv.DictReader(run("rdmadev-perf bandwidth --check --csv").stdout.splitlines())
    assert line["size"] == "65536"


@pytest.mark.parametrize("test", ["rate --mode write --verify", "latency --mode write", "bandwidth --verify"])
def test_a_listener_follows_its_connector(test):
    name = uuid.uuid4().hex
    with started(f"rdmadev-perf rate --json --listen {name}") as listener:
        assert any("listening" in line for line in listener.stderr)
        found = report(f"rdmadev-perf {test} --connect {name} -q 2 {BRIEFLY}")
        output, _ = listener.communicate(timeout=PATIENCE)
    assert listener.returncode == 0 and f'"command":"{test.split()[0]}"' in output
    assert (found["responder"], found["rows"][0]["requests"]) == ("another process", 128)


@pytest.mark.parametrize("victim, stop", [(0, signal.SIGKILL), (1, signal.SIGKILL), (1, signal.SIGINT)])
def test_either_end_notices_that_the_other_has_gone(victim, stop):
    name = uuid.uuid4().hex
    with started(f"rdmadev-perf rate --listen {name}") as listener, \
            started(f"rdmadev-perf rate --connect {name} --mode write -D 100") as connector:
        deadline = time.monotonic() + PATIENCE
        while Path("/proc/net/unix").read_text().count(name) < 3 and time.monotonic() < deadline:
            time.sleep(0.01)  # until it listens, and has accepted the control QP and the other
        ends = [listener, connector]
        ends.pop(victim).send_signal(stop)
        _, errors = ends[0].communicate(timeout=PATIENCE)
    assert ends[0].returncode == 1 and "rdmadev-perf: " in errors


@pytest.mark.parametrize("arguments, words", [
    ("", "no command"),
    ("rat", "rate"),
    ("rate --burts 3", "--burst"),
    ("rate --burst 64 -t 8", "a depth of 8"),
    ("rate -s 0", "--size: 0"),
    ("rate -D 0", "no time"),
    ("rate -D 1 -n 5", "exclude"),
    ("rate --json --csv", "one of them"),
    ("rate --mode atomic -s 16", "an atomic"),
    ("rate --verbs", "cannot drive shm0"),
    ("rate --nb-cores 128", "lcores, and has"),
    ("bandwidth -s 1G -q 60000", "--qps"),
    ("bandwidth -s 1G -q 1000 --verify", "half of memory"),
    ("latency --mode write --verify", "last byte"),
    ("cost", "--nic"),
    ("cost --nic siw --no-huge", "unknown option"),
    ("cost --nic siw --burst 3", "power of two"),
    ("cost --nic siw --case wrte", "write"),
])
def test_bad_input_is_refused_with_a_remedy(arguments, words):
    assert words in complaint(f"rdmadev-perf {arguments}")


def test_a_failure_is_json_too():
    assert "nosuch" in report("rdmadev-perf rate -d nosuch", status=1)["error"]
