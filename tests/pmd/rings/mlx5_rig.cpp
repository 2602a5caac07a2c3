// SPDX-License-Identifier: BSD-3-Clause
#include "mlx5_rig.hpp"

namespace rdmadev::rings {
namespace {

constexpr std::uint32_t send_register = 0x800; // in the UAR

/// Data segments, up to one that ends the list.
void read_segments(Work& work, const char* first, const char* end) {
    for (; first < end; first += sizeof(mlx5_wqe_data_seg)) {
        const auto segment = fetch<mlx5_wqe_data_seg>(first);
        if (segment.byte_count == 0) {
            return require(be32toh(segment.lkey) == MLX5_INVALID_LKEY, "a segment of no bytes stands for 2 GiB");
        }
        work.add_buffer(be64toh(segment.addr), be32toh(segment.byte_count), be32toh(segment.lkey));
    }
}

} // namespace

struct Mlx5Rig::PlainCq : driver::CompletionQueue {
    PlainCq(Mlx5Rig& device, const driver::CompletionQueueSetup& setup) : driver::CompletionQueue(setup), rig(device) {
        mlx5::CompletionRing::clear(rig.cqes);
    }

    [[nodiscard]] mlx5::CompletionLayout layout() const { return {rig.cqes, Mlx5Rig::cq_number, rig.uar.data()}; }
    [[nodiscard]] unsigned consume_wakeups() const { return std::exchange(rig.unread_events_, 0); }
    [[nodiscard]] int descriptor() const noexcept override { return -1; }

    Mlx5Rig& rig;
};

struct Mlx5Rig::PlainSrq : driver::SharedReceiveQueue {
    PlainSrq(Mlx5Rig& device, const driver::SharedReceiveQueueSetup& setup)
        : driver::SharedReceiveQueue(setup.receive, setup.receive.depth + 1),
          plain(device.receives.emplace(ledger().slots(),
                                        mlx5::ReceiveRing::stride_for(setup.receive, mlx5::ReceiveRing::linked),
                                        device.shape.edge)) {}

    [[nodiscard]] mlx5::RingLayout layout() const { return plain; }
    [[nodiscard]] static std::uint32_t srq_number() { return 0; }
    void set_limit(std::uint32_t /*limit*/) override {}
    [[nodiscard]] std::uint32_t limit() override { return 0; }
    void destroy() noexcept override {}

    const mlx5::RingLayout& plain;
};

struct Mlx5Rig::PlainQp : driver::QueuePair {
    PlainQp(Mlx5Rig& device, const driver::QueuePairSetup& setup) : driver::QueuePair(setup), rig(device) {
        rig.sends.emplace(setup.send.depth * mlx5::SendQueue::most_blocks(setup.send, setup.transport),
                          MLX5_SEND_WQE_BB, rig.shape.edge);
        if (setup.srq == nullptr) {
            rig.receives.emplace(setup.receive.depth,
                                 mlx5::ReceiveRing::stride_for(setup.receive, mlx5::ReceiveRing::cyclic),
                                 rig.shape.edge);
        }
    }

    [[nodiscard]] mlx5::QueuePairLayout layout() const {
        return {{*rig.sends, number(), std::make_shared<mlx5::Doorbell>(rig.uar.data() + send_register, 256)},
                *rig.receives,
                rig.avx2_};
    }
    [[nodiscard]] std::uint32_t number() const noexcept override { return qp_number; }
    [[nodiscard]] static std::string describe() { return {}; }
    void initialise() {}
    void stop() noexcept override {}
    void destroy() noexcept override {}

