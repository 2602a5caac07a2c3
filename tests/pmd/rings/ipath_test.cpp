// SPDX-License-Identifier: BSD-3-Clause
// rdmavt's side of ipath's rings and commands, after <rdma/rvt-abi.h>, whose flexible arrays C++ cannot nest, and
// <rdma/ib_user_verbs.h>.
#include "kernel.hpp"

#include <mutex>

namespace rdmadev::ipath {
extern const driver::Entry table_entry;
}

namespace rdmadev::rings {
namespace {

class IpathRig final : public KernelRig {
public:
    /// rvt_cq_wc or rvt_rwq.
    struct Ring {
        std::uint32_t* indices = nullptr;
        std::uint32_t slots = 0;
        std::size_t stride = 0;

        [[nodiscard]] std::uint32_t& head() const { return indices[0]; }
        [[nodiscard]] std::uint32_t& tail() const { return indices[1]; }
        [[nodiscard]] std::byte* operator[](std::size_t slot) const {
            return reinterpret_cast<std::byte*>(indices + 2) + slot * stride;
        }
    };

    explicit IpathRig(const Shape& wanted) : KernelRig(wanted, RDMA_DRIVER_QIB, 2) {
        create_queues(ipath::table_entry);
    }

    std::optional<Work> next_send() override {
        const std::lock_guard hold(lock_);
        if (sends_.empty()) {
            return std::nullopt;
        }
        Work work = std::move(sends_.front());
        sends_.pop_front();
        return work;
    }

    std::optional<Work> next_receive() override {
        const std::uint32_t head = base::load_acquire(receives.head());
        require(head < receives.slots, "the head is outside the ring");
        if (head == receives.tail()) {
            return std::nullopt;
        }
        const std::byte* const entry = receives[receives.tail()]; // rvt_rwqe
        Work work{.id = fetch<std::uint64_t>(entry)};
        const auto count = fetch<std::uint8_t>(entry + 8);
        require(count <= shape.max_buffers, "the list is too long");
        read_list(work, entry + 16, count);
        base::store_release(receives.tail(), (receives.tail() + 1) % receives.slots);
        return work;
    }

    void complete_send(const Work& work) override {
        complete({.wr_id = work.id,
                  .opcode = work.opcode == Opcode::send    ? IBV_WC_SEND
                            : work.opcode == Opcode::write ? IBV_WC_RDMA_WRITE
                                                           : IBV_WC_RDMA_READ});
    }
    void complete_receive(const Work& work, std::uint32_t length) override {
        complete({.wr_id = work.id, .opcode = IBV_WC_RECV, .byte_len = length});
    }

    bool take_arming() override { return std::exchange(armed_, false); }

    [[nodiscard]] Place send_place() const override { return {}; } // sends have no ring
    [[nodiscard]] Place receive_place() const override { return {receives.tail(), receives.slots}; }
    [[nodiscard]] Place completion_place() const override { return {cqes.head(), cqes.slots}; }

    Ring receives;
    Ring cqes;
    std::deque<std::string> first_posts; ///< without their headers

private:
    std::uint64_t make(Ring& ring, std::uint32_t depth, std::size_t stride) {
        ring = {nullptr, depth + 1, stride};
        return share(ring.indices, 8 + ring.slots * stride);
    }

    void answer(const Command& command) override {
        if (command.number == IB_USER_VERBS_CMD_CREATE_CQ) {
            command.respond_privately<ib_uverbs_create_cq_resp>(
                make(cqes, command.core<ib_uverbs_create_cq>().cqe, sizeof(ib_uverbs_wc)));
        } else if (command.number == IB_USER_VERBS_CMD_CREATE_SRQ) {
            const auto asked = command.core<ib_uverbs_create_srq>();
            command.respond_privately<ib_uverbs_create_srq_resp>(make(receives, asked.max_wr, 16 + 16 * asked.max_sge));
        } else if (command.number == IB_USER_VERBS_CMD_CREATE_QP && !shape.shared) {
            const auto asked = command.core<ib_uverbs_create_qp>();
            command.respond_privately<ib_uverbs_create_qp_resp>(
                make(receives, asked.max_recv_wr, 16 + 16 * asked.max_recv_sge));
        } else if (command.number == IB_USER_VERBS_CMD_REQ_NOTIFY_CQ) {
            armed_ = command.core<ib_uverbs_req_notify_cq>().solicited_only == 0;
        } else if (command.number == IB_USER_VERBS_CMD_POST_SEND) {
            take_sends(command);
        }
    }

