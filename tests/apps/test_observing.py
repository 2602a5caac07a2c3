# SPDX-License-Identifier: BSD-3-Clause
"""Looking into a running rdmadev-testpmd: telemetry, captures, and what it costs while idle."""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from idling import SPARE_LCORE, idles_for_a_while
from programs import PATIENCE, TESTPMD, complaint, report, run


@pytest.fixture
def telemetry(monkeypatch):
    """Asks DPDK's stock script about the first program that the test starts."""
    if not shutil.which("dpdk-telemetry.py"):
        pytest.skip("dpdk-telemetry.py is not installed; Debian has it in dpdk-dev")

    def ask(*commands):
        done = subprocess.run(["dpdk-telemetry.py"], input="\n".join(commands) + "\n", capture_output=True, text=True,
                              timeout=PATIENCE, check=True)
        replies = [reply for line in done.stdout.splitlines() for reply in json.loads(line).values()]
        assert len(replies) == len(commands), done.stdout
        return replies

    with tempfile.TemporaryDirectory(dir="/tmp") as directory:  # Short, for a socket's path.
        monkeypatch.setenv("RUNTIME_DIRECTORY", directory)
        yield ask


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_stock_telemetry_shows_what_was_moved(telemetry, spawn, address):
    listener = spawn("--keep-listening --listen", address)
    listener.expect("listening on")
    report(f"--no-telemetry -- --connect {address} --qps 2 --size 100 --count 1000")
    commands, devices, info, totals = telemetry("/", "/rdmadev/list", "/rdmadev/info,0", "/rdmadev/stats,0")
    assert (devices["ids"], info["name"], info["state"]) == ([0], "shm0", "up")
    assert totals["received_bytes"] == 100 * 1000 and totals["polls"] > 0
    ours = [command for command in commands if command.startswith("/rdmadev/")]
    assert len(ours) == 8
    for command, help_text in zip(ours, telemetry(*[f"/help,{command}" for command in ours])):
        assert f"Usage: {command}" in help_text[command]


def test_stock_telemetry_follows_running_queues(telemetry, spawn):
    spawn("--mode write --stats-period 0.02").wait_for_traffic()
    queues, cq, initiator = telemetry("/rdmadev/queue_list,0", "/rdmadev/cq_stats,0,0", "/rdmadev/queue_stats,0,0")
    assert queues == {"total": 2, "ids": [0, 1]} and cq["polls"] > 0 and cq["sleeps"] == 0
    assert (initiator["type"], initiator["state"], initiator["errors"]) == ("rc", "ready", 0)
    wait_for(lambda: telemetry("/rdmadev/queue_stats,0,0")[0]["send_bytes"] > initiator["send_bytes"])


def test_an_adaptive_listener_sleeps_while_its_peer_is_silent(telemetry, spawn, address):
    listener = spawn(SPARE_LCORE, "-- --adaptive --listen", address)
    connector = spawn(f"--no-telemetry -- --connect {address} --wait 60 --adaptive --mode echo --verify",
                      "--stats-period 0.02")
    connector.wait_for_traffic()
    connector.process.send_signal(signal.SIGSTOP)

    def totals():
        return telemetry("/rdmadev/stats,0")[0]

    # Load can only lower CPU time and the number of turns, and only lengthen the wait.
    def sleeps_for_a_while():
        began, before = time.monotonic(), totals()
        idled, after = idles_for_a_while(listener.process.pid), totals()
        return (after["sleeps"] > before["sleeps"] and idled
                and after["polls"] - before["polls"] < 5 * (time.monotonic() - began))

    wait_for(sleeps_for_a_while)
    received = totals()["received"]
    connector.process.send_signal(signal.SIGCONT)
    wait_for(lambda: totals()["received"] > received + 1000)
    connector.process.send_signal(signal.SIGINT)
    assert connector.finish()["operations"] == listener.finish()["operations"]


def test_a_capture_shows_what_led_up_to_a_failure():
    script = "start\ncapture start\ncapture show\nfail\nwait\ncapture stop\ncapture show\nshow xstats\n"
    output = run("-i --adaptive --mode write", input=script, status=1).stdout
    initiator, responder = re.split(r"connection 0, \w+:\n", output)[-2:]
    assert re.match(r"records: \d+ kept, \d+ dropped", initiator)
    assert re.search(r"us  event +failed forced\n.*us  event +closed\n", initiator, re.DOTALL)
    # The responder may be closed before it hears of the failure.
    assert re.search(r"us  complete receive flushed .*us  event +closed\n", responder, re.DOTALL)
    assert "failed forced" not in responder
    assert re.search(r"failed_forced +1 +0\n", output) and "failed_rejected" not in output


def test_a_capture_must_be_started_first():
    assert "nothing has been captured" in complaint("-i", input="start\ncapture show\n")


@pytest.mark.skipif(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") < 9 << 30,
                    reason="a run with 2 GiB messages needs 9 GiB of memory")
def test_a_signal_ends_the_set_up_of_large_buffers():
    def hold_a_signal():  # The program gets it as soon as it is ready for one.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        os.kill(os.getpid(), signal.SIGTERM)

    with subprocess.Popen([TESTPMD, "--size", "2G", "--json"],
                          stdout=subprocess.PIPE, preexec_fn=hold_a_signal) as program:
        _, status, usage = os.wait4(program.pid, 0)
        assert status == 0 and json.load(program.stdout)["interrupted"]
    assert usage.ru_maxrss << 10 < 1 << 30


def test_a_signal_ends_a_connector_whose_listener_does_not_answer(spawn, address):
    listener = spawn("--listen", address)
    listener.expect("listening on")
    listener.process.send_signal(signal.SIGSTOP)
    connector = spawn("--connect", address)
    wait_for(lambda: Path("/proc/net/unix").read_text().count(address) > 1)
    connector.process.send_signal(signal.SIGTERM)
    result = connector.finish()
    assert result["interrupted"] and result["errors"] == 0


def test_large_messages_get_a_depth_that_can_drain():
    assert report("--size 4M --count 1")["depth"] == 128
