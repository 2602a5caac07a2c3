# SPDX-License-Identifier: BSD-3-Clause
"""The qelr PMD on the FastLinQ model."""
from simulate import run
from table import (Conformance, Difference, Doorbells, Family, Fault, Setup, Stream, Testpmd, channels, ignore_bits,
                   ignore_events)

# Offsets in the doorbell region.
PACKET, SQ, CQ, ROCE_RQ, IWARP_RQ, IWARP_POST = 0, 0x210, 0x260, 0x2C8, 0x2D8, 0x358
# The request types that carry an immediate or a key to invalidate.
WITH_IMMEDIATE = (1, 2, 4)

# The stock provider breaks the rules of `pedantic`, so that is for our PMD alone.
ROCE = Setup("pedantic")
IWARP = Setup("iwarp,reads-as-writes,pedantic")
PUSHING = Setup("edpm,ldpm,pedantic", "dpm=all")
LOSING = Setup("drop-doorbells,pedantic")
# Enhanced packets cannot go from an address to itself.
ELSEWHERE = "127.0.0.2"

TRANSFERS = "send,send_immediate,send_invalidate,write,write_immediate,read"
EVERYTHING = f"--opcodes {TRANSFERS},compare_swap,fetch_add"
IWARP_OPCODES = "--cm 127.0.0.1 --opcodes send,send_invalidate,write,read"
LISTS = "--gather 4 --read-scatter 4 --scatter 4 --inline-typed"


def at(*offsets):
    return lambda event: event["offset"] in offsets


ONE_SEND = Doorbells("send", at(SQ, PACKET))
ONE_RECEIVE = Doorbells("receive", at(ROCE_RQ))
RECEIVE_PAIR = (Doorbells("receive", at(IWARP_RQ)), Doorbells("receive", at(IWARP_POST)))

# A shallow queue wraps often. At depth 1 every request finds the queue idle, and so may be a direct packet.
MIXED = Stream("mixed", f"{EVERYTHING} {LISTS} --inline 256 --depth 40 --count 1200", Setup())
SHARED = Stream("srq", "--srq --opcodes send,send_immediate,write_immediate --scatter 4 --depth 40",
                doorbells=(ONE_SEND, Doorbells("receive", at(ROCE_RQ), 0, 0)))
IWARP_MIXED = Stream("iwarp", f"{IWARP_OPCODES} {LISTS} --inline 128 --depth 40", Setup("iwarp"),
                     doorbells=(ONE_SEND, *RECEIVE_PAIR))
LONE = f"--cm {ELSEWHERE} --opcodes {TRANSFERS} {LISTS} --inline 256 --depth 1 --count 150 --longest 12000"
PUSHED = Stream("dpm", LONE, Setup("edpm,ldpm", "dpm=all"))
PUSHED_OLD = Stream("old-edpm", LONE, Setup("old-edpm", "dpm=enhanced"))
PUSHED_IWARP = Stream("iwarp-ldpm", f"{IWARP_OPCODES} {LISTS} --depth 1 --count 100", Setup("iwarp,ldpm", "dpm=legacy"),
                      doorbells=(ONE_SEND, *RECEIVE_PAIR))
PUSHED_BURSTS = Stream("dpm-bursts", f"--cm {ELSEWHERE} {EVERYTHING} {LISTS} --inline 256 --depth 4", PUSHING,
                       stock=False)
LOOPED = Stream("dpm-loopback", "--inline 256 --depth 1 --count 20", PUSHING, stock=False)
DROPPED = Stream("dropped", f"{EVERYTHING} {LISTS} --inline 64 --count 3000", LOSING, stock=False)


def is_atomic(event):
    return event["bytes"][12] >= 6


def lacks_immediate(event):
    return event["bytes"][12] not in WITH_IMMEDIATE


def is_legacy(packet):
    return packet["bytes"][4] >> 6 == 0


