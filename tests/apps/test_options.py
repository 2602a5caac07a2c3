# SPDX-License-Identifier: BSD-3-Clause
"""Help, and what a wrong option is told."""

import collections
import json
import os
import pathlib
import re

import pytest

from programs import complaint, report, run


def test_help_has_examples_and_version_a_number():
    assert re.search(r"--mode.*--verify.*Examples:\n  rdmadev-testpmd", run("--help").stdout, re.DOTALL)
    assert re.fullmatch(r"rdmadev-testpmd \d+\.\d+\.\d+\n", run("--version").stdout)


@pytest.mark.parametrize("options, expected", [
    ("--brust 8", "Did you mean '--burst'?"),
    ("send", "unexpected argument 'send'"),
    ("-l 0", "before '--'"),
    ("--no-hugee --", "Did you mean '--no-huge'?"),
    ("-l 9999 --", "EAL"),
    ("--mode wirte", "Did you mean 'write'?"),
    ("--size", "--size"),
    ("--size --verify", "a value is missing"),
    ("--size 0", "from 1 to"),
    ("--size -1", "cannot read '-1'"),
    ("--size 1.5K", "cannot read '1.5K'"),
    ("--size 3G", "out of range"),
    ("--count 99999999999999999999", "out of range"),
    ("--count 18446744074G", "out of range"),
    ("--depth 0", "--depth: 0 is out of range"),
    ("--depth 60000 --mode echo", "depth 60000"),
    ("--depth 8 --burst 9", "a depth of 8"),
    ("--duration nan", "as a time"),
    ("--nb-cores 2 --qps 1", "qps 1"),
    ("--lcores 0@{cpu} -- --nb-cores 2", "the EAL has 1"),
    ("--size 2G --depth 30000 --qps 100 --verify", "half of memory"),
    ("--corrupt 1", "--verify"),
    ("--corrupt 6 --count 10 --qps 2 --verify", "between 1 and 5"),
    ("--device shn0", "shm0"),
    ("--transport ud", "shm0 does not support transport ud"),
    ("--manual", "cannot connect by hand"),
    ("--listen a --connect b", "exclude each other"),
    ("--keep-listening", "needs --listen"),
    ("--listen " + "x" * 200, "200 bytes"),
    ("--connect {address} --wait 0", "{address}"),
    ("--input /nonexistent", "No such file"),
    ("--output copy.pcap", "--input"),
    ("--listen {address} --output /nonexistent/copy.pcap", "cannot write"),
    ("--cmdline-file /nonexistent", "No such file"),
    ("--cmdline-file /", "Is a directory"),
    ("--cmdline-file /dev/null", "holds no commands"),
    ("--cmdline-file /dev/zero", "too large"),
    ("--cmdline-file /bin/true", "not a text file"),
])
def test_a_mistake_gets_a_few_lines_that_name_it(address, options, expected):
    blanks = {"address": address, "cpu": min(os.sched_getaffinity(0))}
    assert expected.format(**blanks) in complaint(options.format(**blanks))


@pytest.mark.parametrize("option", ["--input", "--output"])
def test_an_empty_file_name_is_not_taken_for_none(option):
    assert f"{option}: the value is empty" in complaint(option, collections.UserString(""))


def test_an_address_in_use_is_refused(spawn, address):
    spawn("--listen", address).expect("listening on")
    assert address in complaint("--listen", address)


def test_a_failure_is_valid_json_whatever_the_user_typed():
    result = report("--cmdline-file", pathlib.Path(os.fsdecode(b'/no"such\\file\xff')), status=1)
    assert result["errors"] == 1 and '/no"such\\file\ufffd' in result["error"]


def test_options_that_cannot_be_read_fail_in_json():
    assert "--size" in json.loads(run("--json --size", status=1).stdout)["error"]
