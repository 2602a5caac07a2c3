# SPDX-License-Identifier: BSD-3-Clause
"""rdmadev-doctor, with each finding caused on this machine or on a simulated NIC. The guest causes the rest."""
import json
import os
import resource
import shutil
import subprocess
from pathlib import Path

import pytest

DOCTOR = "rdmadev-doctor"
PATIENT = ["--timeout", "120"]
NIC = '"$RDMADEV_SIM_RUN"/root/sys/class/infiniband/mlx5_0'
AS_ROOT = os.geteuid() == 0
NO_CAPABILITY = "setpriv --bounding-set -all --inh-caps -all".split() if AS_ROOT else []

without_nics = pytest.mark.skipif(any(Path("/sys/class/infiniband").glob("*")), reason="this machine has RDMA devices")


def run(*command, **variables):
    return subprocess.run(command, capture_output=True, text=True, timeout=300, env={**os.environ, **variables})


class Findings:
    """One run, whose totals, status and fixes have been checked against its findings."""

    def __init__(self, *arguments, prefix=(), **variables):
        done = run(*prefix, DOCTOR, "--json", *PATIENT, *arguments, **variables)
        assert done.stdout, done.stderr
        report = json.loads(done.stdout)
        self.all = report["findings"]
        levels = [each["level"] for each in self.all]
        assert (report["faults"], report["warnings"]) == (levels.count("fault"), levels.count("warning"))
        assert done.returncode == (3 if "fault" in levels else 2 if "warning" in levels else 0), done.stderr
        assert all(bool(each["fix"]) == (each["level"] != "ok") for each in self.all), self.all
        self.status = done.returncode

    def count(self, check, level, *words, subject=None):
        return sum((each["check"], each["level"]) == (check, level) and subject in (None, each["subject"]) and
                   all(word in f"{each['text']} {each['fix']}" for word in words) for each in self.all)

    def expect(self, *wanted, **where):
        assert self.count(*wanted, **where), json.dumps(self.all, indent=1)


def simulator(nic="mlx5", options="", before=""):
    if not shutil.which("rdmadev-sim"):
        pytest.skip("rdmadev-sim is not built")
    return ["rdmadev-sim", "--nic", nic, *options.split(), "--", "sh", "-ec", f'{before}\nexec "$@"', "sh"]


def own_network(setup):
    if run("unshare", "-rn", "true").returncode != 0:
        pytest.skip("this user may not create a network namespace")
    return ["unshare", "-rn", "sh", "-ec", f'{setup}\nexec "$@"', "sh"]


@without_nics
def test_it_works_as_nobody_with_no_nic(tmp_path):
    nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups --no-new-privs".split() if AS_ROOT else []
    if run(*nobody, shutil.which(DOCTOR), "--version").returncode != 0:
        pytest.skip("the user nobody cannot reach this build")
    done = run(*nobody, DOCTOR, *PATIENT, SYSFS_PATH=str(tmp_path))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "no NIC is set up for RDMA: the kernel has not loaded ib_core\n" in done.stdout
    assert "Fix: shm0 and rdmadev-sim need none" in done.stdout
    assert "\nshm0\n" in done.stdout and "ok       self-test   SEND, WRITE and READ" in done.stdout
    assert done.stdout.endswith("Faults: 0. Warnings: 0.\n")


@without_nics
def test_the_missing_piece_is_named(tmp_path):
    functions = {"0000:01:00.0": ("0x15b3", "0x1017", "0x020000", "mlx5_core"),
                 "0000:02:00.0": ("0x1077", "0x8070", "0x020000", "vfio-pci"),
                 "0000:03:00.0": ("0x1077", "0x2261", "0x0c0400", "qla2xxx"),
                 "0000:03:01.0": ("0x1077", "0x8020", "0x020000", "qlcnic"),
                 "0000:03:02.0": ("0x15b3", "0x6750", "0x020000", "mlx4_core"),
                 "0000:04:00.0": ("0x15b3", "0x1017", "0x020700", "mlx5_core")}
    for address, (vendor, device, kind, driver) in functions.items():
        function = tmp_path / "bus/pci/devices" / address
        function.mkdir(parents=True)
        for name, value in {"vendor": vendor, "device": device, "class": kind}.items():
            (function / name).write_text(value + "\n")
        (function / "driver").symlink_to(f"../../drivers/{driver}")
    (function / "infiniband/mlx5_1").mkdir(parents=True)
    (tmp_path / "class/infiniband").mkdir(parents=True)

    found = Findings(SYSFS_PATH=str(tmp_path))
    found.expect("devices", "note", "has ib_core, but no device")
    found.expect("devices", "warning", "0000:01:00.0", "modprobe mlx5_ib")
    found.expect("devices", "warning", "0000:02:00.0", "bound to vfio-pci", "modprobe qedr")
    found.expect("devices", "warning", "0000:03:02.0", "modprobe mlx4_ib")
    assert found.count("devices", "warning") == 3

    (tmp_path / "class/infiniband/mlx5_1").mkdir()
    Findings(SYSFS_PATH=str(tmp_path)).expect("devices", "warning", "sysfs has mlx5_1", "network namespace")