    Mlx5Rig& rig;
};

Mlx5Rig::Mlx5Rig(const Shape& wanted, bool avx2)
    : Rig(wanted), cqes(mlx5::CompletionRing::count_for(cq_setup().depth), sizeof(mlx5_cqe64), shape.edge),
      avx2_(avx2) {
    cq = std::make_unique<mlx5::CompletionQueue<PlainCq>>(*this, cq_setup());
    if (shape.shared) {
        srq = std::make_unique<mlx5::SharedReceiveQueue<PlainSrq>>(*this, srq_setup(host));
    }
    adopt(std::make_unique<mlx5::QueuePair<PlainQp>>(*this, qp_setup(host)));
}

std::optional<Work> Mlx5Rig::next_send() {
    if (!sends->has_work()) {
        return std::nullopt;
    }
    const std::size_t offset = std::size_t{sends->taken} * MLX5_SEND_WQE_BB % sends->bytes();
    const auto control = fetch<mlx5_wqe_ctrl_seg>(sends->entries + offset);
    const std::uint32_t opcode = be32toh(control.opmod_idx_opcode) & 0xff;
    const std::size_t size = (be32toh(control.qpn_ds) & 0x3f) * std::size_t{16};
    require(be32toh(control.opmod_idx_opcode) >> 8 == sends->taken && be32toh(control.qpn_ds) >> 8 == qp_number &&
                (opcode == MLX5_OPCODE_SEND || opcode == MLX5_OPCODE_RDMA_WRITE || opcode == MLX5_OPCODE_RDMA_READ) &&
                size >= (opcode == MLX5_OPCODE_SEND ? 16 : 32),
            "the control segment is malformed");
    Work work{.id = sends->taken,
              .opcode = opcode == MLX5_OPCODE_SEND         ? Opcode::send
                        : opcode == MLX5_OPCODE_RDMA_WRITE ? Opcode::write
                                                           : Opcode::read,
              .signalled = (control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE) != 0};
    sends->taken = static_cast<std::uint16_t>(sends->taken + (size + MLX5_SEND_WQE_BB - 1) / MLX5_SEND_WQE_BB);

    const std::string wqe = unwrap({sends->entries, sends->bytes()}, offset, size);
    std::size_t next = sizeof control;
    if (opcode != MLX5_OPCODE_SEND) {
        const auto remote = fetch<mlx5_wqe_raddr_seg>(&wqe[next]);
        work.remote = {be64toh(remote.raddr), be32toh(remote.rkey)};
        next += sizeof remote;
    }
    if (const std::uint32_t count = next != size ? be32toh(fetch<__be32>(&wqe[next])) : 0; count >= MLX5_INLINE_SEG) {
        require(base::round_up(next + 4 + (count - MLX5_INLINE_SEG), 16) == size, "ds does not fit the inline data");
        work.inline_data = wqe.substr(next + 4, count - MLX5_INLINE_SEG);
    } else {
        read_segments(work, wqe.data() + next, wqe.data() + size);
    }
    return work;
}

std::optional<Work> Mlx5Rig::next_receive() {
    if (!receives->has_work()) {
        return std::nullopt;
    }
    Work work{.id = shape.shared ? next_link_ : receives->taken};
    const auto* entry = reinterpret_cast<const char*>(receives->entries) + work.id % receives->count * receives->stride;
    const char* const end = entry + receives->stride;
    if (shape.shared) {
        next_link_ = be16toh(fetch<mlx5_wqe_srq_next_seg>(entry).next_wqe_index);
        entry += sizeof(mlx5_wqe_srq_next_seg);
    }
    read_segments(work, entry, end);
    ++receives->taken;
    return work;
}

Place Mlx5Rig::receive_place() const {
    return shape.shared ? Place{next_link_, shape.depth + 1}
                        : Place{receives->taken % receives->count, receives->count};
}

// Behind the control segment and the inline data's count.
std::uint32_t Mlx5Rig::filler(std::size_t gap) const {
    constexpr std::size_t overhead = sizeof(mlx5_wqe_ctrl_seg) + sizeof(mlx5_wqe_inl_data_seg);
    return static_cast<std::uint32_t>(std::min<std::size_t>(gap * MLX5_SEND_WQE_BB - overhead, shape.max_inline));
}

mlx5_cqe64& Mlx5Rig::write_cqe(std::uint32_t opcode, std::uint64_t counter, std::uint32_t format) {
    auto& cqe = reinterpret_cast<mlx5_cqe64*>(cqes.entries)[produced % cqes.count];
    const std::uint64_t op_own = opcode << 4 | format << 2 | produced++ / cqes.count % 2;
    using Word [[gnu::may_alias]] = std::uint64_t;
    __atomic_store_n(reinterpret_cast<Word*>(&cqe.sop_drop_qpn),
                     htobe64(std::uint64_t{qp_number} << 32 | (counter & 0xffff) << 16 | op_own), __ATOMIC_RELEASE);
    return cqe;
}

void Mlx5Rig::complete(std::uint32_t opcode, std::uint64_t counter, std::uint32_t length) {
    require((produced - be32toh(base::load_acquire(*cqes.record))) % (1 << 24) + 1 < cqes.count, "the CQ has overrun");
    reinterpret_cast<mlx5_cqe64*>(cqes.entries)[produced % cqes.count].byte_cnt = htobe32(length);
    write_cqe(opcode, counter);
}

void Mlx5Rig::raise_events(std::uint32_t count) {
    events_ += count;
    unread_events_ += count;
}

// The device ignores a request whose sequence number is not that of its next event.
bool Mlx5Rig::take_arming() {
    const std::uint64_t expected = events_ % 4 << 28 | MLX5_CQ_DB_REQ_NOT | produced % (1 << 24);
    raise_events(1);
    return be32toh(cqes.records[1]) == expected &&
           be64toh(std::exchange(*reinterpret_cast<__be64*>(uar.data() + MLX5_CQ_DOORBELL), 0)) ==
               (expected << 32 | cq_number);
}

} // namespace rdmadev::rings