    void take_sends(const Command& command) {
        const auto& list = *reinterpret_cast<const ib_uverbs_post_send*>(command.request);
        const std::byte* const requests = command.request + sizeof list;
        const std::byte* sges = requests + std::size_t{list.wr_count} * list.wqe_size;
        const std::byte* const end = sges + list.sge_count * sizeof(ib_uverbs_sge);
        if (first_posts.size() < 3) {
            first_posts.emplace_back(reinterpret_cast<const char*>(command.request), end - command.request);
        }
        const std::lock_guard hold(lock_);
        for (std::size_t index = 0; index != list.wr_count; ++index) {
            const auto request = fetch<ib_uverbs_send_wr>(requests + index * list.wqe_size);
            Work& work = sends_.emplace_back(Work{.id = request.wr_id,
                                                  .opcode = request.opcode == IBV_WR_SEND         ? Opcode::send
                                                            : request.opcode == IBV_WR_RDMA_WRITE ? Opcode::write
                                                            : request.opcode == IBV_WR_RDMA_READ  ? Opcode::read
                                                                                                  : Opcode::fetch_add,
                                                  .signalled = (request.send_flags & IBV_SEND_SIGNALED) != 0,
                                                  .remote = {request.wr.rdma.remote_addr, request.wr.rdma.rkey}});
            read_list(work, sges, request.num_sge);
            sges += request.num_sge * sizeof(ib_uverbs_sge);
        }
        EXPECT_EQ(sges, end);
    }

    static void read_list(Work& work, const std::byte* first, std::size_t count) {
        for (std::size_t index = 0; index != count; ++index) {
            const auto sge = fetch<ib_uverbs_sge>(first + index * sizeof(ib_uverbs_sge));
            work.add_buffer(sge.addr, sge.length, sge.lkey);
        }
    }

    void complete(ib_uverbs_wc entry) const {
        const std::uint32_t next = (cqes.head() + 1) % cqes.slots;
        require(next != base::load_acquire(cqes.tail()), "the CQ has overrun");
        entry.qp_num = qp_number;
        std::memcpy(cqes[cqes.head()], &entry, sizeof entry);
        base::store_release(cqes.head(), next);
    }

    std::mutex lock_;
    std::deque<Work> sends_;
    bool armed_ = false;
};

INSTANTIATE_TEST_SUITE_P(Ipath, Rings, testing::Values(Family{"ipath", make_rig<IpathRig>, 8}));

TEST(IpathRings, DescriptorsHaveTheseBytes) {
    IpathRig rig({});
    rig.post_samples();
    ASSERT_EQ(rig.first_posts.size(), 3U);
    const auto post = [](const char* opcode, const char* remote) {
        // response, qp_handle, wr_count, sge_count, wqe_size; wr_id, num_sge, opcode, send_flags, ex, wr; the SGE
        return std::string("................ 00000000 01000000 01000000 38000000 ................ 01000000") + opcode +
               "02000000 00000000" + remote + std::string(40, '.') + "1817161514131211 23222100 34333201";
    };
    EXPECT_TRUE(has_bytes(rig.first_posts[0].data(), post("02000000", "................ ........")));
    EXPECT_TRUE(has_bytes(rig.first_posts[1].data(), post("00000000", "4847464544434241 54535251")));
    EXPECT_TRUE(has_bytes(rig.first_posts[2].data(), post("04000000", "4847464544434241 54535251")));
    // head, tail; wr_id, num_sge, the SGE
    EXPECT_TRUE(has_bytes(rig.receives.indices,
                          "01000000 00000000 ................ 01 00000000000000 1817161514131211 23222100 34333201"));
}

TEST(IpathRings, CqesOfTheseBytesAreUnderstood) {
    IpathRig rig({});
    rig.post_samples();
    // wr_id, status, opcode, vendor_err, byte_len, ex, qp_num, src_qp, wc_flags
    put_bytes(rig.cqes[0], "0000000000000000 00000000 80000000 00000000 03020100 61626364 34120000 00000000 02000000");
    put_bytes(rig.cqes[1], "0100000000000000 0a000000 01000000 00000000 00000000 00000000 34120000 00000000 00000000");
    rig.cqes.head() = 2;
    expect_sample_completions(rig, 0x61626364);
    EXPECT_EQ(rig.cqes.tail(), 2U);
}

} // namespace
} // namespace rdmadev::rings
