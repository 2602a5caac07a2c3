# SPDX-License-Identifier: BSD-3-Clause
"""rdmadev-sim as a program: its options, its exit status, its files and its fabric."""
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from simulate import OWN_FAILURE, PAIR, launcher, run, simulate


@pytest.mark.parametrize("arguments, words", [
    ("", "name a NIC with --nic"),
    ("--nic mlx5", "give a command"),
    ("--nic", "--nic needs a value"),
    ("--nic '' true", "--nic needs a value"),
    ("--nick mlx5 true", "unknown option '--nick'"),
    ("--nic mlx6 true", "unknown NIC 'mlx6'; choose from "),
    (f"--nic {'x' * 32} true", "--nic is longer than 31 bytes"),
    ("--nic mlx5 --profile fast true", "mlx5 has no profile 'fast'; choose from roce-v1, "),
    ("--nic mlx5 --profile no-wc, true", "has no profile ''"),
    ("--nic mlx5 --profile roce-v1,infiniband true", "choose only one of"),
    ("--nic mlx5 --seed -1 true", "--seed takes a number from 0 to 18446744073709551615, not '-1'"),
    ("--nic mlx5 --seed 18446744073709551616 true", "--seed takes a number"),
    ("--nic mlx5 --seed 1x true", "--seed takes a number"),
    ("--nic mlx5 --loss 1.5 true", "--loss takes a number from 0 to 1"),
    ("--nic mlx5 --delay nan true", "--delay takes a number from 0 to 1"),
    ("--nic siw --loss 0.1 true", "--loss has no effect on iWARP"),
    ("--nic mlx5 --trace absent/trace true", "cannot write the trace absent/trace: No such file"),
    ("--nic mlx5 --fabric absent/fabric true", "cannot create the fabric absent/fabric: No such file"),
    ("--nic mlx5 --fabric file true", "cannot use the fabric"),
    ("--nic mlx5 --fabric f sh -c 'echo 9 1<>f/rdmadev-sim.directory; rdmadev-sim --nic mlx5 --fabric f true'",
     "in use by another release"),
    ("--control remove", "--control works only from a command that rdmadev-sim is running"),
    ("--nic mlx5 rdmadev-sim --control explode", "unknown control 'explode'; choose from remove, "),
    ("--nic mlx5 rdmadev-sim --control pause --control corrupt-cqe", "one action, and nothing else"),
    ("--nic mlx5 rdmadev-sim --nic siw --control pause", "one action, and nothing else"),
    ("--nic mlx5 sh -c 'rdmadev-sim --control listens >/dev/full'", "cannot write to standard output: No space"),
    ("--nic mlx5 --fabric f rdmadev-sim --nic mlx5 --profile infiniband --fabric f true", "another link type"),
])
def test_bad_input_is_refused_with_its_cause(arguments, words, tmp_path):
    (tmp_path / "file").touch()
    result = run(["rdmadev-sim", *shlex.split(arguments)], cwd=tmp_path)
    assert result.returncode == OWN_FAILURE
    assert words in result.stdout and result.stdout.count("\n") == 1


@pytest.mark.parametrize("command, status", [
    (["true"], 0), (["sh", "-c", "exit 7"], 7), (["sh", "-c", "kill -KILL $$"], 137), (["no-such-program"], 127),
    (["/"], 126)])
def test_the_exit_status_is_the_commands_and_nothing_is_left(command, status, tmp_path):
    assert simulate("mlx5", "", *command, env={**os.environ, "TMPDIR": str(tmp_path)}).returncode == status
    assert not list(tmp_path.iterdir())


def test_a_signal_reaches_the_command_and_nothing_is_left(tmp_path):
    with subprocess.Popen([*launcher("mlx5"), "sh", "-c", "echo; exec sleep 120"], stdout=subprocess.PIPE,
                          env={**os.environ, "TMPDIR": str(tmp_path)}) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert not list(tmp_path.iterdir())


def test_help_lists_the_nics_and_their_profiles():
    result = run(["rdmadev-sim", "--help"])
    assert result.returncode == 0 and "\nmlx5\n  roce-v1 " in result.stdout


def test_a_copy_finds_its_library_or_says_where_it_looked(tmp_path):
    built = Path(shutil.which("rdmadev-sim"))
    place = tmp_path / "a b:c"
    place.mkdir()
    command = [shutil.copy(built, place), "--nic", "mlx5", "ibv_devices"]
    result = run(command)
    assert result.returncode == OWN_FAILURE and "librdmadev-sim.so is in neither" in result.stdout
    installed = Path(os.path.normpath(result.stdout.split(" nor ")[1].split(";")[0]))
    assert tmp_path in installed.parents
    installed.mkdir(parents=True)
    shutil.copy(built.with_name("librdmadev-sim.so"), installed)
    assert "mlx5_0" in run(command).stdout