def without_inline_padding(events):
    def erased(wqe):
        end = 32 + int.from_bytes(wqe[4:8], "little")
        return bytes(byte if place ^ 7 < end else 0 for place, byte in enumerate(wqe))

    return [{**event, "bytes": erased(event["bytes"])} if event["event"] == "wqe" and event["bytes"][13] & 0x10
            else event for event in events]


def pushes(bench, stream):
    """How many direct packets were legacy, and how many enhanced."""
    kinds = [is_legacy(event) for event in bench.play(stream, "ours", "ours").events
             if event["event"] == "direct_packet"]
    return kinds.count(True), kinds.count(False)


def direct_packets_are_opt_in(bench):
    def with_argument(arguments):
        return pushes(bench, Stream("", LONE, Setup(PUSHING.profile, arguments)))

    legacy, enhanced = pushes(bench, PUSHED)
    assert legacy > 10 and enhanced > 10
    assert with_argument("") == (0, 0)
    assert with_argument("dpm=legacy") == (legacy, 0)
    assert with_argument("dpm=enhanced") == (0, enhanced)
    assert pushes(bench, PUSHED_OLD) == (0, enhanced)
    assert pushes(bench, PUSHED_IWARP)[0] == 100
    assert pushes(bench, LOOPED)[1] == 0


def cq_doorbell_waits_for_its_threshold(bench):
    played = bench.play(MIXED, "ours", "ours")
    counts = {}
    for event in played.events:
        if event["event"] == "doorbell" and event["offset"] == CQ:
            counts.setdefault(event["bytes"][:2], [0]).append(int.from_bytes(event["bytes"][4:], "little"))
    steps = [later - earlier for each in counts.values() for earlier, later in zip(each, each[1:])]
    assert steps and min(steps) >= 128, counts


def every_kind_of_doorbell_is_dropped(bench):
    dropped = [event["bytes"] for event in bench.play(DROPPED, "ours", "ours").events
               if event["event"] == "dropped_doorbell"]
    assert {"cq" if len(each) == 8 else "sq" if each[0] % 2 else "rq" for each in dropped} == {"sq", "rq", "cq"}


def what_the_nic_lacks_is_refused_by_name(bench):
    for setup, options, name in [
        (Setup("", "dpm=all"), "", "dpm=all"),
        (Setup("iwarp,ldpm", "dpm=enhanced"), "", "dpm=enhanced"),
        (Setup("", "dpm=yes"), "", "enhanced"),
        (ROCE, "--transport ud", "ud"),
        (ROCE, "--transport uc", "uc"),
        (ROCE, "--gather 5", "max_gather"),
        (ROCE, "--scatter 5", "max_scatter"),
        (ROCE, "--inline 257", "max_inline"),
        (IWARP, "--cm 127.0.0.1 --inline 129", "max_inline"),
        (IWARP, "", "manual_connect"),
        (IWARP, "--cm 127.0.0.1 --opcodes send_immediate", "lacks the opcode"),
        (IWARP, "--cm 127.0.0.1 --opcodes fetch_add", "atomics"),
        (Setup("no-atomics"), "--opcodes fetch_add", "atomics"),
    ]:
        result = bench.run(setup, "tests/pmd/rdmadev-stream", options.split())
        assert result.returncode == 1 and name in result.stdout, (setup, options, result.stdout)


def corrupt_cqe_fails_its_qp(bench):
    sim = bench.build / "apps/sim/rdmadev-sim"
    for action in ("corrupt-cqe", "corrupt-index"):
        for options in ("--opcodes write", "", "--srq"):
            result = run([sim, "--nic", "qelr", "--strict", "--", "sh", "-c", f'"$0" --control {action} && exec "$@"',
                          sim, bench.build / "tests/pmd/rdmadev-stream", "--device", "qelr_0", *options.split()])
            assert result.returncode == 1 and "device_fault" in result.stdout, (action, options, result.stdout)


