# SPDX-License-Identifier: BSD-3-Clause
"""The kernel's own traffic, between two network namespaces that only the gateways join."""

import json
import os
import subprocess

import pytest

from gateways import PATIENCE, command, drops

ADDRESSES = ["192.0.2.1", "192.0.2.2"]


class Namespace:
    """Lasts until `close`, or until this process ends."""

    def __init__(self, unshare):
        self.holder = subprocess.Popen([*unshare, "sh", "-c", "echo made && exec cat"], text=True,
                                       stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if (said := self.holder.stdout.readline().strip()) != "made":
            pytest.skip(f"cannot make a network namespace: {said}")
        self.enter = ["nsenter", f"--target={self.holder.pid}", "--user", "--net", "--preserve-credentials"]

    def run(self, script, or_skip=None):
        done = subprocess.run([*self.enter, "sh", "-ec", script], capture_output=True, text=True, timeout=2 * PATIENCE,
                              env={**os.environ, "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"})
        if done.returncode != 0 and or_skip:
            pytest.skip(f"{or_skip}: {done.stderr.strip()}")
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def close(self):
        self.holder.communicate()


class Network:
    """Both gateways run in `middle`, because shm does not leave a namespace. Their interfaces move to the two ends."""

    def __init__(self):
        self.middle = Namespace(["unshare", "--map-root-user", "--net"])
        self.ends = [Namespace([*self.middle.enter, "unshare", "--net"]) for _ in ADDRESSES]

    def move_interfaces(self, mtu):
        for side, end in enumerate(self.ends):
            self.middle.run(f"ip link set end{side} netns {end.holder.pid}")
            end.run(f"ip address add {ADDRESSES[side]}/24 dev end{side}; ip link set end{side} mtu {mtu} up")

    def ping(self, options):
        """Returns once three replies have come, and ping has compared them with what it sent."""
        output = self.ends[0].run(f"ping -n -c 3 -i 0.2 -w {PATIENCE} -p 5ac3 {options} {ADDRESSES[1]}")
        assert "wrong data" not in output and "DUP" not in output, output


@pytest.fixture
def network():
    made = Network()
    yield made
    for each in made.middle, *made.ends:
        each.close()


@pytest.fixture
def taps(network):
    network.middle.run("ip tuntap add name probe mode tap; ip link delete probe", or_skip="cannot make a tap interface")


def start_pair(start, network, address, port, options=""):
    pair = [start(f"{role} {address} {options}", port.format(side), prefix=network.middle.enter)
            for side, role in enumerate(["--listen", "--connect"])]
    for each in pair:
        each.until(lambda report: all(lane["connected"] for lane in report["lanes"]))
    return pair


def test_taps_carry_ping_and_iperf3(start, network, taps, address):
    pair = start_pair(start, network, address, "net_tap0,iface=end{}", "--queues 2")
    network.move_interfaces(1500)
    network.ping("-M do -s 1472")
    network.ping("-s 30000")

    with subprocess.Popen([*network.ends[1].enter, "timeout", "300", "iperf3", "--server", "--one-off", "--forceflush",
                           "--bind", ADDRESSES[1]], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("listening" in line for line in server.stdout)
            result = json.loads(network.ends[0].run(f"iperf3 --client {ADDRESSES[1]} --parallel 4 --bytes 64M --json"))
        finally:
            server.terminate()
    arrived = result["end"]["sum_received"]["bytes"]
    assert arrived > 16 << 20  # iperf3 does not wait for what is still in its sockets
    assert pair[1].stop()["to_port"]["bytes"] > arrived

    network.ends[0].run("ip link delete end0")
    assert "was deleted" in pair[0].finish(status=1)["error"]


def test_a_busy_polling_gateway_also_ends_with_its_tap(start, network, taps, address):
    gateway = start(f"--listen {address} --busy-poll", "net_tap0,iface=end0", prefix=network.middle.enter)
    gateway.until_running()
    network.middle.run("ip link delete end0")
    assert "was deleted" in gateway.finish(status=1)["error"]


def test_veths_carry_jumbo_pings(start, network, address):
    for side in 0, 1:
        network.middle.run(f"ip link add name port{side} mtu 9000 up type veth peer name end{side}",
                           or_skip="cannot make a veth pair")
    network.move_interfaces(9000)
    pair = start_pair(start, network, address, "net_pcap0,iface=port{}", "--mtu 9000")
    network.ping("-M do -s 8972")
    for each in pair:
        report = each.stop()
        assert report["to_port"]["bytes"] >= 3 * 9014 and "too_long" not in drops(report, "to_peer")


def test_a_tap_without_jumbo_frames_says_what_to_use(network, taps, address):
    gateway = command(["net_tap0"], f"--listen {address} --mtu 9000 --duration 0")
    done = subprocess.run([*network.middle.enter, *gateway], capture_output=True, text=True, timeout=PATIENCE)
    if done.returncode == 0:
        pytest.skip("this DPDK's net_tap takes jumbo frames")
    assert "at most 1504, not 9000" in done.stderr and "net_pcap0,iface=" in done.stderr
