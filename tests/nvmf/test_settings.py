# SPDX-License-Identifier: BSD-3-Clause
"""Options and configuration files, as people write them."""

import json
import re
import subprocess
from pathlib import Path

import pytest

SAMPLE = (Path(__file__).parents[2] / "config" / "nvmf.toml").read_text()
START = 'listen = "nvmf-settings"\nnqn = "nqn.2025-01.com.example:disk"\n'


def nvmf(*arguments, status=0):
    done = subprocess.run(["rdmadev-nvmf", *map(str, arguments)], capture_output=True, text=True, timeout=60)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def saved(directory, content):
    path = directory / "nvmf.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("content", [
    SAMPLE,
    SAMPLE.replace("\n", "\r\n"),
    SAMPLE.replace("\n", "\r"),
    "\ufeff" + SAMPLE.replace("\n", "\r\n").rstrip(),
    SAMPLE.replace(" = ", "\t=   ").replace("\n", " \t\n\n  "),
    SAMPLE.replace(" ", "\u00a0"),
    SAMPLE.replace(" = ", "=").replace('"', "'").replace("'10G'", "10_737_418_240").replace("4096", "'4KiB'"),
], ids=["plain", "crlf", "cr", "byte-order-mark", "spacing", "no-break-spaces", "spelling"])
def test_the_sample_reads_the_same_however_it_was_saved(tmp_path, content):
    settings = json.loads(nvmf("--config", saved(tmp_path, content), "--check").stdout)
    assert (settings["device"], settings["listen"], settings["lcores"]) == ("mlx5_0", "192.0.2.1:4420", 2)
    assert [host.split(":")[1] for host in settings["allowed_hosts"]] == ["first-host", "second-host"]
    assert [(each["file"], each["size"], each["ram"], each["block_size"]) for each in settings["namespaces"]] == [
        ("/var/lib/rdmadev/disk.img", 10 << 30, 0, 4096), ("", 0, 256 << 20, 512)]


def test_the_samples_comments_show_the_real_defaults(tmp_path):
    uncommented = re.sub(r"(?m)^# (\w+ = )", r"\1", SAMPLE)
    assert uncommented.count("\n#") == SAMPLE.count("\n#") - 7
    assert len({nvmf("--config", saved(tmp_path, text), "--check").stdout for text in (SAMPLE, uncommented)}) == 1


def test_options_override_the_file_and_its_paths_start_beside_it(tmp_path):
    config = saved(tmp_path, START + 'queue_depth = 64\n[[namespace]]\nfile = "a\u00a0.img"\n')
    settings = json.loads(nvmf("--queue-depth", 32, "--file", "b", "--file", "c", "--config", config, "--check").stdout)
    assert settings["queue_depth"] == 32
    assert [each["file"] for each in settings["namespaces"]] == [str(tmp_path / "a\u00a0.img"), "b", "c"]


@pytest.mark.parametrize("options, words", [
    ("--file a --size 1G --file b --size 2G", "--size: it was given as both '1G' and '2G'"),
    ("--file a --block-size 4096 --file b --block-size 512", "its own in a configuration file"),
    ("--config {} --config /dev/null", "--config: it was given as both"),
])
def test_an_option_that_applies_to_all_is_never_dropped_for_a_later_one(tmp_path, options, words):
    config = saved(tmp_path, START)
    arguments = f"--listen a --nqn nqn.2025-01.a --ram 1M --check {options}".replace("{}", str(config))
    assert words in nvmf(*arguments.split(), status=1).stderr


def test_each_file_may_repeat_the_same_size_and_that_may_be_terabytes(tmp_path):
    done = nvmf("--config", saved(tmp_path, START), "--check", *"--file a --size 2T --file b --size 2T".split())
    assert [each["size"] for each in json.loads(done.stdout)["namespaces"]] == [2 << 40] * 2


