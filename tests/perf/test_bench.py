# SPDX-License-Identifier: BSD-3-Clause
import json
import os
import shlex
import shutil
import signal
from pathlib import Path
from xml.etree import ElementTree

import pytest
from measuring import PATIENCE, complaint, report, run, started

SWEEP = "rdmadev-bench sweep --rounds 2 -D 0.001"
VERSION_1 = Path(__file__).with_name("results-v1.json")


def altered(path, change):
    content = json.loads(VERSION_1.read_text())
    change(content)
    path.write_text(json.dumps(content))
    return path


def slow_down(content, factor):
    row = content["points"][0]["report"]["rows"][0]
    row["requests_per_second"] /= factor
    row["rounds"] = [rate / factor for rate in row["rounds"]]


def first_report():
    return json.loads(VERSION_1.read_text())["points"][0]["report"]


def beside_a_stand_in(folder, script):
    """A copy of rdmadev-bench, which finds this shell script as its rdmadev-perf."""
    (folder / "rdmadev-perf").write_text(f"#!/bin/sh{script}\n")
    (folder / "rdmadev-perf").chmod(0o755)
    return shutil.copy(shutil.which("rdmadev-bench"), folder)


def test_a_sweep_saves_plots_and_compares(tmp_path):
    output = tmp_path / "a b.json"
    done = run(f"{SWEEP} --burst 1,8 --size 64,1K -o", output)
    assert "[4/4]" in done.stderr and "(software)" in done.stderr
    saved = json.loads(output.read_text())
    assert (saved["format"], saved["version"]) == ("rdmadev-bench", 1) and saved["machine"]["cores"] >= 1
    assert [(point["report"]["burst"], point["report"]["size"]) for point in saved["points"]] == [
        (1, 64), (1, 1024), (8, 64), (8, 1024)]
    assert sorted(path.name for path in (tmp_path / "a b.plots").iterdir()) == ["rate-burst.svg", "rate-size.svg"]
    assert [row["verdict"] for row in report("rdmadev-bench compare", output, output)["rows"]] == ["same"] * 4


@pytest.mark.parametrize("axes, words", [
    ("--nb-cores 1,128", "lcores, and has"),
    ("--size 64,1G --qps 1000", "half of memory"),
    ("--burst 1,x", "--burst"),
    ("--bur 1", "unrecognized"),
    ("--burst " + ",".join(map(str, range(1, 200))) + " --qps " + ",".join(map(str, range(1, 200))), "the limit is"),
], ids=["lcores", "memory", "word", "abbreviation", "points"])
def test_a_sweep_that_cannot_fit_never_starts(tmp_path, axes, words):
    assert words in complaint(f"{SWEEP} --no-plots {axes} -o", tmp_path / "out.json")
    assert not list(tmp_path.iterdir())


def test_the_standard_sweeps_leave_out_what_cannot_run(tmp_path):
    """The real program checks the points in question. A stand-in answers the rest, since the sweeps are long."""
    bench = beside_a_stand_in(tmp_path, f'''
        case "$*" in
        *--burst=*|*--qps=*) ;;
        *--check*) exec {shlex.quote(shutil.which("rdmadev-perf"))} "$@";;
        esac
        echo {shlex.quote(json.dumps(first_report()))}''')
    words = (f"--lcores (0-1)@{min(os.sched_getaffinity(0))} -- sweep --no-plots --mode write,atomic --verify "
             "--responder own -o")
    points = report("env", bench, *words.split(), tmp_path / "out.json")["points"]

    def chosen(sweep, place):
        return {point["command"][place] for point in points if point["sweep"] == sweep}

    assert chosen("latency", 2) == {"--mode=atomic"}
    assert chosen("size", 2) == {"--mode=write"}
    assert chosen("lcores", 3) == {"--nb-cores=1"}


def test_a_point_that_fails_after_its_report_is_not_kept(tmp_path):
    bench = beside_a_stand_in(tmp_path, f'''
        echo {shlex.quote(json.dumps(first_report()))}
        case "$*" in *--check*) exit 0;; esac
        exit 3''')
    output = tmp_path / "out.json"
    assert "status 3" in report("env", bench, *"sweep --no-plots --burst 1 -o".split(), output, status=1)["error"]
    assert json.loads(output.read_text())["points"] == []


def test_a_comparison_in_json_says_what_was_simulated(tmp_path):
    other = altered(tmp_path / "other.json", lambda content: content["points"][0]["report"].update(nature="simulated"))
    found = report("rdmadev-bench compare", VERSION_1, other)
    assert found["version"] == 1
    assert ["simulated" in found[side]["caption"] for side in ("old", "new")] == [False, True]


def test_results_are_not_overwritten(tmp_path):
    output = Path(shutil.copy(VERSION_1, tmp_path))
    assert "exists" in complaint(f"{SWEEP} --no-plots --burst 1 -o", output)
    assert output.read_text() == VERSION_1.read_text()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_sweep_keeps_its_points(tmp_path, stop):
    output = tmp_path / "out.json"
    with started("rdmadev-bench sweep --no-plots --rounds 1 --responder same --burst 1,2,4,8 -o", output) as sweep:
        assert any("[1/4]" in line for line in sweep.stderr)
        sweep.send_signal(stop)
        _, errors = sweep.communicate(timeout=PATIENCE)
    assert sweep.returncode == 1 and "interrupted" in errors
    assert 1 <= len(json.loads(output.read_text())["points"]) < 4
    assert "interrupted" in run("rdmadev-bench compare", output, output).stdout


def test_compare_tells_worse_from_better_and_from_noise(tmp_path):
    slower = altered(tmp_path / "slower.json", lambda content: slow_down(content, 4))
    row = report("rdmadev-bench compare", VERSION_1, slower, status=1)["rows"][0]
    assert (row["verdict"], row["gain"]) == ("worse", pytest.approx(-0.75))
    assert report("rdmadev-bench compare", slower, VERSION_1)["rows"][0]["verdict"] == "better"
    run("rdmadev-bench compare --tolerance 80", VERSION_1, slower)
    other = altered(tmp_path / "other.json", lambda content: content["machine"].update(cpu="another"))
    assert "not from the same machine" in run("rdmadev-bench compare", VERSION_1, other).stdout


def test_text_in_a_file_stays_text_in_a_plot(tmp_path):
    def rename(content):
        content["machine"]["cpu"] = r"<b>$\nosuch$ & co"
        for point in content["points"]:
            point["sweep"] = "../../escape"

    path, = run("rdmadev-bench plot", altered(tmp_path / "in.json", rename)).stdout.splitlines()
    assert Path(path).parent == tmp_path / "in.plots"
    assert r"<b>$\nosuch$ & co" in "".join(ElementTree.parse(path).getroot().itertext())


@pytest.mark.parametrize("change, words", [
    (lambda content: content.update(version=2), "newer"),
    (lambda content: content.pop("machine"), "no result file"),
    (lambda content: content["points"][0]["report"]["rows"][0].update(requests_per_second=0), "no measurement"),
    (lambda content: content.update(points=[]), "no point in common"),
])
def test_a_damaged_file_is_refused(tmp_path, change, words):
    assert words in complaint("rdmadev-bench compare", VERSION_1, altered(tmp_path / "bad.json", change))
