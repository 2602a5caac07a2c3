# SPDX-License-Identifier: BSD-3-Clause
"""Batch runs, in one process and in two."""

import os
import re
import shutil
import signal
import subprocess
import time

import pytest

from programs import PATIENCE, TESTPMD, report, run

MODES = ["send", "write", "read", "atomic", "echo"]
ONE_CPU = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]


def assert_moved(result, operations, size):
    assert (result["operations"], result["bytes"]) == (operations, operations * size)
    assert (result["errors"], result["buffers_lost"]) == (0, 0)


def test_with_no_options_it_demonstrates_every_mode():
    output = run().stdout
    for mode in MODES:
        assert re.search(rf"^  {mode} .* [1-9][\d,]* .*op/s .* 0$", output, re.MULTILINE), output
    assert "whole and in order" in output


def test_hello_greets_from_an_lcore():
    if not shutil.which("rdmadev-hello"):
        pytest.skip("the examples were not built")
    done = subprocess.run(["rdmadev-hello"], capture_output=True, text=True, timeout=PATIENCE, check=True)
    assert "hello from lcore 0\n" in done.stdout


def test_one_doorbell_covers_a_burst():
    result = report("--device shm0 --mode send --size 64 --burst 32 --depth 256 --count 6400")
    assert_moved(result, 6400, 64)
    assert (result["driver"], result["doorbells"]) == ("shm", 200)
    assert 0 < result["seconds"] < PATIENCE


@pytest.mark.parametrize("mode", MODES)
def test_several_lcores_and_qps_share_an_uneven_count(mode):
    result = report(f"--mode {mode} --size 1001 --burst 7 --depth 100 --nb-cores 3 --qps 5 --count 3003 --verify")
    assert_moved(result, 3003, 8 if mode == "atomic" else 1001)


@pytest.mark.parametrize("mode, sharing", [(mode, "") for mode in MODES] + [("write", "--no-share")])
def test_the_listener_follows_the_connector(spawn, address, mode, sharing):
    listener = spawn("--listen", address)
    size = 8 if mode == "atomic" else 70000
    sent = report(f"--connect {address} --wait 60 --mode {mode} --size {size} --depth 24 --burst 5 --qps 2",
                  "--count 301 --verify", sharing)
    heard = listener.finish()
    assert_moved(sent, 301, size)
    assert_moved(heard, 301, size)
    assert (heard["mode"], heard["verify"], heard["share"]) == (mode, True, not sharing)


def test_every_shape_of_queue_keeps_its_data_and_with_credits_never_finds_the_receiver_unready(tmp_path):
    script = ["set verify on", "set count 101", "set qps 2"]
    kinds = [(mode, "share off") for mode in MODES] + [("send", "credits on"), ("echo", "credits on")]
    cases = [(mode, extra, depth, burst, size) for mode, extra in kinds
             for depth, burst, size in [(1, 1, 1), (2, 2, 9), (3, 2, 32), (8, 8, 4097), (50, 16, 64)]]
    for mode, extra, depth, burst, size in cases:
        script += [f"set fwd {mode}", f"set {extra}", f"set depth {depth}", f"set burst {burst}", f"set size {size}",
                   "start", "wait"] + (["show xstats"] if "credits" in extra else [])
    (tmp_path / "script").write_text("\n".join(script))
    output = run("--cmdline-file", tmp_path / "script", prefix=ONE_CPU).stdout
    assert len(re.findall(r"operations +101 ", output)) == len(cases)
    assert re.findall(r"receiver_not_ready +(\d+) +(\d+)", output) == [("0", "0")] * 10


@pytest.mark.parametrize("options, buffers", [("--working-set 4K", 4), ("--working-set 1", 1), ("--verify", 16)])
def test_a_queue_cycles_through_its_working_set(options, buffers):
    output = run("-i --size 1K --depth 16", options, input="start\nshow xstats\n").stdout
    assert re.search(rf"buffers_out_of_pool +{buffers} +{buffers}$", output, re.MULTILINE), output


