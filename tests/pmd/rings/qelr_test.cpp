// SPDX-License-Identifier: BSD-3-Clause
// The FastLinQ's side of qelr's rings. No header of its descriptors is installed, so the offsets here are those of the
// structs in Linux's drivers/infiniband/hw/qedr/qedr_hsi_rdma.h.
#include "kernel.hpp"

#include <rdma/qedr-abi.h>

namespace rdmadev::qelr {
extern const driver::Entry table_entry;
}

namespace rdmadev::rings {
namespace {

class QelrRig final : public KernelRig {
public:
    static constexpr std::size_t element = 16;
    static constexpr std::size_t cqe_size = 32;

    /// The kernel may ring the record at any time, so that is the store that publishes.
    struct Ring {
        std::span<std::byte> memory;
        std::uint64_t* record = nullptr;
        std::uint64_t offset = 0; ///< in bytes, running free
        std::uint32_t taken = 0;

        [[nodiscard]] Place place(std::size_t size) const {
            return {offset % memory.size() / size, memory.size() / size};
        }
        [[nodiscard]] std::string take(std::size_t elements) {
            return unwrap(memory, std::exchange(offset, offset + elements * element), elements * element);
        }

        /// By rdma_pwm_val16_data.
        [[nodiscard]] bool has_work() const {
            return base::load_acquire(*record) >> 16 != static_cast<std::uint16_t>(taken);
        }
    };

    explicit QelrRig(const Shape& wanted) : KernelRig(wanted, RDMA_DRIVER_QEDR, QEDR_ABI_VERSION) {
        create_queues(qelr::table_entry);
    }

    // rdma_sq_rdma_wqe, of which rdma_sq_send_wqe is the first half and a reserved element.
    std::optional<Work> next_send() override {
        if (!sends.has_work()) {
            return std::nullopt;
        }
        const std::string header = sends.take(2);
        const auto length = fetch<std::uint32_t>(&header[4]);
        const auto [type, flags, size, previous_size] = fetch<std::array<std::uint8_t, 4>>(&header[12]);
        require((type == 0 || type == 3 || type == 5) && size >= 2 && size <= 18, "the header is malformed");
        require(previous_size == std::exchange(previous_size_, size), "prev_wqe_size is wrong");
        Work work{.id = ++sends.taken,
                  .opcode = type == 0   ? Opcode::send
                            : type == 3 ? Opcode::write
                                        : Opcode::read,
                  .signalled = (flags & 0x01) != 0,
                  .remote = {fetch<std::uint64_t>(&header[16]), fetch<std::uint32_t>(&header[24])}};
        std::string body = sends.take(size - 2);
        if ((flags & 0x10) != 0) {
            require(body.size() == base::round_up(length, element), "wqe_size does not fit the inline data");
            for (char* word = body.data(); word != body.data() + body.size(); word += 8) {
                const std::uint64_t reversed = __builtin_bswap64(fetch<std::uint64_t>(word));
                std::memcpy(word, &reversed, 8);
            }
            work.inline_data = body.substr(0, length);
            return work;
        }
        std::uint32_t total = 0;
        for (const char* sge = body.data(); sge != body.data() + body.size(); sge += element) { // rdma_sq_sge
            work.add_buffer(fetch<std::uint64_t>(sge + 4), fetch<std::uint32_t>(sge), fetch<std::uint32_t>(sge + 12));
            total += fetch<std::uint32_t>(sge);
        }
        require(total == length, "the length is not that of the SGEs");
        return work;
    }

    std::optional<Work> next_receive() override { return shape.shared ? next_shared_receive() : next_own_receive(); }

    void complete_send(const Work& work) override { complete(static_cast<std::uint16_t>(work.id), 0, 0); }
    void complete_receive(const Work& work, std::uint32_t length) override {
        complete(work.id, shape.shared ? 2 : 1, length);
    }

    // rdma_pwm_val32_data, with DQ_UCM_ROCE_CQ_ARM_CF_CMD and DB_AGG_CMD_SET.
    bool take_arming() override {
        const std::uint64_t expected =
            std::uint64_t{static_cast<std::uint32_t>(cqes.offset / cqe_size)} << 32 | 0x01'10'0000 | cq_icid;
        return std::exchange(doorbells[2], 0) == expected && *cqes.record == expected;
    }

    [[nodiscard]] Place send_place() const override { return sends.place(element); }
    [[nodiscard]] Place receive_place() const override { return receives.place(element); }
    [[nodiscard]] Place completion_place() const override { return cqes.place(cqe_size); }