@without_nics
def test_an_unknown_device_is_a_fault_and_stays_text():
    name = 'mlx5_0"\\'
    found = Findings("--device", name, "-d", "shm0")
    found.expect("open", "fault", f"there is no device '{name}'", "No NIC is set up for RDMA", subject=name)
    found.expect("self-test", "ok", subject="shm0")


def test_control_characters_in_a_name_do_not_reach_the_terminal():
    text = run(DOCTOR, *PATIENT, "--device", "a\x1b[2J\nb").stdout
    assert "there is no device 'a?[2J?b'" in text and "\x1b" not in text


@without_nics
def test_a_low_memlock_limit_matters_only_with_a_nic():
    low = [*NO_CAPABILITY, "prlimit", "--memlock=65536"]
    Findings(prefix=low).expect("memlock", "note", "64 KiB", "shm0 locks none")
    found = Findings(prefix=[*low, *simulator()])
    found.expect("memlock", "warning", "64 KiB", "limits.conf", "LimitMEMLOCK")
    assert found.status == 2


def test_the_capability_of_a_user_namespace_does_not_lift_memlock():
    found = Findings(prefix=[*own_network("ip link set lo up"), "prlimit", "--memlock=65536", *simulator()])
    found.expect("memlock", "warning", "64 KiB")


def test_a_soft_memlock_limit_needs_only_ulimit():
    hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
    if hard != resource.RLIM_INFINITY and hard < 64 << 20:
        pytest.skip("the hard memlock limit is low here; the guest has this test too")
    found = Findings(prefix=[*NO_CAPABILITY, "prlimit", "--memlock=65536:", *simulator()])
    found.expect("memlock", "warning", "needs no privilege")


def test_missing_hugepages_are_noted():
    if any(int(path.read_text()) for path in Path("/sys/kernel/mm/hugepages").glob("*/*e_hugepages")):
        pytest.skip("this machine has hugepages")
    Findings("-d", "shm0").expect("hugepages", "note", "fewer than 64 MiB are free", "dpdk-hugepages.py")


def test_fork_protection_is_a_warning():
    Findings(prefix=simulator(), IBV_FORK_SAFE="1").expect("hugepages", "warning", "IBV_FORK_SAFE is set")
    assert not Findings(prefix=simulator(), IBV_FORK_SAFE="1", RDMAV_HUGEPAGES_SAFE="1").count("hugepages", "warning")


@pytest.mark.parametrize("nic, profile, kernel_driver, self_tests", [
    ("mlx5", "", "mlx5_ib, by the mixed route", 2), ("mlx5", "infiniband", "mlx5_ib", 1), ("qelr", "", "qedr", 2),
    ("qelr", "iwarp", "qedr", 1), ("siw", "", "siw", 1), ("pvrdma", "", "vmw_pvrdma", 2), ("ipath", "hfi1", "hfi1", 1)])
def test_each_family_gets_its_pmd_and_passes(nic, profile, kernel_driver, self_tests):
    found = Findings(prefix=simulator(nic, "--strict " + (profile and f"--profile {profile}")))
    found.expect("devices", "ok", f"{nic}_0")
    found.expect("device", "ok", "simulated", subject=f"{nic}_0")
    found.expect("driver", "ok", f"{nic}, the PMD for {kernel_driver}")
    found.expect("port", "ok", "is up")
    assert found.count("self-test", "ok", subject=f"{nic}_0") == self_tests, found.all
    assert all(each["level"] in ("ok", "note") for each in found.all if each["subject"] != "host"), found.all


def test_the_choice_of_driver_and_route_is_explained():
    found = Findings("-d", "mlx5_0", "-d", "mlx5_0,driver=verbs", prefix=simulator(options="--profile no-devx"))
    found.expect("driver", "ok", "by the verbs route")
    found.expect("driver", "note", "offers no DEVX", subject="mlx5_0")
    found.expect("driver", "note", "verbs, because it was asked for", "the mlx5 PMD")


def test_every_port_is_examined():
    found = Findings(prefix=simulator(before=f"mkdir {NIC}/ports/2"))
    found.expect("open", "fault", "port", subject="mlx5_0,port=2")  # the model has only the first


def test_gids_are_listed_and_a_poor_one_is_named():
    found = Findings(*[f"--device=mlx5_0{more}" for more in ("", ",gid_index=1", ",gid_index=2", ",gid_index=9")],
                     prefix=simulator())
    found.expect("gid", "ok", "uses ::ffff:127.0.0.1 with RoCE v2", "2: ::ffff:127.0.0.1 v1, 3: ", subject="mlx5_0")
    found.expect("gid", "warning", "link-local", "Leave gid_index out", subject="mlx5_0,gid_index=1")
    found.expect("gid", "warning", "with RoCE v1", "Leave gid_index out", subject="mlx5_0,gid_index=2")
    found.expect("open", "fault", "no address at gid_index 9")
    Findings(prefix=simulator(options="--profile roce-v1")).expect("gid", "warning", "with RoCE v1", "Enable RoCE v2")


