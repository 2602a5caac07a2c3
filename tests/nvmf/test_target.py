# SPDX-License-Identifier: BSD-3-Clause
"""The target and the load generator, as programs."""

import os
import resource
import shutil
import struct
import subprocess
import time
import uuid

import pytest

from idling import SPARE_LCORE, assert_idles

MIB = 1 << 20


def sector_start(seed, sector):
    """The first bytes that the load generator writes to a sector."""
    return struct.pack("<Q", ((sector + 1 + (seed << 48)) * 0x9e3779b97f4a7c15 + seed) % 2**64)


def written_sectors(path, seed):
    data = path.read_bytes()
    return [data[512 * sector:512 * sector + 8] == sector_start(seed, sector) for sector in range(len(data) // 512)]


@pytest.mark.parametrize("options", [[], ["--direct", "--block-size", "4K"]], ids=["cached", "direct"])
def test_a_file_holds_the_raw_blocks_and_nothing_else(serve, tmp_path, options):
    disk = tmp_path / "disk ü.img"
    target = serve("--file", disk, "--size", "3M", "--buffer-memory", "2M", *options)
    for seed, size in enumerate(["4K", "12K", "192K", "1M"]):
        target.load(f"--mode write --size {size} --seed {seed} --queues 2" + " --fua" * (size == "1M"))
        assert written_sectors(disk, seed) == [True] * 6144
    assert target.load("--mode randread --size 68K --count 200 --seed 3 --verify")["operations"] == 200
    assert "byte 0 of the namespace is wrong" in target.load("--mode read --depth 1 --seed 2 --verify", 1)["error"]
    target.stop()
    assert [path.name for path in tmp_path.iterdir()] == [disk.name]


def simulated(nic, directory):
    if not shutil.which("rdmadev-sim"):
        pytest.skip("the simulator is not in this build")
    (directory / "net").mkdir()
    return ["rdmadev-sim", "--nic", nic, "--fabric", directory / "net", "--"]


@pytest.mark.parametrize("nic", ["mlx5", "siw"])
def test_bad_input_ends_one_connection_alone_on_a_simulated_nic(tmp_path, nic):
    cases = ["AFlood*", "EndsOnly*", "FetchesALargeWrite*", "RejectsAQueue*"]
    done = subprocess.run([*simulated(nic, tmp_path), "nvmf-capsule-test",
                           "--gtest_filter=" + ":".join(f"Target.{case}" for case in cases)],
                          env={**os.environ, "NVMF_TEST_DEVICE": f"{nic}_0", "GTEST_OUTPUT": ""},
                          capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and f"PASSED  ] {len(cases)} tests" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("nic", ["mlx5", "qelr", "ipath", "siw"])
def test_files_and_ram_on_a_simulated_nic(serve, tmp_path, nic):
    target = serve("--file", tmp_path / "disk", "--size", "2M", "--ram", "2M", "--nb-cores", 1, "--max-connections", 8,
                   device=f"{nic}_0", listen="127.0.0.1:4420", prefix=simulated(nic, tmp_path))
    for namespace, writes, reads in [(1, "512K", "4K"), (2, "4K", "1M")]:
        target.load(f"--namespace {namespace} --mode write --size {writes}")
        report = target.load(f"--namespace {namespace} --mode read --size {reads} --queues 2 --verify")
        assert (report["driver"], report["bytes"]) == (nic, 2 * MIB)
    assert all(written_sectors(tmp_path / "disk", 1))
    assert target.stop()["driver"] == nic


def test_every_acknowledged_write_survives_a_kill(serve, tmp_path):
    disk = tmp_path / "disk"
    target = serve("--file", disk, "--size", "1G")
    identity = target.expect(r"uuid (\S+)")[1]
    name = target.expect(r"serving (\S+)")[1] + f" {disk.resolve()}"
    assert identity == str(uuid.uuid5(uuid.NAMESPACE_URL, name)), "hosts hold it across upgrades"
    load = target.start_load("--mode write --size 8K --duration 50")
    while disk.stat().st_blocks < 16384 and load.poll() is None:
        time.sleep(0.002)
    target.kill()
    acknowledged = min(target.finish_load(load, 1)["in_order"], 131072)
    assert acknowledged > 500

    (tmp_path / "link").symlink_to(tmp_path)
    again = serve("--file", tmp_path / "link" / "disk", listen=target.address)
    assert again.expect(r"uuid (\S+)")[1] == identity
    assert again.load(f"--mode read --size 8K --count {acknowledged} --verify")["operations"] == acknowledged
    assert serve("--file", tmp_path / "other", "--size", "1M").expect(r"uuid (\S+)")[1] != identity


def test_hosts_that_die_under_load_leave_nothing_behind(serve, tmp_path):
    disk = tmp_path / "disk"
    target = serve("--file", disk, "--size", "8M", "--max-connections", 4, "--buffer-memory", "2M", "--nb-cores", 1)
    for seed in range(1, 7):
        load = target.start_load(f"--mode write --size 256K --duration 50 --seed {seed}")
        with disk.open("rb") as file:
            while os.pread(file.fileno(), 8, 0) != sector_start(seed, 0) and load.poll() is None:
                time.sleep(0.002)
        assert load.poll() is None
        load.kill()
        load.communicate()
        target.expect(f"(?s)(ended: .*){{{2 * seed}}}")
    assert target.load("--mode read --size 1M")["bytes"] == 8 * MIB


def test_a_write_that_the_file_cannot_take_is_a_status(serve, tmp_path):
    disk = tmp_path / "disk"
    disk.touch()
    os.truncate(disk, 512 * MIB)
    target = serve("--file", disk)
    resource.prlimit(target.pid(), resource.RLIMIT_FSIZE, (4 * MIB + 4096,) * 2)
    report = target.load("--mode write --size 128K --depth 1", 1)
    assert "Capacity Exceeded (0x81)" in report["error"] and report["in_order"] == 32
    assert target.load("--mode read --size 128K --count 32 --verify")["operations"] == 32
    target.stop()


def test_io_queues_spread_evenly_over_lcores(serve):
    target = serve("--ram", "1M", "--nb-cores", 3, "--buffer-memory", "2M")
    target.load("--mode write --queues 6 --count 600")
    target.expect("(?s)(ended: .*){7}")
    target.load("--queues 6 --count 6000 --verify")
    lcores = target.stop()["lcores"]
    assert [lcore["io_queues"] for lcore in lcores] == [4, 4, 4]
    assert all(lcore["commands"] > 64 for lcore in lcores)


def test_flushes_of_several_lcores_all_finish(serve, tmp_path):
    target = serve("--file", tmp_path / "disk", "--size", "1M", "--nb-cores", 2, "--buffer-memory", "2M")
    assert target.load("--mode write --fua --queues 4 --depth 16")["operations"] == 256
    assert all(written_sectors(tmp_path / "disk", 1))


def test_the_most_namespaces_are_served(serve):
    target = serve(*256 * ["--ram", "8K"], "--nb-cores", 1)
    target.load("--namespace 256 --mode write")
    assert target.load("--namespace 256 --mode read --verify")["bytes"] == 8192


def test_a_depth_past_the_targets_is_refused_with_the_limit(serve):
    target = serve("--ram", "1M", "--queue-depth", 32)
    assert "hold 31 commands, not 32" in target.load("--depth 32", 1)["error"]
    target.load("--depth 31")


def test_every_allowed_host_is_served_and_no_other(serve):
    target = serve("--ram", "1M", "--allow-host", "nqn.2025-01.a", "--allow-host", "nqn.2025-01.b")
    target.load("--host-nqn nqn.2025-01.a")
    target.load("--host-nqn nqn.2025-01.b")
    assert "Connect Invalid Host" in target.load("--host-nqn nqn.2025-01.c", 1)["error"]
    target.expect("refused nqn.2025-01.c")


def test_an_idle_target_takes_under_two_percent_of_a_cpu(serve):
    target = serve("--ram", "1M", "--nb-cores", "1", eal=[SPARE_LCORE, "--"])
    target.load("--mode write")
    assert_idles(target.pid())
    target.stop()
