# SPDX-License-Identifier: BSD-3-Clause
"""What `meson install` leaves, in a prefix that it was not configured for, with the checkout out of sight."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from tree import SMALL_EAL, SOURCE, STRICT, run

BUILD = Path(os.environ["RDMADEV_BUILD"])
OPTIONS = {each["name"]: each["value"] for each in json.loads(run("meson", "introspect", "--buildoptions", BUILD))}
INSTALLED = [Path(path) for path in json.loads(run("meson", "introspect", "--installed", BUILD)).values()]
PROGRAMS = sorted(path.name for path in INSTALLED if path.parent.name == "bin")
VERSION = json.loads(run("meson", "introspect", "--projectinfo", BUILD))["version"]

HIDE = 'mount -t tmpfs none "$0" && { [ ! -d "$1" ] || mount -t tmpfs none "$1"; } && shift && exec "$@"'
WITHOUT_THE_CHECKOUT = ["unshare", "--map-root-user", "--mount", "sh", "-c", HIDE, str(SOURCE), str(BUILD)]
CAN_HIDE = subprocess.run([*WITHOUT_THE_CHECKOUT, "true"], capture_output=True).returncode == 0


class Prefix:
    def __init__(self, folder):
        run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", folder / "staged")
        self.folder = folder
        self.path = (folder / ("staged" + OPTIONS["prefix"])).rename(folder / "elsewhere")
        self.libraries = self.path / OPTIONS["libdir"]

    def run(self, *command):
        environment = {"PATH": f"{self.path}/bin:/usr/bin:/bin", "PKG_CONFIG_PATH": f"{self.libraries}/pkgconfig",
                       "HOME": str(self.folder)}
        return run(*(WITHOUT_THE_CHECKOUT if CAN_HIDE else []), *command, env=environment, cwd=self.folder)

    def flags(self, *which):
        return shlex.split(self.run("pkg-config", *which, "rdmadev"))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return Prefix(tmp_path_factory.mktemp("prefix"))


def needs(*names):
    absent = set(names) - set(OPTIONS["apps"] + OPTIONS["drivers"])
    return pytest.mark.skipif(bool(absent), reason=f"this build has no {', '.join(absent)}")


@pytest.mark.skipif(not CAN_HIDE, reason="there are no user namespaces, so the other tests can see the checkout")
def test_the_checkout_is_out_of_sight(prefix):
    assert prefix.run("ls", "-A", SOURCE) == ""


def test_the_library_has_a_version_and_is_found_under_the_prefix(prefix):
    assert prefix.flags("--modversion") == [VERSION]
    assert f"[librdmadev.so.{VERSION.rpartition('.')[0]}]" in run("readelf", "-d", prefix.libraries / "librdmadev.so")
    for program in PROGRAMS:
        linked = subprocess.run(["ldd", prefix.path / "bin" / program], capture_output=True, text=True).stdout
        assert all(path.startswith(str(prefix.path)) for path in re.findall(r"librdmadev\S* => (\S+)", linked)), program


def test_the_library_exports_no_internals(prefix):
    symbols = run("nm", "--dynamic", "--defined-only", "--demangle", prefix.libraries / "librdmadev.so")
    assert " T rdmadev::Device::open" in symbols and " T rdmadev_device_open" in symbols
    assert re.findall(r"^\w+ \w rdmadev::[a-z]\w*::.*", symbols, re.MULTILINE) == []


@pytest.mark.parametrize("header", sorted(path.name for path in SOURCE.glob("lib/*/include/rdmadev/*")))
def test_a_header_compiles_alone(prefix, header):
    ways = [["g++", "-xc++", "-std=c++20"]]
    if header.endswith(".h"):
        ways += [["gcc", "-xc", "-std=c11"], ["clang", "-xc", "-std=c11"]]
    source = prefix.folder / "alone"
    source.write_text(f"#include <rdmadev/{header}>\n")
    for way in ways:
        assert prefix.run(*way, "-fsyntax-only", "-Wpedantic", *STRICT, f"-I{prefix.path}/include", source) == ""


def assert_introduces_itself(prefix, command, name):
    assert prefix.run(command, "--version").split() == [name, VERSION]
    assert re.search(rf"^examples:\n.*{name}", prefix.run(command, "--help"), re.I | re.M | re.S)


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_has_a_version_and_help_with_examples(prefix, program):
    assert_introduces_itself(prefix, program, program)


def test_no_program_or_script_is_installed_out_of_those_tests_sight(prefix):
    runnable = [path for path in prefix.path.rglob("*") if path.is_file() and os.access(path, os.X_OK)]
    assert sorted(path.name for path in runnable if ".so" not in path.suffixes) == PROGRAMS


@pytest.mark.parametrize("example, command, says", [
    pytest.param("hello.cpp", "./a.out", "hello from lcore", marks=needs("examples", "shm")),
    pytest.param("attach.c", f"./a.out {' '.join(SMALL_EAL)}", "\n0 mbufs are still out",
                 marks=needs("examples", "shm")),
    pytest.param("attach.c", f"rdmadev-sim --nic mlx5 -- ./a.out {' '.join(SMALL_EAL)} -- mlx5_0 127.0.0.1:0",
                 "\n0 mbufs are still out", marks=needs("examples", "sim", "mlx5")),
    pytest.param("loopback.cpp", "rdmadev-sim --nic mlx5 -- ./a.out --device mlx5_0", "GID",
                 marks=needs("examples", "sim", "mlx5")),
    pytest.param("rping.cpp", None, None, marks=needs("examples")),  # the guest runs it against stock rping
])
def test_an_example_builds_and_runs(prefix, example, command, says):
    compiler = ["gcc"] if example.endswith(".c") else ["g++", "-std=c++20", "-Wno-volatile"]  # for DPDK's headers
    assert prefix.run(*compiler, *STRICT, prefix.path / "share/rdmadev/examples" / example,
                      f"-Wl,-rpath,{prefix.libraries}", *prefix.flags("--cflags", "--libs")) == ""
    assert_introduces_itself(prefix, "./a.out", f"rdmadev-{Path(example).stem}")
    if command:
        assert says in prefix.run("timeout", "200", *command.split())


@needs("testpmd", "sim", "mlx5")
def test_the_simulator_carries_checked_traffic(prefix):
    command = "rdmadev-sim --nic mlx5 -- rdmadev-testpmd --device mlx5_0 --count 100 --verify --json"
    output = prefix.run(*command.split())
    report = json.loads(output[output.index("{"):])
    assert (report["driver"], report["operations"], report["errors"]) == ("mlx5", 100, 0)


@needs("conformance", "shm")
def test_the_conformance_suite_starts_its_own_peers_and_writes_a_report(prefix):
    prefix.run("rdmadev-conformance", "--gtest_filter=AnotherProcess.*", "--report", "report")
    assert "AnotherProcess." in (prefix.folder / "report").read_text()


@needs("perf", "shm")
def test_the_benchmark_scripts_find_their_program(prefix):
    prefix.run(*"rdmadev-bench sweep --mode write --burst 1,2 --rounds 1 -D 0.01 --output sweep.json".split())
    assert len(json.loads((prefix.folder / "sweep.json").read_text())["points"]) == 2
