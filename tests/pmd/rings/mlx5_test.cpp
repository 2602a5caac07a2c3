// SPDX-License-Identifier: BSD-3-Clause
// What only mlx5 has, and what a model cannot do to it, or not in good time.
#include "mlx5_rig.hpp"

#include <random>

namespace rdmadev::rings {
namespace {

std::vector<Family> mlx5_families() {
    const auto portable = [](const Shape& shape) -> std::unique_ptr<Rig> {
        return std::make_unique<Mlx5Rig>(shape, false);
    };
    std::vector<Family> families{{"portable", portable, 8, 256}};
    if (mlx5::avx2::available()) {
        families.push_back({"avx2", make_rig<Mlx5Rig>, 8, 256});
    }
    return families;
}
INSTANTIATE_TEST_SUITE_P(Mlx5, Rings, testing::ValuesIn(mlx5_families()), testing::PrintToStringParamName());

TEST(Mlx5Rings, DescriptorsHaveTheseBytes) {
    Mlx5Rig rig({.max_buffers = 2, .max_inline = 16});
    rig.post_samples();
    std::string text = "0123456789";
    ASSERT_EQ(rig.offer<Send>({{{text.data(), 10, 0}}}).taken, 1U);
    const std::string remote = "4142434445464748 51525354 00000000";
    const std::string data = "00212223 01323334 1112131415161718";
    const std::byte* const blocks = rig.sends->entries;
    // opmod, index, opcode; qpn, ds; signature, stream, fm_ce_se; imm
    EXPECT_TRUE(has_bytes(blocks, "00 0000 0a  abcdef 02  00 0000 08  00000000" + data));
    EXPECT_TRUE(has_bytes(blocks + 64, "00 0001 08  abcdef 03  00 0000 08  00000000" + remote + data));
    EXPECT_TRUE(has_bytes(blocks + 128, "00 0002 10  abcdef 03  00 0000 08  00000000" + remote + data));
    EXPECT_TRUE(has_bytes(blocks + 192, "00 0003 0a  abcdef 02  00 0000 08  00000000  8000000a 30313233343536373839"));
    EXPECT_TRUE(has_bytes(rig.receives->entries, data + "00000000 00000100 0000000000000000"));
    EXPECT_TRUE(has_bytes(rig.sends->record, "00000004"));
    EXPECT_TRUE(has_bytes(rig.receives->record, "00000001"));
}

TEST(Mlx5Rings, CqesOfTheseBytesAreUnderstood) {
    Mlx5Rig rig({});
    rig.post_samples();
    // From byte 32: srqn, imm_inval_pkey, app, byte_cnt, timestamp or syndromes, qpn, wqe_counter, signature, op_own
    put_bytes(rig.cqes.entries + 32, "00000000 61626364 00000000 00010203 0000000000000000 00abcdef 0000 00 30");
    put_bytes(rig.cqes.entries + 96, "00000000 00000000 00000000 00000000 0000000000008813 08abcdef 0001 00 d0");
    expect_sample_completions(rig, 0x61626364);
    EXPECT_TRUE(has_bytes(rig.cqes.record, "00000002"));
}

/// Completes all that is outstanding, and returns the contexts.
std::vector<std::uint64_t> finish(Mlx5Rig& rig) {
    rig.qp->halt();
    if (const driver::Ledger& sends = rig.qp->send_queue().ledger(); sends.outstanding() != 0) {
        rig.write_cqe(MLX5_CQE_REQ, sends.head() - 1);
    }
    const driver::Ledger& receives = rig.qp->receive_queue()->ledger();
    for (std::uint64_t position = receives.tail(); position != receives.head(); ++position) {
        rig.write_cqe(MLX5_CQE_RESP_SEND, position);
    }
    std::vector<std::uint64_t> contexts;
    for (const Completion& done : rig.poll()) {
        contexts.insert(contexts.end(), done.contexts().begin(), done.contexts().end());
    }
    return contexts;
}

/// Mostly alike, as the vector loops want them, with now and then a length at the edge of what they take.
template <class Typed>
std::vector<Typed> draw_burst(std::mt19937_64& random, std::span<std::byte> payload) {
    constexpr std::uint32_t edges[] = {
        0, 1, 28, 29, 44, 45, longest_message, longest_message + 1, mlx5::longest_segment, 1U << 31, UINT32_MAX};
    const std::uint32_t usual = random() % 2 == 0 ? 28 : 1000;
    std::vector<Typed> burst(1 + random() % 50);
    for (Typed& request : burst) {
        const auto length = random() % 40 == 0 ? edges[random() % std::size(edges)] : usual - random() % 28;
        request.local = {&payload[random() % 64], static_cast<std::uint32_t>(length),
                         static_cast<std::uint32_t>(random())};
        request.context = random();
        if constexpr (requires { request.remote; }) {
            mlx5::store(&request.remote, std::array{random(), random()}); // its padding too
        }
    }
    return burst;
}

template <class Typed>
void offer_to_both(Mlx5Rig& wide, Mlx5Rig& portable, std::mt19937_64& random, std::span<std::byte> payload) {
    const std::vector<Typed> burst = draw_burst<Typed>(random, payload);
    const auto when = static_cast<Submit>(random() % 2);
    const Burst one = wide.offer(burst, when);
    const Burst other = portable.offer(burst, when);
    ASSERT_EQ(std::pair(one.taken, one.why), std::pair(other.taken, other.why));
    for (std::uint32_t index = 0; index < one.taken; ++index) {
        const std::uint32_t key = burst[index].local.key;
        ASSERT_TRUE(wide.qp->send_queue().ledger().uses_key(key) || wide.qp->receive_queue()->ledger().uses_key(key));
    }
}

TEST(Mlx5Rings, TheAvx2LoopsWriteWhatThePortableOnesDo) {
    if (!mlx5::avx2::available()) {
        GTEST_SKIP() << "this CPU has no AVX2";
    }
    std::mt19937_64 random(1);
    std::array<std::byte, 128> payload{};
    std::ranges::generate(payload, [&] { return static_cast<std::byte>(random()); });
    for (const auto& [depth, max_inline] : {std::pair(64U, 0U), {100U, 28U}, {128U, 20U}, {5U, 28U}}) {
        Mlx5Rig wide({.depth = depth, .max_inline = max_inline}, true);
        Mlx5Rig portable({.depth = depth, .max_inline = max_inline}, false);
        while (wide.qp->send_queue().ledger().head() < (depth == 100 ? 70'000 : 5'000)) {
            constexpr std::array offers{offer_to_both<Send>, offer_to_both<Write>, offer_to_both<Read>,
                                        offer_to_both<Receive>};
            ASSERT_NO_FATAL_FAILURE(offers[random() % offers.size()](wide, portable, random, payload));
            ASSERT_TRUE(*wide.sends == *portable.sends && *wide.receives == *portable.receives);
            ASSERT_EQ(std::memcmp(wide.uar.data(), portable.uar.data(), wide.uar.size()), 0);
            ASSERT_EQ(std::memcmp(&wide.host.counters, &portable.host.counters, sizeof(QueueCounters)), 0);
            if (random() % 3 == 0) {
                ASSERT_EQ(finish(wide), finish(portable));
                ASSERT_EQ(wide.qp->send_queue().ledger().outstanding(), 0U);
            }
        }
    }
}

TEST(Mlx5Rings, ACqKeepsItsPlaceItsRecordAndItsArmingPastItsWraps) {
    Mlx5Rig rig({.depth = 384});
    // Whole laps of CQEs for an unknown QP, which cost the test next to nothing.
    std::array<std::vector<mlx5_cqe64>, 2> laps_by_owner;
    for (std::uint8_t owner = 0; owner != 2; ++owner) {
        laps_by_owner[owner].resize(rig.cqes.count, {.op_own = static_cast<std::uint8_t>(MLX5_CQE_REQ << 4 | owner)});
    }
    const std::vector<Receive> receives(383, {{&rig, 1, 1}});
    for (const std::uint64_t wrap : {std::uint64_t{1} << 16, many_cqes()}) {
        while (rig.produced % rig.cqes.count != 0) {
            rig.write_cqe(MLX5_CQE_REQ, 0).sop_drop_qpn = 0;
            ASSERT_TRUE(rig.poll().empty());
        }
        for (; rig.produced < wrap - rig.cqes.count; rig.produced += rig.cqes.count) {
            std::memcpy(rig.cqes.entries, laps_by_owner[rig.produced / rig.cqes.count % 2].data(), rig.cqes.bytes());
            require(rig.poll().empty() && rig.poll().empty(), "an unknown QP had a completion");
        }
        while (rig.produced < wrap + rig.cqes.count) {
            ASSERT_EQ(rig.offer(receives).taken, receives.size());
            while (const std::optional<Work> work = rig.next_receive()) {
                rig.complete_receive(*work, 1);
            }
            ASSERT_EQ(rig.poll().size(), receives.size());
            ASSERT_EQ(be32toh(*rig.cqes.record), rig.produced % (1 << 24));
            ASSERT_TRUE(rig.cq->arm(Wake::any) && rig.take_arming());
        }
    }
}

TEST(Mlx5Rings, TheArmingSequenceFollowsTheEventsAcrossEachWrap) {
    for (const unsigned bits : {16, 24, 32}) {
        Mlx5Rig rig({});
        rig.raise_events(static_cast<std::uint32_t>((std::uint64_t{1} << bits) - 5));
        for (int events = 0; events != 10; ++events) {
            ASSERT_TRUE(rig.cq->arm(Wake::any) && rig.take_arming()) << events << " events on, near 2^" << bits;
        }
    }
}

TEST(Mlx5Rings, AnEmptyPollLeavesTheRecordAlone) {
    Mlx5Rig rig({});
    *rig.cqes.record = 0x5a5a;
    EXPECT_TRUE(rig.poll().empty());
    EXPECT_EQ(*rig.cqes.record, 0x5a5aU);
}

TEST(Mlx5Rings, ALongSubmitIsSignalledAlongTheWay) {
    Mlx5Rig rig({.depth = 300});
    ASSERT_EQ(rig.offer(std::vector<Send>(300)).taken, 300U);
    for (const auto& [counter, count] : {std::pair(127, 128), {255, 128}, {299, 44}}) {
        EXPECT_EQ(fetch<mlx5_wqe_ctrl_seg>(rig.sends->entries + MLX5_SEND_WQE_BB * counter).fm_ce_se,
                  MLX5_WQE_CTRL_CQ_UPDATE);
        rig.write_cqe(MLX5_CQE_REQ, counter);
        const std::span<const Completion> done = rig.poll();
        ASSERT_EQ(done.size(), 1U);
        EXPECT_EQ(done[0].count, count);
    }
}

TEST(Mlx5Rings, AnErrorIsPutInWordsAndKeepsWhatSucceededBeforeIt) {
    Mlx5Rig rig({});
    ASSERT_EQ(rig.offer(std::vector<Send>(5)).taken, 5U);
    reinterpret_cast<mlx5_err_cqe&>(rig.write_cqe(MLX5_CQE_REQ_ERR, 3)).syndrome = MLX5_CQE_SYNDROME_BAD_RESP_ERR;
    const std::span<const Completion> done = rig.poll();
    ASSERT_EQ(done.size(), 2U);
    EXPECT_EQ(std::pair(done[0].count + 0, done[0].status), std::pair(3, Status::success));
    EXPECT_EQ(std::pair(done[1].count + 0, done[1].status), std::pair(1, Status::bad_response));
    EXPECT_STREQ(rig.host.words, "mlx5 syndrome: bad response");
}

TEST(Mlx5Rings, NonsenseInACqeFailsItsQueueAndCompletesNothing) {
    constexpr struct {
        std::uint32_t opcode, counter, format, length;
    } cases[] = {
        {MLX5_CQE_RESIZE_CQ, 0},
        {MLX5_CQE_REQ, 4},
        {MLX5_CQE_REQ, 3 + 8},
        {MLX5_CQE_REQ, 3, mlx5::CqeEnd::compressed},
        {MLX5_CQE_REQ_ERR, 4},
        {MLX5_CQE_RESP_SEND, 1}, // not the oldest
        {MLX5_CQE_RESP_ERR, 1},
        {MLX5_CQE_RESP_SEND, 0, mlx5::CqeEnd::in_cqe, 33},
        {MLX5_CQE_RESP_SEND, 0, mlx5::CqeEnd::before_cqe, 8}, // of 64-byte entries
        {MLX5_CQE_RESP_SEND, 0, mlx5::CqeEnd::compressed, 8},
    };
    for (const auto& bad : cases) {
        SCOPED_TRACE(&bad - cases);
        Mlx5Rig rig({});
        std::array<std::byte, 64> buffer{};
        ASSERT_EQ(rig.offer(std::vector<Send>(4)).taken, 4U);
        ASSERT_EQ(rig.offer(std::vector<Receive>(4, {{buffer.data(), 64, 1}})).taken, 4U);
        rig.write_cqe(bad.opcode, bad.counter, bad.format).byte_cnt = htobe32(bad.length);
        EXPECT_TRUE(rig.poll().empty());
        EXPECT_EQ(rig.host.failure, Status::device_fault);
        EXPECT_EQ(be32toh(*rig.cqes.record), 1U);
    }
}

TEST(Mlx5Rings, ACqeOfAnUnknownQpIsPassedOver) {
    Mlx5Rig rig({});
    ASSERT_EQ(rig.offer(std::vector<Send>(1)).taken, 1U);
    rig.write_cqe(MLX5_CQE_REQ, 0).sop_drop_qpn = htobe32(0xcdef);
    EXPECT_TRUE(rig.poll().empty());
    EXPECT_EQ(finish(rig).size(), 1U);
    EXPECT_EQ(rig.host.failure, Status::success);
}

TEST(Mlx5Rings, MessagesInTheirCqesFillJustTheirLengthAndNeverMoreThanTheBuffer) {
    Mlx5Rig rig({.depth = 40});
    std::array<std::array<char, 40>, 33> buffers{};
    std::vector<Receive> receives;
    for (std::uint32_t index = 0; index < buffers.size(); ++index) {
        receives.push_back({{buffers[index].data(), index < 32 ? 40U : 19U, 1}});
        mlx5_cqe64& cqe = rig.write_cqe(MLX5_CQE_RESP_SEND, index, mlx5::CqeEnd::in_cqe);
        std::memset(&cqe, 'x', 32);
        cqe.byte_cnt = htobe32(index < 32 ? index + 1 : 20);
    }
    ASSERT_EQ(rig.offer(receives).taken, receives.size());
    const std::span<const Completion> done = rig.poll();
    ASSERT_EQ(done.size(), receives.size());
    for (std::uint32_t index = 0; index < 32; ++index) {
        EXPECT_EQ(done[index].length, index + 1);
        EXPECT_EQ(buffers[index].data(), std::string(index + 1, 'x'));
    }
    EXPECT_EQ(done[32].status, Status::local_length);
    EXPECT_EQ(buffers[32][19], 0);
}

} // namespace
} // namespace rdmadev::rings