    // A WQE has 2 to 18 elements.
    [[nodiscard]] std::uint32_t filler(std::size_t gap) const override {
        const std::size_t most = 2 + shape.max_inline / element;
        const std::size_t elements = gap == 1 || gap == most + 1 ? 2 : std::min(gap, most);
        return static_cast<std::uint32_t>((elements - 2) * element);
    }

    [[nodiscard]] std::uint32_t unacknowledged() const {
        return static_cast<std::uint32_t>(cqes.offset / cqe_size - (base::load_acquire(*cqes.record) >> 32));
    }

    Ring sends;
    Ring receives;
    Ring cqes;
    std::uint64_t* doorbells = nullptr; ///< the SQ's, the RQ's and the CQ's
    std::uint64_t qp_handle = 0;

private:
    static constexpr std::uint16_t cq_icid = 0x0c0d;

    static std::span<std::byte> pinned(std::uint64_t address, std::uint64_t size) {
        return {reinterpret_cast<std::byte*>(address), size};
    }

    void answer(const Command& command) override {
        if (command.number == IB_USER_VERBS_CMD_GET_CONTEXT) {
            const auto size = static_cast<std::uint32_t>(base::page_size());
            command.respond_privately<ib_uverbs_get_context_resp>(
                qedr_alloc_ucontext_resp{share(doorbells, size), size});
        } else if (command.number == IB_USER_VERBS_CMD_CREATE_CQ) {
            const auto given = command.private_request<ib_uverbs_create_cq, qedr_create_cq_ureq>();
            cqes.memory = pinned(given.addr, given.len);
            command.respond_privately<ib_uverbs_create_cq_resp>(
                qedr_create_cq_uresp{.db_offset = 16, .icid = cq_icid, .db_rec_addr = share(cqes.record, 8)});
        } else if (command.number == IB_USER_VERBS_CMD_CREATE_SRQ) {
            const auto given = command.private_request<ib_uverbs_create_srq, qedr_create_srq_ureq>();
            receives.memory = pinned(given.srq_addr, given.srq_len);
            producers_ = reinterpret_cast<std::uint32_t*>(given.prod_pair_addr);
        } else if (command.number == IB_USER_VERBS_CMD_CREATE_QP) {
            const auto given = command.private_request<ib_uverbs_create_qp, qedr_create_qp_ureq>();
            qp_handle = std::uint64_t{given.qp_handle_hi} << 32 | given.qp_handle_lo;
            sends.memory = pinned(given.sq_addr, given.sq_len);
            if (!shape.shared) {
                receives.memory = pinned(given.rq_addr, given.rq_len);
            }
            command.respond_privately<ib_uverbs_create_qp_resp>(
                qedr_create_qp_uresp{.sq_db_offset = 0,
                                     .sq_icid = 0x0a0b,
                                     .rq_db_offset = 8,
                                     .rq_icid = 0x0a0a,
                                     .sq_db_rec_addr = share(sends.record, 8),
                                     .rq_db_rec_addr = share(receives.record, 8)});
        }
    }

    void skip_on_device(std::uint32_t count) override {
        sends.taken += count;
        receives.taken += count;
    }

    /// rdma_rq_sge or rdma_srq_sge.
    static Work with_list(Work work, const std::string& list, std::uint32_t key_mask) {
        for (const char* sge = list.data(); sge != list.data() + list.size(); sge += element) {
            work.add_buffer(fetch<std::uint64_t>(sge), fetch<std::uint32_t>(sge + 8),
                            fetch<std::uint32_t>(sge + 12) & key_mask);
        }
        return work;
    }

    std::optional<Work> next_own_receive() {
        if (!receives.has_work()) {
            return std::nullopt;
        }
        ++receives.taken;
        const std::string first = receives.take(1);
        const std::uint32_t count = fetch<std::uint32_t>(&first[12]) >> 26 & 7;
        require(count >= 1 && count <= shape.max_buffers, "the number of SGEs is wrong");
        return with_list({}, first + receives.take(count - 1), (1 << 26) - 1);
    }

    // By rdma_srq_producers and rdma_srq_wqe_header.
    std::optional<Work> next_shared_receive() {
        if (base::load_acquire(producers_[1]) == receives.taken) {
            return std::nullopt;
        }
        ++receives.taken;
        const std::string header = receives.take(1);
        const auto count = fetch<std::uint8_t>(&header[8]);
        require(count <= shape.max_buffers, "the number of SGEs is wrong");
        Work work = with_list({fetch<std::uint64_t>(header.data())}, receives.take(count), UINT32_MAX);
        require(base::load_acquire(producers_[0]) >= receives.offset / element, "sge_prod is behind wqe_prod");
        return work;
    }

