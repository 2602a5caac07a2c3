// SPDX-License-Identifier: BSD-3-Clause
// The hypervisor's side of pvrdma's rings, after <rdma/vmw_pvrdma-abi.h> and Linux's pvrdma_ring.h.
#include "kernel.hpp"

#include <rdma/vmw_pvrdma-abi.h>

namespace rdmadev::pvrdma {
extern const driver::Entry table_entry;
}

namespace rdmadev::rings {
namespace {

class PvrdmaRig final : public KernelRig {
public:
    static constexpr std::uint32_t qp_handle = 0x0567;
    static constexpr std::uint32_t cq_handle = 0x89;

    /// Its indices count to twice its slots.
    struct Ring {
        std::uint32_t* indices = nullptr;
        std::byte* entries = nullptr;
        std::uint32_t slots = 0;
        std::size_t stride = 0;

        [[nodiscard]] std::uint32_t& producer() const { return indices[0]; }
        [[nodiscard]] std::uint32_t& consumer() const { return indices[1]; }
        [[nodiscard]] std::byte* operator[](std::uint32_t index) const { return entries + index % slots * stride; }
        void step(std::uint32_t& index) const { base::store_release(index, (index + 1) % (2 * slots)); }

        [[nodiscard]] std::uint32_t filled() const {
            const std::uint32_t produced = base::load_acquire(producer());
            const std::uint32_t consumed = base::load_acquire(consumer());
            const std::uint32_t count = (produced - consumed) % (2 * slots);
            require(produced < 2 * slots && consumed < 2 * slots && count <= slots, "an index is out of range");
            return count;
        }
    };

    explicit PvrdmaRig(const Shape& wanted) : KernelRig(wanted, RDMA_DRIVER_VMW_PVRDMA, PVRDMA_UVERBS_ABI_VERSION) {
        share(doorbells, base::page_size());
        create_queues(pvrdma::table_entry);
    }

    std::optional<Work> next_send() override {
        return take<pvrdma_sq_wqe_hdr>(sends, [](const pvrdma_sq_wqe_hdr& entry) {
            require(entry.opcode == PVRDMA_WR_SEND || entry.opcode == PVRDMA_WR_RDMA_WRITE ||
                        entry.opcode == PVRDMA_WR_RDMA_READ,
                    "the opcode is unknown");
            return Work{.id = entry.wr_id,
                        .opcode = entry.opcode == PVRDMA_WR_SEND         ? Opcode::send
                                  : entry.opcode == PVRDMA_WR_RDMA_WRITE ? Opcode::write
                                                                         : Opcode::read,
                        .signalled = (entry.send_flags & IBV_SEND_SIGNALED) != 0,
                        .remote = {entry.wr.rdma.remote_addr, entry.wr.rdma.rkey}};
        });
    }

    std::optional<Work> next_receive() override {
        return take<pvrdma_rq_wqe_hdr>(receives, [](const pvrdma_rq_wqe_hdr& entry) { return Work{entry.wr_id}; });
    }

    void complete_send(const Work& work) override {
        complete({.wr_id = work.id,
                  .opcode = work.opcode == Opcode::send    ? PVRDMA_WC_SEND
                            : work.opcode == Opcode::write ? PVRDMA_WC_RDMA_WRITE
                                                           : PVRDMA_WC_RDMA_READ});
    }
    void complete_receive(const Work& work, std::uint32_t length) override {
        complete({.wr_id = work.id, .opcode = PVRDMA_WC_RECV, .byte_len = length});
    }

    // Arming has no count. Plain memory keeps only the second of its two stores, so the model checks the first.
    bool take_arming() override {
        return std::exchange(doorbells[PVRDMA_UAR_CQ_OFFSET / 4], 0) == (cq_handle | unsigned(PVRDMA_UAR_CQ_POLL));
    }

    [[nodiscard]] Place send_place() const override { return {sends.consumer() % sends.slots, sends.slots}; }
    [[nodiscard]] Place receive_place() const override {
        return {receives.consumer() % receives.slots, receives.slots};
    }
    [[nodiscard]] Place completion_place() const override { return {cqes.producer() % cqes.slots, cqes.slots}; }

    Ring sends;
    Ring receives;
    Ring cqes;
    std::uint32_t* doorbells = nullptr;

private:
    /// `header` is a page that starts with pvrdma_ring_state: the indices for `tx`, then for `rx`.
    enum Pair : std::uint8_t { tx = 0, rx = 2 };
    static Ring ring_at(std::uint64_t header, Pair pair, std::uint64_t entries, std::uint32_t slots, std::size_t size) {
        return {reinterpret_cast<std::uint32_t*>(header) + pair, reinterpret_cast<std::byte*>(entries), slots,
                std::bit_ceil(size)};
    }