def removal_ends_a_stream_by_name(bench):
    sim = bench.build / "apps/sim/rdmadev-sim"
    script = '''"$@" & until [ "$("$0" --control doorbells)" -gt 20 ]; do :; done; "$0" --control remove; wait $!'''
    for profile, options in [("pedantic", ""), ("pedantic", "--srq"), ("iwarp", "--cm 127.0.0.1")]:
        result = run([sim, "--nic", "qelr", "--strict", "--profile", profile, "--", "sh", "-c", script,
                      sim, bench.build / "tests/pmd/rdmadev-stream", "--device", "qelr_0", "--count", "100000000",
                      *options.split()])
        assert result.returncode == 1 and "device_removed" in result.stdout, (profile, options, result.stdout)


def each_strict_rule_catches_a_fault(bench):
    numbers = {fault.name: number for number, fault in enumerate(bench.family.faults, 1)}
    for rule, name, stream in [
        ("command", "CQ count includes the empty slot", MIXED),
        ("wqe", "previous size is not kept", MIXED),
        ("receive", "every SGE has the count", MIXED),
        ("cq", "CQ is never acknowledged", MIXED),
        ("doorbell", "second iWARP doorbell repeats the count", IWARP_MIXED),
        ("recovery", "send record is not written", DROPPED),
        ("dpm", "enhanced packet in loopback", LOOPED),
    ]:
        result = bench.run(stream.setup, "tests/pmd/rdmadev-stream", stream.options.split(), numbers[name])
        assert f"rule '{rule}' is broken" in result.stdout, (name, result.stdout)


def a_handshake_that_times_out_fails_both_ends(bench):
    bench.conformance(Conformance(Setup("iwarp,mpa-timeout"), "MpaTimeout.*", program="tests/pmd/rdmadev-model-test"))


def the_verbs_driver_conforms(bench):
    bench.conformance_through_verbs()
    bench.conformance_through_verbs("iwarp", "Objects.*")


