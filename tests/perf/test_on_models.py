# SPDX-License-Identifier: BSD-3-Clause
import json
import re

import pytest
from measuring import BRIEFLY, complaint, report, run


@pytest.mark.parametrize("nic, test", [
    ("mlx5", "rate --mode send -s 32 --verify"),
    ("mlx5", "rate --mode atomic --verify"),
    ("mlx5", "latency --mode write"),
    ("siw", "rate --mode send -t 4 -l 2 --verify"),
    ("siw", "bandwidth --mode write --verify"),
    ("ipath", "rate --mode read --verify"),
    ("ipath", "latency --verify"),
])
def test_libibverbs_runs_beside_us(nic, test):
    found = report(f"rdmadev-sim --nic {nic} -- rdmadev-perf {test} -d {nic}_0 -q 2 --verbs {BRIEFLY}")
    assert found["nature"] == "simulated"
    assert [(row["library"], row["requests"]) for row in found["rows"]] == [("rdmadev", 128), ("libibverbs", 128)]


def test_libibverbs_between_two_processes():
    script = (f"rdmadev-perf rate -d mlx5_0 --listen 127.0.0.1:7471 >&2 & "
              f"until [ $(rdmadev-sim --control listens) -gt 0 ]; do sleep 0.02; done; "
              f"rdmadev-perf rate -d mlx5_0 --connect 127.0.0.1:7471 --verbs --verify {BRIEFLY} && wait $!")
    table = run("rdmadev-sim --nic mlx5 -- sh -c", script).stdout
    assert "simulated device" in table and "libibverbs" in table


def test_a_port_with_no_connection_manager_is_joined_by_hand():
    found = report(f"rdmadev-sim --nic ipath --profile no-cm -- rdmadev-perf rate -d ipath_0 --verify {BRIEFLY}")
    assert found["rows"][0]["requests"] == 64


def test_cost_has_every_figure_and_keeps_its_profiles(tmp_path):
    folder = tmp_path / "100% of it"
    found = report("rdmadev-perf cost --nic ipath --case write --burst 32 --rounds 1 --keep", folder)
    row, = found["rows"]
    assert (row["case"], row["burst"], found["simulated"]) == ("write", 32, True)
    for side in ("ours", "stock"):
        assert all(row[side][figure] > 0 for figure in ("instructions", "ns", "ns_flushed", "doorbells"))
    # The stock provider needs a command for each list of 8. The model spends thousands of instructions on a request.
    assert row["stock"]["doorbells"] == 4 / 32
    assert row["stock"]["instructions"] < 500
    assert "ibv_cmd_post_send" in (folder / "write-32-stock-classic.callgrind").read_text()


@pytest.mark.parametrize("nic", re.findall(r"^\w+$", run("rdmadev-sim --help").stdout, re.MULTILINE))
def test_every_case_moves_its_payloads(nic):
    """Each cell checks its own payloads and contexts."""
    rows = report(f"rdmadev-perf cost --nic {nic} --burst 32 --qps 3 --case write,send,receive,mixed,idle "
                  "--measure doorbells")["rows"]
    assert [row["case"] for row in rows] == ["write", "send", "receive", "mixed", "idle"]
    assert 0 < rows[0]["ours"]["doorbells"] <= rows[0]["stock"]["doorbells"]


def test_every_case_moves_its_payloads_through_the_c_interface():
    found = report("rdmadev-perf cost --nic mlx5 --burst 32 --qps 2 --measure doorbells --no-stock --in-c")
    assert found["interface"] == "C"
    assert [row["ours"]["doorbells"] for row in found["rows"] if row["case"] == "write"] == [1 / 32]


def test_burst_one_shows_sparse_signalling_too():
    row, = report("rdmadev-perf cost --nic siw --burst 1 --case send --measure doorbells")["rows"]
    assert list(row) == ["case", "burst", "ours", "stock", "stock_sparse"]


def test_an_unknown_family_is_refused():
    assert "mlx5" in complaint("rdmadev-perf cost --nic mlx6")
    assert "error" in json.loads(run("rdmadev-perf cost --nic mlx6 --json", status=1).stdout)


def test_a_probe_that_fails_is_noticed_though_our_parent_ignores_its_children():
    complaint("env --ignore-signal=CHLD rdmadev-perf cost --nic mlx6")