def test_sysfs_can_be_listed_and_read():
    script = """cd /; ls /sys/class/infiniband /dev/infiniband; cat /sys/class/infiniband_verbs/uverbs0/ibdev \
        /sys/class/infiniband/mlx5_0/device/vendor /sys/class/infiniband/mlx5_0/ports/1/gids/3"""
    assert simulate("mlx5", "", "sh", "-c", script).stdout.split() == [
        "/dev/infiniband:", "rdma_cm", "uverbs0", "/sys/class/infiniband:", "mlx5_0", "mlx5_0", "0x15b3",
        "0000:0000:0000:0000:0000:ffff:7f00:0001"]


def test_the_device_can_be_removed_and_restored():
    count = "ibv_devices | grep -c mlx5_0"
    script = f"{count}; rdmadev-sim --control remove; {count}; rdmadev-sim --control restore; {count}"
    assert simulate("mlx5", "", "sh", "-c", script).stdout.split() == ["1", "0", "1"]


@pytest.mark.parametrize("shared", [True, False])
def test_invocations_meet_only_on_a_shared_fabric(shared, tmp_path):
    fabric = tmp_path / ("long" * 40)  # beyond what a socket's address holds
    rping = "rping -a 127.0.0.1 -C 3 -V"
    script = f"(until [ $(rdmadev-sim --control listens) = 1 ]; do sleep 0.01; done; echo) & exec {rping} -s"
    with subprocess.Popen(["timeout", "120", *launcher("mlx5", f"--fabric {fabric}"), "sh", "-c", script],
                          stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        client = simulate("mlx5", f"--fabric {fabric}" if shared else "", *f"{rping} -c -v".split())
        server.terminate()
    assert client.stdout.count("ping data") == (3 if shared else 0)
    assert ("RDMA_CM_EVENT_REJECTED" in client.stdout) != shared
    assert [path.name for path in fabric.iterdir()] == ["rdmadev-sim.directory"]


def test_a_fabric_spares_other_files_and_forgets_earlier_runs(tmp_path):
    others = [tmp_path / name for name in ("directory", "node1", "node2")]
    for path in [*others, tmp_path / "rdmadev-sim.directory", tmp_path / "rdmadev-sim.node2"]:
        path.write_bytes(b"\xff" * 99)
    result = simulate("mlx5", f"--fabric {tmp_path}", "ibv_devinfo")
    assert result.returncode == 0, result.stdout
    assert [path.read_bytes() for path in others] == [b"\xff" * 99] * 3


@pytest.mark.parametrize("profile, words", [("roce-v2", "netdev lo"), ("infiniband", "lid 17")])
def test_iproute2_sees_the_port(profile, words):
    output = simulate("mlx5", f"--profile {profile}", "rdma", "link").stdout
    assert "link mlx5_0/1 " in output and "state ACTIVE" in output and words in output


def test_it_needs_no_privilege_and_no_locked_memory():
    nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups --no-new-privs".split() if os.getuid() == 0 else []
    built = Path(shutil.which("rdmadev-sim"))
    rping = "rping -a 127.0.0.1 -C 3 -V"
    with tempfile.TemporaryDirectory(dir="/tmp") as place:  # pytest's own are closed to other users
        os.chmod(place, 0o755)
        for path in (built, built.with_name("librdmadev-sim.so"), PAIR):
            os.chmod(shutil.copy(path, place), 0o755)
        result = run([*nobody, "prlimit", "--memlock=0", *launcher("mlx5", "--strict"), "pair", f"{rping} -s",
                      f"{rping} -c -v"], cwd=place, env={"PATH": f"{place}:/usr/bin:/bin", "ONLY_RDMA_CM": "1"})
    assert result.returncode == 0 and result.stdout.count("ping data") == 3, result.stdout


@pytest.mark.parametrize("options", ["", "--strict", "--strict --profile infiniband,cqe128"])
def test_the_transport_keeps_its_promises(options, tmp_path):
    report = tmp_path / "report.xml"
    result = simulate("mlx5", options, "sim-transport", f"--gtest_output=xml:{report}")
    assert result.returncode == 0, result.stdout
    assert int(ElementTree.parse(report).getroot().get("tests")) > 0
