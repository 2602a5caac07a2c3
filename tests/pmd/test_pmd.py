# SPDX-License-Identifier: BSD-3-Clause
"""What each PMD must show on its model. table.py describes the rows, which are in families/."""
import re

import pytest

from bench import last_json
from table import Conformance, Setup

ON_A_MODEL = "tests/pmd/rdmadev-model-test"
MEMPOOLS = "tests/unit/rdmadev-memory-test"
SOAK = "tests/soak/rdmadev-soak"


def test_conformance(bench, conformance):
    bench.conformance(conformance)


def test_stalls_removal_and_corruption(bench):
    bench.conformance(Conformance(filter="-BusySiw.*:MpaTimeout.*:RefusingProvider.*", program=ON_A_MODEL))


def test_stalls_and_removal_under_the_verbs_driver(bench):
    # A corrupt entry is the provider's to read.
    bench.through_verbs(Setup(), ON_A_MODEL, "-BusySiw.*:MpaTimeout.*:CorruptCqe.*")


def test_closing_and_small_transfers_under_the_verbs_driver(bench):
    bench.through_verbs(Setup(), Conformance.program, "Closing.*:SharedReceives.*:Transfer.Lone*")


def test_mempools(bench):
    bench.conformance(Conformance(program=MEMPOOLS))


def test_mempools_under_the_verbs_driver(bench):
    bench.through_verbs(Setup(), MEMPOOLS)


def test_one_broken_queue_pair_of_100_spares_the_rest(bench):
    bench.conformance(Conformance(filter="SharedReceives.ServeManyQueues*", options="--scale 13"))


def test_random_plans(family, bench, variant):
    seed = 1 + 2 * family.variants.index(variant)
    result = bench.run(variant.setup, SOAK, ["--seed", seed, "--plans", 2, *variant.options.split()])
    assert result.returncode == 0, result.stdout
    report = last_json(result.stdout)
    assert (report["driver"], report["plans"]) == (family.driver, 2)


def test_random_plans_catch_a_fault_and_their_seed_replays_it(family, bench):
    number = next(number for number, fault in enumerate(family.faults, 1) if fault.name == family.soak_fault)

    def failing_plan(*options):
        # The fault stalls nothing, and a short deadline would only let a busy machine fail plans.
        output = bench.run(Setup(), SOAK, [*options, "--shrink", 0, "--patience", 20], number).stdout
        replay = re.search("To replay it: (.*)", output)
        return replay[1].split() if replay else None

    # A seed does not fix the timing, and a close may overtake the spoilt request.
    for first_seed in range(1, 251, 50):
        plan = failing_plan("--seed", first_seed, "--plans", 50)
        assert plan, "50 plans missed the fault"
        if any(failing_plan(*plan) == plan for _ in range(5)):
            break
    else:
        pytest.fail("no seed replayed its failure")
    assert bench.run(Setup(), SOAK, plan, 0).returncode == 0


def test_testpmd_verifies(family, bench, testpmd_mode):
    row, mode = testpmd_mode
    if not (bench.build / "apps/testpmd/rdmadev-testpmd").exists():
        pytest.skip("rdmadev-testpmd is not built")
    result = bench.run(row.setup, "apps/testpmd/rdmadev-testpmd",
                       ["--mode", mode, "--count", "2000", "--verify", "--json", *row.options.split()])
    assert result.returncode == 0, result.stdout
    report = last_json(result.stdout)
    assert (report["driver"], report["operations"], report["errors"]) == (family.driver, 2000, 0)


def test_stream_arrives_intact(bench, stream):
    assert bench.play(stream, "ours", "ours").report["sends"] > 0


@pytest.mark.parametrize("sender, receiver", [("ours", "stock"), ("stock", "ours")])
def test_stream_arrives_intact_with_stock(bench, stock_stream, sender, receiver):
    assert bench.play(stock_stream, sender, receiver).report["sends"] > 0


def test_descriptors_and_doorbells_equal_stock(family, bench, compared_stream):
    difference = bench.difference(compared_stream, family.differences)
    assert not difference, difference


def test_every_listed_difference_is_needed(family, bench):
    streams = [stream for stream in family.streams if stream.stock and stream.compare]
    assert streams
    for listed in family.differences:
        others = [other for other in family.differences if other is not listed]
        assert any(bench.difference(stream, others) for stream in streams), listed.why


def test_doorbells_for_each_burst(family, bench, strict_stream):
    played = bench.play(strict_stream, "ours", "ours")
    for rule in strict_stream.doorbells or family.doorbells:
        bursts = played.report[f"{rule.queue}_bursts"]
        count = sum(event["event"] == "doorbell" and rule.when(event) for event in played.events)
        assert rule.least * bursts <= count <= rule.most * bursts, rule.queue


def test_family(bench, own_check):
    own_check(bench)


def check_mutant(family, bench, check, fault):
    if isinstance(check, Conformance):
        bench.conformance(check, fault)
        return
    bench.play(check, "ours", "ours", fault)
    if check.stock:
        bench.play(check, "ours", "stock", fault)
        bench.play(check, "stock", "ours", fault)
    if check.stock and check.compare:
        difference = bench.difference(check, family.differences, fault)
        assert not difference, difference


def test_has_ten_faults(family):
    assert len({(fault.file, fault.old, fault.after) for fault in family.faults}) >= 10


def test_deliberate_fault_is_caught(family, bench, fault):
    check = fault.caught_by or family.streams[0]
    check_mutant(family, bench, check, 0)
    with pytest.raises(AssertionError) as caught:
        check_mutant(family, bench, check, family.faults.index(fault) + 1)
    print(caught.value)  # pytest -rP shows how