@pytest.mark.parametrize("text, line, words", [
    ("queue_dept = 64", 3, "'queue_depth'"),
    ("Queue_Depth = 64", 3, "Write it as 'queue_depth'"),
    ("\nqueue_depth = 5000", 4, "from 32 to 1024"),
    ("queue_depth = -1", 3, "queue_depth: cannot read"),
    ("queue_depth = 1.5", 3, "wrong type"),
    ("busy_poll = 'yes'", 3, "true or false"),
    ("allowed_hosts = []", 3, "none or all"),
    ("allowed_hosts = [\n'nqn.2025-01.a',\n'b']", 5, "'b' is not an NQN"),
    ("allowed_hosts = 'nqn.2025-01.a,nqn.2025-01.b'", 3, "several NQNs"),
    ("nqn = 'nqn.twice'", 3, "redefine"),
    ("version = 2\nnew_key = 1", 3, "version = 1"),
    ("file = 'a'", 3, "under a [[namespace]]"),
    ("[namespace]\nram = '1M'", 3, "[[namespace]]"),
    ("[[namespace]]\nram = 1M", 4, "quotes"),
    ("[[namespace]]\nram = '1M'\nallowed_hosts = ['nqn.2025-01.a']", 5, "above the first"),
    ("[[namespace]]\nram = '1M'\nfile = 'a'", 3, "exactly one"),
    ("[[namespace]]\nram = '1M'\nblock_size = 1024", 5, "512 or 4096"),
    ("[[namespace]]\nram = '1M'\nuuid = '1234'", 5, "UUID"),
])
def test_a_wrong_key_or_value_is_named_with_its_line(tmp_path, text, line, words):
    complaint = nvmf("--config", saved(tmp_path, (START + text).replace("\n", "\r\n")), status=1).stderr
    assert f"nvmf.toml:{line}: " in complaint and words in complaint


@pytest.mark.parametrize("text, line, words", [
    ("device = 'mlx9_9'\n[[namespace]]\nram = '1M'", 3, "mlx9_9"),
    ("lcores = 1\nmax_connections = 16384\n[[namespace]]\nram = '1M'", 4, "Lower max_connections"),
    ("[[namespace]]\nsize = '1M'\nfile = 'no/disk'", 5, "Create its directory"),
    ("[[namespace]]\nram = '100000G'", 4, "more RAM than"),
    (2 * "[[namespace]]\nram = '1M'\nuuid = '01234567-89ab-cdef-0123-456789abcdef'\n", 8, "two namespaces"),
])
def test_a_value_that_fails_only_when_it_is_used_is_named_with_its_line(tmp_path, text, line, words):
    complaint = nvmf("--config", saved(tmp_path, START + text), status=1).stderr
    assert f"nvmf.toml:{line}: " in complaint and words in complaint


@pytest.mark.parametrize("program", ["rdmadev-nvmf", "rdmadev-nvmf-load"])
def test_options_that_cannot_be_parsed_fail_in_json_too(program):
    done = subprocess.run([program, "--json", "--nqn"], capture_output=True, text=True, timeout=60)
    report = json.loads(done.stdout)
    assert done.returncode == 1 and "--nqn" in report["error"] and "--help" in report["remedy"]


def test_the_file_is_blamed_for_an_address_unless_an_option_overrides_it(tmp_path):
    config = saved(tmp_path, START.replace("nvmf-settings", 99 * "a"))
    assert "nvmf.toml:1: listen: " in nvmf("--config", config, "--ram", "1M", status=1).stderr
    assert "nvmf.toml" not in nvmf("--config", config, "--ram", "1M", "--listen", 99 * "b", status=1).stderr


def test_what_cannot_be_served_is_refused_with_its_cause(tmp_path, serve):
    (tmp_path / "empty").touch()
    serve("--file", tmp_path / "taken", "--size", "1M")
    start = ["--config", saved(tmp_path, START)]
    for arguments, words in [
        (["--ram", "1M", "--nqn", "nqn.2025-01.a"], "no address to listen on"),
        (start, "0 namespaces"),
        (start + ["--read-only"], "no --file"),
        (start + ["--ram", "100000G"], "more RAM than"),
        (start + ["--file", tmp_path / "missing"], "give a size"),
        (start + ["--file", tmp_path / "empty"], "smaller than a block"),
        (start + ["--file", tmp_path], "neither a file nor a block device"),
        (start + ["--file", tmp_path / "taken"], "locked by another"),
        (start + ["--ram", "1M", "--max-connections", 16384, "--nb-cores", 1], "Lower max_connections"),
    ]:
        assert words in nvmf(*arguments, status=1).stderr
    assert "UTF-16" in nvmf("--config", saved(tmp_path, START.encode("utf-16")), status=1).stderr
    assert not (tmp_path / "missing").exists()