FAMILY = Family(
    driver="qelr",
    soak_fault="gathered inline data is not reversed",
    conformance=(
        Conformance(ROCE),
        Conformance(IWARP),
        channels(ROCE),
        channels(IWARP),
        Conformance(PUSHING, options=f"--address {ELSEWHERE}"),
        Conformance(LOSING),
        Conformance(Setup("old-edpm,no-recovery,no-atomics,pedantic", "dpm=enhanced"),
                    options=f"--address {ELSEWHERE}"),
        Conformance(Setup("iwarp,ldpm,drop-doorbells,pedantic", "dpm=legacy")),
        Conformance(Setup("pedantic", strict=False)),
    ),
    testpmd=(
        Testpmd("send write read atomic echo", setup=ROCE),
        Testpmd("send write read echo", setup=IWARP),
    ),
    streams=(MIXED, SHARED, IWARP_MIXED, PUSHED, PUSHED_OLD, PUSHED_IWARP, PUSHED_BURSTS, LOOPED, DROPPED),
    differences=(
        ignore_events("stock rings for each receive", "doorbell", at(ROCE_RQ, IWARP_RQ, IWARP_POST)),
        ignore_events("stock rings the CQ after each poll", "doorbell", at(CQ)),
        ignore_bits("stock leaves an unused immediate stale", "wqe", 0, "ffffffff", lacks_immediate),
        ignore_bits("stock leaves the XRC word stale", "wqe", 8, "ffffffff"),
        ignore_bits("stock leaves an atomic's length stale", "wqe", 4, "ffffffff", is_atomic),
        ignore_bits("stock leaves an atomic's reserved word stale", "wqe", 28, "ffffffff", is_atomic),
        ignore_bits("stock leaves a fetch-and-add's compare value stale", "wqe", 32, "ff" * 8,
                    lambda event: event["bytes"][12] == 7),
        ignore_events("a packet's words are compared as its `direct_packet`", "doorbell", at(*range(8, 0x140))),
        ignore_bits("a legacy packet repeats the stale immediate", "direct_packet", 12, "ffffffff",
                    lambda event: is_legacy(event) and event["bytes"][19] not in WITH_IMMEDIATE),
        ignore_bits("a legacy packet repeats the stale XRC word", "direct_packet", 20, "ffffffff", is_legacy),
        Difference("stock leaves the padding of inline data stale", without_inline_padding),
        ignore_bits("a key's low byte is random, and a key that shares its word with the SGE count gets no stand-in",
                    "receive", 12, "ff"),
        ignore_bits("an SRQ's cookie is our slot and stock's wr_id, and stock leaves the reserved bytes stale",
                    "shared_receive", 0, "ff" * 8 + "00" + "ff" * 7),
    ),
    doorbells=(ONE_SEND, ONE_RECEIVE),
    faults=(
        Fault("previous size is not kept", "send_queue.cpp", "previous_size_ = own_size;", ""),
        Fault("size leaves out a header element", "send_queue.cpp", "static_cast<std::uint8_t>(size)", "size - 1"),
        Fault("last request is not signalled", "send_queue.cpp", "header_of(newest).flags |= signalled;", ""),
        Fault("immediate is in network order", "send_queue.cpp", "request.immediate",
              "__builtin_bswap32(request.immediate)"),
        Fault("gathered inline data is not reversed", "send_queue.cpp", "*out = reverse_words(out);", ""),
        Fault("fence is lost", "send_queue.cpp", "wqe_flags[static_cast<std::size_t>(request.flags)]",
              "wqe_flags[static_cast<std::size_t>(request.flags)] & ~read_fence"),
        Fault("send record is not written", "send_queue.cpp", "doorbell_.record(doorbell);", "", caught_by=DROPPED),
        Fault("direct packet on a busy queue", "send_queue.cpp", "ledger().outstanding() != 1", "false",
              caught_by=PUSHED_BURSTS),
        Fault("wrapped entry is not copied", "ring.hpp", "*at.next++ = *spilled;", "++at.next;"),
        Fault("every SGE has the count", "receive_queue.cpp", "std::exchange(count, 0)", "count"),
        Fault("second iWARP doorbell is left out", "receive_queue.cpp", "second_doorbell_ != nullptr", "false",
              caught_by=IWARP_MIXED),
        Fault("second iWARP doorbell repeats the count", "receive_queue.cpp", "work_doorbell(icid_, post_receives)",
              "work_doorbell(icid_, count)", caught_by=IWARP_MIXED),
        Fault("SRQ count leaves out headers", "receive_queue.cpp", "1 + static_cast<std::uint32_t>(buffers.size())",
              "buffers.size()", caught_by=SHARED),
        Fault("receives posted in INIT are not rung again", "queue_pair.cpp", "receive_->open();", "",
              caught_by=Conformance(ROCE, "Transfer.*")),
        Fault("enhanced packet in loopback", "queue_pair.cpp", "!loops_back_", "true", caught_by=LOOPED),
        Fault("enhanced immediate is little-endian", "direct_packet.cpp", "htobe32(header.immediate)",
              "header.immediate", caught_by=PUSHED),
        Fault("CQ count includes the empty slot", "completion_queue.cpp", "end_ - first_ - 1", "end_ - first_"),
        Fault("toggle does not flip", "completion_queue.cpp", "fresh_ ^= toggle;", ""),
        Fault("CQ is never acknowledged", "completion_queue.cpp", "acknowledge();", ""),
    ),
    checks=(direct_packets_are_opt_in, cq_doorbell_waits_for_its_threshold, every_kind_of_doorbell_is_dropped,
            what_the_nic_lacks_is_refused_by_name, corrupt_cqe_fails_its_qp, removal_ends_a_stream_by_name,
            each_strict_rule_catches_a_fault, a_handshake_that_times_out_fails_both_ends, the_verbs_driver_conforms),
)
