# SPDX-License-Identifier: BSD-3-Clause
"""The mlx5 PMD on its model."""
from table import (Conformance, Difference, Doorbells, Family, Fault, Setup, Stream, Testpmd, channels, ignore_bits,
                   ignore_field)

ROUTES = ("mixed", "devx", "verbs")
PROFILES = ("", "roce-v1", "roce-v2", "infiniband", "no-wc", "cqe128", "shared-register")
BUFFER = 256  # of BlueFlame; a register has two
SEGMENT = 16
FETCH_ADD = 0x12


def starts_a_buffer(event):
    return event["offset"] % BUFFER == 0


def join_copies(events):
    """Makes each BlueFlame copy one event, as long as its WQE."""
    joined, doorbell = [], None
    for event in events:
        if event["event"] != "doorbell":
            joined.append(event)
        elif starts_a_buffer(event):
            joined.append(doorbell := {**event})
        else:
            doorbell["bytes"] = (doorbell["bytes"] + event["bytes"])[:doorbell["bytes"][7] * SEGMENT]
    return joined


def in_wqes(why, erase):
    """For a difference in a WQE, and so in its BlueFlame copy too."""
    def is_wqe(event):
        return event["event"] == "wqe" or event["event"] == "doorbell" and len(event["bytes"]) > SEGMENT

    return Difference(why, lambda events: [{**event, "bytes": erase(event["bytes"])} if is_wqe(event) else event
                                           for event in events])


def is_datagram(wqe):
    return len(wqe) > 64 and wqe[16:20] == bytes.fromhex("11111111")  # the Q_Key


def without_padding(wqe):
    start = 64 if is_datagram(wqe) else 32 if wqe[3] in (0x08, 0x09, 0x10, 0x11, 0x12) else 16
    header = int.from_bytes(wqe[start:start + 4], "big")
    return wqe[:start + 4 + header % 2**31] if header >> 31 and wqe[3] < 0x10 else wqe


def without_compare(wqe):
    return wqe[:40] + wqe[48:] if wqe[3] == FETCH_ADD else wqe


def without_udp_port(wqe):
    return wqe[:30] + wqe[32:] if is_datagram(wqe) else wqe


def has_routing_header(event):
    return event["bytes"][:4] == (40).to_bytes(4, "big")


def succeeds(bench, setup, program, *arguments):
    result = bench.run(setup, program, arguments)
    assert result.returncode == 0, result.stdout
    return result.stdout


def refusals_corruption_and_removal(bench):
    for route in ROUTES:
        output = succeeds(bench, Setup("", f"route={route}"), "tests/pmd/mlx5-test", "--gtest_filter=Mlx5Model.*")
        assert "[  PASSED  ] 0" not in output


def uars_share_a_large_page(bench):
    for route in ROUTES:
        output = succeeds(bench, on("large-pages", route), "tests/pmd/mlx5-test", "--gtest_filter=*ItsOwnUar")
        assert "[  PASSED  ] 1" in output


def devx_is_not_given_up_silently_when_asked_for(bench):
    for profile, words in [("no-devx", "ALLOC_PD"), ("no-last-wqe-event", "'last WQE reached'")]:
        result = bench.run(Setup(profile, "route=devx"), "tests/pmd/rdmadev-stream", [])
        assert result.returncode == 1 and "mlx5_0 offers no DEVX" in result.stdout, result.stdout
        assert words in result.stdout, result.stdout


def the_example_reads_back_what_it_wrote(bench):
    for setup, words in [(Setup("roce-v1", "route=devx"), "RoCE v1 from GID"),
                         (Setup("roce-v2", "route=devx"), "RoCE v2 from GID"),
                         (Setup("infiniband"), "by DEVX"),
                         (Setup("no-devx"), "by verbs"),
                         (Setup("no-last-wqe-event"), "by verbs"),
                         (Setup("no-wc"), "without BlueFlame")]:
        output = succeeds(bench, setup, "apps/examples/rdmadev-loopback")
        assert words in output and output.count("come back with one READ.") == 3, output


def on(profile, route, *more):
    return Setup(profile, ",".join([f"route={route}", *["cqe_size=128"] * (profile == "cqe128"), *more]))


UNTYPED = "send_immediate,send_invalidate,write_immediate,read,compare_swap,fetch_add"
TYPED = "--opcodes send,write,read --inline 28 --inline-typed --depth 50"
LISTS = f"--opcodes {UNTYPED} --gather 9 --read-scatter 3 --scatter 3 --inline 300 --depth 5"
DATAGRAMS = "--transport ud --opcodes send,send_immediate --gather 3 --scatter 2 --inline 100 --depth 16"
SMALL = "--opcodes send,send_immediate --longest 80"

GENERAL = Stream("lists", LISTS, on("", "devx"))
VECTOR = Stream("typed", f"{TYPED} --count 1000", on("", "devx"))
PORTABLE = Stream("typed-portable", f"{TYPED} --count 1000", on("", "verbs", "avx2=off"))
SHARED = Stream("srq", "--srq --scatter 3 --seed 2", on("", "devx"))
UD = Stream("ud", DATAGRAMS)
SCATTERED = Stream("scatter-to-cqe", SMALL, on("", "devx", "scatter_to_cqe=on"))
SLEEPING = Conformance(on("", "devx"), "*Sleeping*")