    void answer(const Command& command) override {
        const std::size_t page = base::page_size();
        if (command.number == IB_USER_VERBS_CMD_CREATE_CQ) {
            const auto given = command.private_request<ib_uverbs_create_cq, pvrdma_create_cq>();
            cqes = ring_at(given.buf_addr, rx, given.buf_addr + page, command.core<ib_uverbs_create_cq>().cqe,
                           sizeof(pvrdma_cqe));
            command.respond_privately<ib_uverbs_create_cq_resp>(pvrdma_create_cq_resp{cq_handle});
        } else if (command.number == IB_USER_VERBS_CMD_CREATE_SRQ) {
            const auto asked = command.core<ib_uverbs_create_srq>();
            const auto given = command.private_request<ib_uverbs_create_srq, pvrdma_create_srq>();
            receives = ring_at(given.buf_addr, rx, given.buf_addr + page, asked.max_wr,
                               sizeof(pvrdma_rq_wqe_hdr) + asked.max_sge * sizeof(pvrdma_sge));
            const std::size_t half = (given.buf_size - page) / 2; // the second is unused, and can be the guard
            base::check_call(mprotect(receives.entries + half, half, PROT_NONE), "cannot guard an SRQ");
        } else if (command.number == IB_USER_VERBS_CMD_CREATE_QP) {
            const auto asked = command.core<ib_uverbs_create_qp>();
            const auto given = command.private_request<ib_uverbs_create_qp, pvrdma_create_qp>();
            sends = ring_at(given.sbuf_addr, tx, given.sbuf_addr + page, asked.max_send_wr,
                            sizeof(pvrdma_sq_wqe_hdr) + asked.max_send_sge * sizeof(pvrdma_sge));
            if (asked.is_srq == 0) {
                receives = ring_at(given.sbuf_addr, rx, given.rbuf_addr, asked.max_recv_wr,
                                   sizeof(pvrdma_rq_wqe_hdr) + asked.max_recv_sge * sizeof(pvrdma_sge));
            }
            command.respond_privately<ib_uverbs_create_qp_resp>(pvrdma_create_qp_resp{qp_number, qp_handle});
        }
    }

    template <class Header>
    std::optional<Work> take(const Ring& ring, Work (*read)(const Header&)) const {
        if (ring.filled() == 0) {
            return std::nullopt;
        }
        const auto* const header = reinterpret_cast<const Header*>(ring[ring.consumer()]);
        require(header->num_sge <= shape.max_buffers, "the list is too long");
        Work work = read(*header);
        for (const pvrdma_sge& sge : std::span(reinterpret_cast<const pvrdma_sge*>(header + 1), header->num_sge)) {
            work.add_buffer(sge.addr, sge.length, sge.lkey);
        }
        ring.step(ring.consumer());
        return work;
    }

    void complete(pvrdma_cqe entry) const {
        require(cqes.filled() != cqes.slots, "the CQ has overrun");
        entry.qp = qp_handle;
        std::memcpy(cqes[cqes.producer()], &entry, sizeof entry);
        cqes.step(cqes.producer());
    }
};

// With this many buffers the rings of the tests are whole pages, and end at their guards.
INSTANTIATE_TEST_SUITE_P(Pvrdma, Rings, testing::Values(Family{"pvrdma", make_rig<PvrdmaRig>, 7}));

TEST(PvrdmaRings, DescriptorsHaveTheseBytes) {
    PvrdmaRig rig({});
    rig.post_samples();
    const std::string sge = "1817161514131211 23222100 34333201";
    const auto entry = [&](const char* opcode, const char* remote) {
        // wr_id, num_sge, total_len, opcode, send_flags, ex, reserved, wr; the SGE
        return std::string("................ 01000000 00000000") + opcode + "02000000 00000000 00000000" + remote +
               std::string(72, '0') + sge;
    };
    EXPECT_TRUE(has_bytes(rig.sends[0], entry("02000000", "0000000000000000 00000000")));
    EXPECT_TRUE(has_bytes(rig.sends[1], entry("00000000", "4847464544434241 54535251")));
    EXPECT_TRUE(has_bytes(rig.sends[2], entry("04000000", "4847464544434241 54535251")));
    EXPECT_TRUE(has_bytes(rig.receives[0], "................ 01000000 00000000" + sge));
    EXPECT_TRUE(has_bytes(rig.sends.indices, "03000000 00000000 01000000 00000000"));
    EXPECT_TRUE(has_bytes(rig.doorbells, "67050080")); // the receive's, which came last
}

TEST(PvrdmaRings, CqesOfTheseBytesAreUnderstood) {
    PvrdmaRig rig({});
    rig.post_samples();
    std::memcpy(rig.cqes[0], rig.receives[0], 8);
    std::memcpy(rig.cqes[1], rig.sends[1], 8);
    // Behind those wr_ids: qp, opcode, status, byte_len, imm_data, src_qp, wc_flags
    put_bytes(rig.cqes[0] + 8, "6705000000000000 80000000 00000000 03020100 61626364 00000000 02000000");
    put_bytes(rig.cqes[1] + 8, "6705000000000000 01000000 0a000000 00000000 00000000 00000000 00000000");
    rig.cqes.producer() = 2;
    expect_sample_completions(rig, 0x61626364);
    EXPECT_EQ(rig.cqes.consumer(), 2U);
}

} // namespace
} // namespace rdmadev::rings
