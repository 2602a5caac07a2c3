// SPDX-License-Identifier: BSD-3-Clause
// The kernel's side of siw's rings, after <rdma/siw-abi.h> and Linux's siw_qp.c.
#include "kernel.hpp"

#include <rdma/siw-abi.h>

namespace rdmadev::siw {
extern const driver::Entry table_entry;
}

namespace rdmadev::rings {
namespace {

class SiwRig final : public KernelRig {
public:
    template <class Entry>
    struct Ring : Place {
        Entry* entries = nullptr;

        [[nodiscard]] Entry& front() const { return entries[next]; }
        void pop() { next = (next + 1) % slots; }
    };

    explicit SiwRig(const Shape& wanted) : KernelRig(wanted, RDMA_DRIVER_SIW, SIW_ABI_VERSION) {
        create_queues(siw::table_entry);
    }

    // The kernel stops at the first slot that is not valid, until the next doorbell.
    std::optional<Work> next_send() override {
        siw_sqe& entry = sends.front();
        sending_ = (sending_ || rung_.exchange(false)) &&
                   (__atomic_load_n(&entry.flags, __ATOMIC_SEQ_CST) & SIW_WQE_VALID) != 0;
        if (!sending_) {
            return std::nullopt;
        }
        require(entry.opcode == SIW_OP_SEND || entry.opcode == SIW_OP_WRITE || entry.opcode == SIW_OP_READ,
                "the opcode is unknown");
        Work work{.id = entry.id,
                  .opcode = entry.opcode == SIW_OP_SEND    ? Opcode::send
                            : entry.opcode == SIW_OP_WRITE ? Opcode::write
                                                           : Opcode::read,
                  .signalled = (entry.flags & SIW_WQE_SIGNALLED) != 0,
                  .remote = {entry.raddr, entry.rkey}};
        if ((entry.flags & SIW_WQE_INLINE) != 0) {
            require(entry.num_sge == 1 && entry.sge[0].length <= SIW_MAX_INLINE, "the inline data is malformed");
            work.inline_data.assign(reinterpret_cast<const char*>(&entry.sge[1]), entry.sge[0].length);
        } else {
            read_list(work, entry);
        }
        __atomic_store_n(&entry.flags, 0, __ATOMIC_SEQ_CST);
        sends.pop();
        return work;
    }

    std::optional<Work> next_receive() override {
        siw_rqe& entry = receives.front();
        if ((base::load_acquire(entry.flags) & SIW_WQE_VALID) == 0) {
            return std::nullopt;
        }
        Work work{.id = entry.id};
        read_list(work, entry);
        base::store_release(entry.flags, __u16{0});
        receives.pop();
        return work;
    }

    void complete_send(const Work& work) override {
        complete(work,
                 work.opcode == Opcode::send    ? SIW_OP_SEND
                 : work.opcode == Opcode::write ? SIW_OP_WRITE
                                                : SIW_OP_READ,
                 0);
    }
    void complete_receive(const Work& work, std::uint32_t length) override { complete(work, SIW_OP_RECEIVE, length); }

    bool take_arming() override {
        auto* const control = reinterpret_cast<siw_cq_ctrl*>(cqes.entries + cqes.slots);
        return (std::exchange(control->flags, SIW_NOTIFY_NOT) & SIW_NOTIFY_NEXT_COMPLETION) != 0;
    }

    [[nodiscard]] Place send_place() const override { return {sends.next, sends.slots}; }
    [[nodiscard]] Place receive_place() const override { return {receives.next, receives.slots}; }
    [[nodiscard]] Place completion_place() const override { return {cqes.next, cqes.slots}; }

    Ring<siw_sqe> sends;
    Ring<siw_rqe> receives;
    Ring<siw_cqe> cqes;

private:
    /// Returns the key, and the count in `slots`.
    template <class Entry>
    std::uint64_t make(Ring<Entry>& ring, std::uint32_t least, __u32& slots, std::size_t trailer = 0) {
        ring.slots = slots = std::bit_ceil(least);
        return share(ring.entries, slots * sizeof(Entry) + trailer);
    }

