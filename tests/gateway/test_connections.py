# SPDX-License-Identifier: BSD-3-Clause
"""Peers that die, fall silent or disagree."""

import math
import shutil
import signal
import subprocess

import pytest

from gateways import PATIENCE, SINK, SOURCE, drops
from idling import SPARE_LCORE, assert_idles


@pytest.mark.parametrize("survivor_role, victim_role", [("--listen", "--connect"), ("--connect", "--listen")])
def test_traffic_resumes_each_time_that_the_peer_is_killed(start, address, survivor_role, victim_role):
    survivor = start(f"{survivor_role} {address} --hold 0.01", SOURCE)
    for life in (1, 2):
        victim = start(f"{victim_role} {address}", SOURCE)
        victim.until_delivered(10_000)
        survivor.until(lambda report: report["connections"] == life)
        victim.kill()
        lost = survivor.until(lambda report: not report["lanes"][0]["connected"])
        assert lost["to_port"]["passed"] > 0
        dropped = lost["to_peer"]["dropped"]["no_connection"]
        survivor.until(lambda report: report["to_peer"]["dropped"]["no_connection"] > dropped)
    assert survivor.stop()["connections"] == 2
    assert survivor.log.count("connection lost") == 2


def test_attempts_back_off_and_the_port_waits_for_the_first_connection(start, address):
    early = start(f"--connect {address}", SOURCE)
    report = early.until(lambda report: report["attempts"] >= 5)
    seconds = early.until_running()["seconds"]
    # The shortest waits are 37.5 ms, doubling up to 1.5 s.
    assert report["attempts"] <= 1 + math.log2(1 + seconds / 0.0375) + seconds // 1.5
    assert report["to_peer"]["read"] == 0
    assert early.log.count("not connected") == 1
    start(f"--listen {address}", SINK).until_delivered(1)


def test_a_newer_peer_replaces_one_that_has_fallen_silent(start, address):
    listener = start(f"--listen {address}", SINK)
    silent = start(f"--connect {address}", SINK)
    listener.until(lambda report: report["connections"] == 1)
    silent.process.send_signal(signal.SIGSTOP)
    start(f"--connect {address}", SOURCE)
    assert listener.until_delivered(1)["connections"] == 2
    assert "closed for a newer peer" in listener.log


def test_a_peer_that_disagrees_is_told_why_and_disturbs_nothing(start, address):
    listener = start(f"--listen {address}", SINK)
    start(f"--connect {address}", SINK)
    listener.until(lambda report: report["connections"] == 1)
    for options, words in [("--mtu 9000", "--mtu is 9000 here and 1500"), ("--queues 2", "--queues is 2 here and 1"),
                           ("--port 0 --port 1", "ports is 2 here and 1")]:
        ports = [SINK, "net_null1"] if "--port" in options else [SINK]
        assert words in start(f"--connect {address} {options}", *ports).finish(status=1)["error"]
    report = listener.stop()
    assert report["connections"] == 1 and report["rejected"] >= 3


@pytest.mark.skipif(not shutil.which("rdmadev-rping"), reason="the examples are not built")
def test_a_peer_that_is_no_gateway_is_rejected(start, address):
    listener = start(f"--listen {address}", SINK)
    listener.until_running()
    subprocess.run(["rdmadev-rping", "shm0", "connect", address, "1", "64"], timeout=PATIENCE)
    report = listener.stop()
    assert (report["rejected"], report["connections"]) == (1, 0) and "not a gateway" in listener.log


def test_an_interrupt_under_load_accounts_for_every_frame(start, address):
    sink = start(f"--listen {address} --hold forever", SINK)
    source = start(f"--connect {address} --hold forever", SOURCE)
    sink.until_delivered(100_000)
    sent = source.stop()
    sink.until(lambda report: not report["lanes"][0]["connected"])
    arrived = sink.stop()
    assert not drops(arrived, "to_port")
    unsure = sent["to_peer"]["dropped"]["in_flight"]  # 0, unless the sink got no CPU for a second
    assert sent["to_peer"]["passed"] <= arrived["to_port"]["passed"] <= sent["to_peer"]["passed"] + unsure


def test_an_idle_gateway_takes_under_two_percent_of_a_cpu(start, address):
    # Not through `start`, whose reports would be counted.
    command = ["rdmadev-gateway", SPARE_LCORE, f"--vdev={SINK}", "--", "--connect", address, "--json", "--duration=99"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as idle:
        try:
            start(f"--listen {address}", SINK)
            assert any("connected to" in line for line in idle.stderr)
            assert_idles(idle.pid)
        finally:
            idle.kill()
