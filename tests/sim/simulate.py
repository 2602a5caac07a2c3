# SPDX-License-Identifier: BSD-3-Clause
"""Runs programs under rdmadev-sim."""
import subprocess
from pathlib import Path

RULE_BROKEN = 123
OWN_FAILURE = 125
PAIR = str(Path(__file__).with_name("pair"))


def run(command, **options):
    """Runs to the end, with both streams in `stdout`. The deadline stops the whole process group."""
    return subprocess.run(["timeout", "-k", "5", "120", *map(str, command)], stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT, text=True, errors="replace", check=False, **options)


def launcher(nic, options=""):
    return ["rdmadev-sim", "--nic", nic, *options.split(), "--"]


def simulate(nic, options, *command, **run_options):
    return run([*launcher(nic, options), *command], **run_options)


def simulate_pair(nic, options, server, client):
    """Runs a server and its client in a network namespace of their own, since stock servers listen on every address."""
    for _ in range(3):
        result = run(["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh",
                      *launcher(nic, options), PAIR, server, client])
        # rping's main closes the event channel under its cm_thread, which may then end a finished run with an error.
        if "rdma_get_cm_event: Bad file descriptor" not in result.stdout:
            break
    assert result.returncode == 0, result.stdout
    return result.stdout