    /// rdma_cqe_requester or rdma_cqe_responder.
    void complete(std::uint64_t first_word, unsigned type, std::uint32_t length) {
        require(unacknowledged() + 1 < completion_place().slots, "the CQ has overrun");
        std::byte* const entry = cqes.memory.data() + cqes.offset % cqes.memory.size();
        const std::array<std::uint64_t, 3> words{first_word, qp_handle, std::uint64_t{length} << 32};
        std::memcpy(entry, words.data(), sizeof words);
        const unsigned toggle = cqes.offset / cqes.memory.size() % 2 == 0 ? 1 : 0;
        base::store_release(*reinterpret_cast<std::uint16_t*>(entry + 30),
                            static_cast<std::uint16_t>(type << 1 | toggle));
        cqes.offset += cqe_size;
    }

    std::uint32_t* producers_ = nullptr;
    std::uint8_t previous_size_ = 0;
};

INSTANTIATE_TEST_SUITE_P(Qelr, Rings, testing::Values(Family{"qelr", make_rig<QelrRig>, 4, 256}));

TEST(QelrRings, DescriptorsHaveTheseBytes) {
    QelrRig rig({.max_inline = 16});
    rig.post_samples();
    std::string text = "0123456789";
    ASSERT_EQ(rig.offer<Send>({{{text.data(), 10, 0}}}).taken, 1U);
    const std::string sge = "23222100 1817161514131211 34333201";
    // imm_data, length, xrc_srq, req_type, flags, wqe_size, prev_wqe_size; remote_va, r_key, dif_flags
    EXPECT_TRUE(has_bytes(rig.sends.memory.data(),
                          "00000000 23222100 00000000 00 01 03 00  0000000000000000 00000000 00000000" + sge +
                              "00000000 23222100 00000000 03 01 03 03  4847464544434241 54535251 00000000" + sge +
                              "00000000 23222100 00000000 05 01 03 03  4847464544434241 54535251 00000000" + sge +
                              "00000000 0a000000 00000000 00 11 03 03  0000000000000000 00000000 00000000"
                              "3736353433323130 ............3938"));
    EXPECT_TRUE(has_bytes(rig.receives.memory.data(), "1817161514131211 23222100 34333205"));
    EXPECT_TRUE(has_bytes(rig.doorbells, "0b0a 0400 00000000  0a0a 0100 00000000"));
}

TEST(QelrRings, CqesOfTheseBytesAreUnderstood) {
    QelrRig rig({});
    rig.post_samples();
    ASSERT_EQ(rig.qp_handle, 1U);
    // srq_wr_id or sq_cons, qp_handle, imm_data, length, imm_data_hi, rq_cons, flags, status
    put_bytes(rig.cqes.memory.data(), "0000000000000000 0100000000000000 64636261 03020100 00000000 0100 13 00"
                                      "0200000000000000 0100000000000000 00000000 00000000 00000000 0000 01 07");
    expect_sample_completions(rig, 0x61626364);
}

TEST(QelrRings, ACqKeepsItsPlaceItsAcknowledgementsAndItsArmingPastItsWraps) {
    QelrRig rig({.depth = 384});
    const std::span<std::byte> ring = rig.cqes.memory;
    // Whole laps of CQEs for an unknown QP, which cost the test next to nothing.
    std::array<std::vector<std::byte>, 2> laps_by_toggle;
    for (std::size_t toggle = 0; toggle != 2; ++toggle) {
        laps_by_toggle[toggle].resize(ring.size());
        for (std::size_t flags = 30; flags < ring.size(); flags += QelrRig::cqe_size) {
            laps_by_toggle[toggle][flags] = std::byte(toggle);
        }
    }
    for (std::uint64_t lap = 0, end = many_cqes() * QelrRig::cqe_size + 4 * ring.size(); rig.cqes.offset < end; ++lap) {
        std::memcpy(ring.data(), laps_by_toggle[1 - lap % 2].data(), ring.size());
        rig.cqes.offset += ring.size();
        for (std::size_t left = ring.size() / QelrRig::cqe_size; left != 0; left -= std::min<std::size_t>(left, 768)) {
            require(rig.poll().empty(), "an unknown QP had a completion");
        }
        require(rig.unacknowledged() < 256, "the device would run out of room");
        if (lap % 1024 == 0 || end - rig.cqes.offset < 8 * ring.size()) {
            ASSERT_TRUE(rig.cq->arm(Wake::any) && rig.take_arming());
        }
    }
    rig.post_samples();
    rig.complete_receive(rig.next_receive().value(), 1);
    EXPECT_EQ(rig.poll().size(), 1U);
}

} // namespace
} // namespace rdmadev::rings