    void answer(const Command& command) override {
        if (command.number == IB_USER_VERBS_CMD_CREATE_CQ) {
            siw_uresp_create_cq made{};
            made.cq_key = make(cqes, command.core<ib_uverbs_create_cq>().cqe, made.num_cqe, sizeof(siw_cq_ctrl));
            command.respond_privately<ib_uverbs_create_cq_resp>(made);
        } else if (command.number == IB_USER_VERBS_CMD_CREATE_SRQ) {
            siw_uresp_create_srq made{};
            made.srq_key = make(receives, command.core<ib_uverbs_create_srq>().max_wr, made.num_rqe);
            command.respond_privately<ib_uverbs_create_srq_resp>(made);
        } else if (command.number == IB_USER_VERBS_CMD_CREATE_QP) {
            const auto asked = command.core<ib_uverbs_create_qp>();
            siw_uresp_create_qp made{.qp_id = qp_number};
            made.sq_key = make(sends, asked.max_send_wr, made.num_sqe);
            made.rq_key = asked.is_srq != 0 ? 0 : make(receives, asked.max_recv_wr, made.num_rqe);
            command.respond_privately<ib_uverbs_create_qp_resp>(made);
        } else if (command.number == IB_USER_VERBS_CMD_POST_SEND) {
            rung_ = true;
        }
    }

    void skip_on_device(std::uint32_t /*count*/) override {
        for (siw_sqe& entry : std::span(sends.entries, sends.slots)) {
            entry.flags = 0;
        }
    }

    template <class Entry>
    static void read_list(Work& work, const Entry& entry) {
        require(entry.num_sge <= SIW_MAX_SGE, "the list is too long");
        for (const siw_sge& sge : std::span(entry.sge, entry.num_sge)) {
            work.add_buffer(sge.laddr, sge.length, sge.lkey);
        }
    }

    void complete(const Work& work, siw_opcode opcode, std::uint32_t length) {
        siw_cqe& entry = cqes.front();
        require(base::load_acquire(entry.flags) == 0, "the CQ has overrun");
        entry.id = work.id;
        base::store_relaxed<__u8>(entry.opcode, opcode); // the driver polls these two in one word with the flags
        base::store_relaxed<__u16>(entry.status, SIW_WC_SUCCESS);
        entry.bytes = length;
        entry.qp_id = qp_number;
        base::store_release(entry.flags, __u8{SIW_WQE_VALID});
        cqes.pop();
    }

    std::atomic<bool> rung_ = false;
    bool sending_ = false;
};

INSTANTIATE_TEST_SUITE_P(Siw, Rings, testing::Values(Family{"siw", make_rig<SiwRig>, SIW_MAX_SGE, SIW_MAX_INLINE}));

TEST(SiwRings, DescriptorsHaveTheseBytes) {
    SiwRig rig({});
    rig.post_samples();
    const std::string sge = "1817161514131211 23222100 34333201";
    // id, flags, num_sge, opcode, rkey, raddr
    EXPECT_TRUE(has_bytes(&rig.sends.entries[0], "................ 0500 01 03 ........ ................" + sge));
    EXPECT_TRUE(has_bytes(&rig.sends.entries[1], "................ 0500 01 00 54535251 4847464544434241" + sge));
    EXPECT_TRUE(has_bytes(&rig.sends.entries[2], "................ 0500 01 01 54535251 4847464544434241" + sge));
    EXPECT_TRUE(has_bytes(&rig.receives.entries[0], "................ 0100 01 00 00000000" + sge));
}

TEST(SiwRings, CqesOfTheseBytesAreUnderstood) {
    SiwRig rig({});
    rig.post_samples();
    // id, flags, opcode, status, bytes, imm_data, qp_id
    put_bytes(&rig.cqes.entries[0], "0000000000000000 01 08 0000 03020100 0000000000000000 3412000000000000");
    put_bytes(&rig.cqes.entries[1], "0100000000000000 01 00 0700 00000000 0000000000000000 3412000000000000");
    expect_sample_completions(rig, 0);
    EXPECT_EQ(rig.cqes.entries[1].flags, 0);
}

} // namespace
} // namespace rdmadev::rings
