# SPDX-License-Identifier: BSD-3-Clause
import json
import os
import subprocess

import pytest

from gateways import PATIENCE, SINK, command

TWO_PORTS = [SINK, "net_null1"]


def run(ports, options, status=0, eal=()):
    program, *rest = command(ports, options)
    done = subprocess.run([program, *eal, *rest], capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def test_help_has_examples_and_there_is_a_version():
    assert "Examples:" in run([], "--help").stdout
    assert run([], "--version").stdout.startswith("rdmadev-gateway ")


@pytest.mark.parametrize("ports, options, words", [
    ([], "", "--listen ADDRESS"),
    ([], "--listen a --connect b", "both"),
    ([], "--listen a --mtu 16001", "--mtu"),
    ([], "--listen a --burst 257", "256"),
    ([], "--listen a --hold never", "--hold"),
    ([], "--listen a --stats-period 0", "0.01 or more"),
    ([], "--listen a --queue 2", "--queues"),
    ([], "--listen a --vdev net_tap0", "before '--'"),
    ([], "--listen a --port 0 --port 1 --queues 33", "more than 64"),
    ([], "--listen {}", "--vdev net_tap0"),
    (TWO_PORTS, "--listen {}", "net_null0, net_null1"),
    (TWO_PORTS, "--listen {} --port net_nul1", "net_null1"),
    (TWO_PORTS, "--listen {} --port 1 --port net_null1", "named twice"),
    (["net_pcap0,tx_pcap=/dev/null"], "--listen {} --queues 2", "has 1 queue, not 2"),
    ([SINK], "--listen {} --device shm9", "shm0"),
    ([SINK], "--connect " + "x" * 81, "1 to 80 bytes"),
], ids=lambda value: value[:30] if isinstance(value, str) else "")
def test_a_mistake_gets_its_cause_and_remedy(ports, options, words, address):
    lines = [line for line in run(ports, options.format(address), 1).stderr.splitlines() if "hugepages" not in line]
    assert len(lines) == 2 and words in "\n".join(lines), lines


def test_a_port_may_have_capitals_in_its_name(address):
    done = run(["net_null_lan", "net_null_LAN"], f"--listen {address} --port net_null_LAN --duration 0 --json")
    assert [port["name"] for port in json.loads(done.stdout)["ports"]] == ["net_null_LAN"]


def test_too_few_lcores_are_an_error_in_json_too(address):
    one_lcore = [f"--lcores=0@{min(os.sched_getaffinity(0))}"]
    report = json.loads(run([SINK], f"--listen {address} --queues 2 --json", 1, one_lcore).stdout)
    assert "2 queues need as many lcores" in report["error"]


def test_options_that_cannot_be_parsed_fail_in_json_too():
    report = json.loads(run([], "--json --listen", 1).stdout)
    assert "--listen" in report["error"] and "--help" in report["remedy"]


def test_people_get_rates_and_a_summary(address):
    lines = run([SINK], f"--listen {address} --stats-period 0.01 --duration 0.2").stdout.splitlines()
    assert lines[0].endswith(f"listening on {address}")
    assert all("pps" in line for line in lines[1:-1])
    assert lines[-1] == "to the peer: 0 frames, none dropped; from the peer: 0 frames, none dropped"