@pytest.mark.parametrize("mode", MODES)
def test_verify_finds_one_wrong_bit(mode):
    result = report(f"--mode {mode} --size 8 --count 100 --corrupt 42 --verify", status=1)
    assert "operation 42 is wrong" in result["error"]


def test_a_connector_learns_of_errors_that_the_listener_found(spawn, address):
    listener = spawn("--listen", address)
    assert report(f"--connect {address} --wait 60 --size 99 --count 9 --corrupt 5 --verify", status=1)["errors"] == 1
    assert "operation 5 is wrong at byte 98" in listener.finish(status=1)["error"]


def test_two_processes_play_ping_pong_on_one_cpu(spawn, address):
    listener = spawn("--listen", address, prefix=ONE_CPU)
    result = report(f"--connect {address} --wait 60 --mode echo --size 8 --depth 1 --count 100", prefix=ONE_CPU)
    assert_moved(result, 100, 8)
    assert result["one_way_latency_ns"] == pytest.approx(result["seconds"] * 1e9 / 200)
    assert_moved(listener.finish(), 100, 8)


def test_it_takes_eal_options():
    cpu = ONE_CPU[-1]
    output = run(f"--no-huge -m 64 --lcores (3,5)@{cpu} -- --count 1000 --verify").stdout
    assert "initiator on lcore 5, responder on lcore 3" in output


def test_it_runs_unprivileged():
    prefix = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] if os.getuid() == 0 else []
    if prefix and subprocess.run([*prefix, TESTPMD, "--version"], capture_output=True).returncode != 0:
        pytest.skip("the user nobody cannot reach this build")
    done = run("--count 1000 --verify", prefix=prefix, env={**os.environ, "XDG_RUNTIME_DIR": "/nonexistent"})
    assert [line for line in done.stderr.splitlines() if "without hugepages" not in line] == []


@pytest.mark.parametrize("name, why", [("absent/run", "No such file"), ("long" * 25, "too long")])
def test_two_run_at_once_with_no_place_for_telemetry(spawn, address, monkeypatch, name, why):
    monkeypatch.setenv("RUNTIME_DIRECTORY", f"/nonexistent/{name}")
    listener = spawn("--listen", address)
    done = run(f"--log-level=lib.rdmadev:info -- --connect {address} --wait 60 --count 10 --size 64")
    assert "running without telemetry" in done.stderr and why in done.stderr
    assert_moved(listener.finish(), 10, 64)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_both_ends_cleanly(spawn, address, number):
    listener = spawn("--listen", address)
    connector = spawn(f"--connect {address} --wait 60 --verify --stats-period 0.02")
    connector.wait_for_traffic()
    connector.process.send_signal(number)
    result = connector.finish()
    assert result["interrupted"]
    assert_moved(listener.finish(), result["operations"], 64)


def test_a_listener_serves_one_connector_after_another_until_a_signal(spawn, address):
    listener = spawn("--keep-listening --listen", address)
    listener.expect("listening on")
    for count in [10, 20]:
        assert_moved(report(f"--connect {address} --count {count}"), count, 64)
    listener.process.send_signal(signal.SIGINT)
    assert listener.finish()["errors"] == 0


@pytest.mark.parametrize("mode, victim", [("send", 0), ("echo", 1), ("write", 0), ("write", 1)])
def test_the_survivor_of_a_kill_fails_with_all_its_buffers_and_the_address_is_free(spawn, address, mode, victim):
    before = set(os.listdir("/dev/shm"))
    ends = [spawn("--listen", address),
            spawn(f"--connect {address} --wait 60 --mode {mode} --qps 2 --stats-period 0.02")]
    ends[1].wait_for_traffic()
    ends[victim].kill()
    killed = time.monotonic()
    ends[1 - victim].expect("rdmadev-testpmd: connection")
    assert time.monotonic() - killed < max(1, os.getloadavg()[0])
    result = ends[1 - victim].finish(status=1)
    assert result["errors"] == 2 and result["buffers_lost"] == 0
    assert set(os.listdir("/dev/shm")) <= before
    if victim == 0:
        listener = spawn("--listen", address)
        assert_moved(report(f"--connect {address} --wait 60 --count 10"), 10, 64)
        listener.finish()