FAMILY = Family(
    driver="mlx5",
    soak_fault="inline data does not wrap",
    conformance=(
        *(Conformance(on(profile, route)) for profile in PROFILES for route in ROUTES),
        Conformance(Setup("no-devx")),
        channels(),
        Conformance(Setup("no-rmp-events"), "SharedReceives.*"),
        Conformance(Setup("", "avx2=off,blueflame=off", strict=False)),
        *(Conformance(on(profile, route, "scatter_to_cqe=on"), "*-Regions.*:*WithABadKey*")
          for profile, route in [("", "verbs"), ("cqe128", "mixed")]),
        *(Conformance(on(profile, route, "scatter_to_cqe=on"), "Transfer.Lone*")
          for profile, route in [("", "devx"), ("cqe128", "verbs")]),
    ),
    testpmd=(
        Testpmd("send write read echo atomic"),
        Testpmd("send write", "--transport uc", on("infiniband", "verbs")),
        Testpmd("echo", "--transport ud"),
    ),
    streams=(
        GENERAL,
        VECTOR,
        PORTABLE,
        SHARED,
        UD,
        SCATTERED,
        Stream("lists-verbs", f"{LISTS} --seed 3", on("infiniband", "verbs")),
        Stream("sends", "--inline 44 --inline-typed --longest 60 --cm 127.0.0.1"),
        Stream("uc", "--transport uc --opcodes send,write,write_immediate --gather 2", on("roce-v1", "devx")),
        Stream("no-blueflame", TYPED, on("no-wc", "mixed")),
        Stream("scatter-to-cqe128", f"{SMALL} --srq --scatter 3", on("cqe128", "verbs", "scatter_to_cqe=on")),
        Stream("lossy", f"{LISTS} --count 150", Setup(strict=False, sim_options="--loss 0.02 --delay 0.05"),
               compare=False),
    ),
    differences=(
        Difference("we copy a WQE to BlueFlame in wider stores, and its last block ends in stale bytes", join_copies),
        in_wqes("the padding behind inline data is stale", without_padding),
        in_wqes("stock leaves a fetch-and-add's unused operand stale", without_compare),
        in_wqes("libmlx5 draws each address handle's UDP port at random", without_udp_port),
        ignore_bits("we keep routing headers in a buffer of our own", "receive", 4, "ff" * 12, has_routing_header),
        ignore_field("an SRQ of stock's has more entries in its list", "shared_receive", "index"),
        ignore_bits("and so other links", "shared_receive", 2, "ffff"),
    ),
    doorbells=(Doorbells("send", starts_a_buffer),),
    faults=(
        Fault("remote address at the wrong offset", "wqe.hpp", "wqe + segment_size", "wqe + 2 * segment_size",
              after="write_control(wqe, control + lanes(form.control));", caught_by=PORTABLE),
        Fault("inline length in host order", "descriptors.hpp", "htobe32(length | MLX5_INLINE_SEG)",
              "length | MLX5_INLINE_SEG"),
        Fault("QP number cut to 16 bits", "devx/queue_pair.cpp", "attributes.dest_qp_num",
              "attributes.dest_qp_num & 0xffff", after=".set(qpc::remote_qpn,"),
        Fault("peer's MAC left out", "devx/queue_pair.cpp", "command.set_bytes(ads::rmac, resolved.rmac)", "command"),
        Fault("inline data does not wrap", "wqe.hpp", "mask_ + 1 - (offset_ & mask_)", "buffer.length"),
        Fault("record one block behind", "send_queue.cpp", "publish(record_, next);", "publish(record_, newest);",
              after="signal(newest);"),
        Fault("doorbell from the wrong WQE", "send_queue.cpp", "doorbell.ring(ring[newest]);",
              "doorbell.ring(ring[oldest_]);"),
        Fault("BlueFlame buffers not taken in turn", "doorbell.hpp", "next_ ^= buffer_size_;", "next_ ^= 0;"),
        Fault("fence dropped", "wqe.hpp", "has(flags, Flags::fence)", "false"),
        Fault("vector loop repeats its counters", "avx2.cpp", "_mm256_set1_epi64x(step)", "__m256i{}",
              caught_by=VECTOR),
        Fault("receive list without its terminator", "receive_queue.hpp", "segment != end", "false"),
        Fault("SRQ link in host order", "receive_queue.hpp",
              "htobe16(static_cast<std::uint16_t>(this->ledger().next_slot()))",
              "static_cast<std::uint16_t>(this->ledger().next_slot())", caught_by=SHARED),
        Fault("datagram's address not marked extended", "wqe.hpp", "MLX5_EXTENDED_UD_AV", "0", caught_by=UD),
        Fault("owner bit never flips", "completion_queue.hpp", "expected_ ^= MLX5_CQE_OWNER_MASK;", "expected_ ^= 0;"),
        Fault("blocks taken for requests", "send_queue.cpp", "one_block_from_ = position + 1;", "one_block_from_ = 0;"),
        Fault("CQ record in host order", "completion_queue.hpp", "htobe32(consumed_ & number_mask)", "consumed_"),
        Fault("message in a CQE not copied", "completion_queue.cpp", "first.format() == CqeEnd::in_cqe", "false",
              caught_by=SCATTERED),
        Fault("arming with a stale sequence number", "completion_queue.cpp", "events_ += wakeups;", "events_ = 0;",
              caught_by=SLEEPING),
    ),
    checks=(
        refusals_corruption_and_removal,
        uars_share_a_large_page,
        devx_is_not_given_up_silently_when_asked_for,
        the_example_reads_back_what_it_wrote,
    ),
)