def test_a_gid_index_is_read_as_a_number():
    Findings("--device=mlx5_0,gid_index=03", prefix=simulator()).expect("gid", "ok", "with RoCE v2")


def test_an_interface_that_is_large_enough_is_not_blamed_for_a_small_mtu():
    Findings(prefix=simulator(options="--profile small-mtu")).expect("mtu", "ok", "and lo has")


def test_an_interface_too_small_for_the_ports_packets_is_a_fault():
    found = Findings(prefix=[*own_network("ip link set lo up mtu 1500"), *simulator()])
    found.expect("mtu", "fault", "4096, and lo has 1500", "ip link set lo mtu 4200")


def test_iwarp_without_an_address_is_a_fault():
    found = Findings(prefix=[*own_network("true"), *simulator("siw")])
    found.expect("address", "fault", "no IP address", "ip address add ADDRESS/PREFIX dev lo")


def test_a_device_on_a_node_without_our_cpus_is_a_warning():
    found = Findings(prefix=simulator(before=f"echo 63 >{NIC}/device/numa_node"))
    found.expect("numa", "warning", "on node 63", "--cpunodebind=63")


def an_interrupt():
    """One of this machine's, and the one CPU of ours that it goes to."""
    for path in sorted(Path("/proc/irq").glob("*/effective_affinity_list")):
        cpu = path.read_text().strip()
        if cpu.isdigit() and int(cpu) in os.sched_getaffinity(0):
            return path.parent.name, cpu
    pytest.skip("this machine shows no interrupt on a CPU of ours")


def test_polling_where_the_nic_interrupts_is_warned_of():
    others = len(os.sched_getaffinity(0)) > 1
    for _ in range(5):  # irqbalance may move it meanwhile
        number, cpu = an_interrupt()
        nic = simulator(before=f"mkdir {NIC}/device/msi_irqs; touch {NIC}/device/msi_irqs/{number}")
        confined, free = Findings(prefix=["taskset", "-c", cpu, *nic]), Findings(prefix=nic)
        poller = shutil.which("rdmadev-testpmd") and run("taskset", "-c", cpu, *nic, "rdmadev-testpmd", "--device",
                                                         "mlx5_0", "--count", "10")
        if an_interrupt() == (number, cpu):
            break
    confined.expect("interrupts", "warning", f"may poll on: {cpu}", "smp_affinity_list")
    assert not others or free.count("interrupts", "note", f"go to CPU {cpu},", "taskset -c"), free.all
    assert not poller or poller.stderr.count(f"polling on CPU {cpu}, where mlx5_0 interrupts") == 1, poller.stderr


def test_a_fabric_that_loses_everything_fails_the_self_test_in_words():
    found = Findings(prefix=simulator(options="--loss 1"))
    for how in ("by hand", "by listen and connect"):
        found.expect("self-test", "fault", f"SEND, {how}: the peer stopped answering",
                     "from ::ffff:127.0.0.1 (gid_index 3", "to ::ffff:127.0.0.1", "nothing ever succeeded")


def test_a_device_that_hangs_meets_the_deadline_and_the_next_is_examined():
    for timeout in ("1", "30"):  # the second is for a machine too busy to get as far
        found = Findings("-d", "mlx5_0", "-d", "shm0", "--timeout", timeout,
                         prefix=simulator(before="rdmadev-sim --control pause >/dev/null"))
        if found.count("self-test", "fault", "at: SEND") and found.count("self-test", "ok"):
            break
    found.expect("self-test", "fault", f"did not finish within {timeout} s, at: SEND", subject="mlx5_0")
    found.expect("port", "ok", subject="mlx5_0")
    found.expect("self-test", "ok", subject="shm0")


@pytest.mark.parametrize("arguments, words", [
    ("--jsno", "Did you mean '--json'?"), ("--timeout 0", "0.1 to 3600"), ("--timeout soon", "--timeout"),
    ("-l 0 --", "starts no EAL"), ("-l 0", "unknown option '-l'")])
def test_bad_options_are_refused(arguments, words):
    done = run(DOCTOR, *arguments.split())
    assert (done.returncode, done.stdout) == (1, "") and words in done.stderr


def test_a_failure_to_run_is_json_too():
    done = run(DOCTOR, "--json", "--timeout")
    assert done.returncode == 1 and "--timeout" in json.loads(done.stdout)["error"]


def test_help_has_the_statuses_and_no_eal():
    text = run(DOCTOR, "--help").stdout
    assert "Examples:" in text and "Exit status" in text and "EAL" not in text
