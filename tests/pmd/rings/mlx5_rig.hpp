// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// The ConnectX's side of mlx5's rings, after <infiniband/mlx5dv.h>. These queues take a layout, and need no kernel.

#include "mlx5/queue_pair.hpp"
#include "rig.hpp"

namespace rdmadev::rings {

class Mlx5Rig final : public Rig {
public:
    static constexpr std::uint32_t qp_number = 0xabcdef;
    static constexpr std::uint32_t cq_number = 0x123;

    struct Ring : mlx5::RingLayout {
        Ring(std::uint32_t least, std::uint32_t entry_size, Edge edge)
            : RingLayout{nullptr, std::bit_ceil(least), entry_size}, memory(bytes(), edge) {
            entries = memory.data();
            record = records.data();
        }

        [[nodiscard]] bool operator==(const Ring& other) const {
            return std::memcmp(entries, other.entries, bytes()) == 0 && records == other.records;
        }
        [[nodiscard]] bool has_work() const { return be32toh(base::load_acquire(*record)) != taken; }

        GuardedMemory memory;
        std::array<__be32, 2> records{};
        std::uint16_t taken = 0;
    };

    explicit Mlx5Rig(const Shape& wanted, bool avx2 = mlx5::avx2::available());

    std::optional<Work> next_send() override;
    std::optional<Work> next_receive() override;
    void complete_send(const Work& work) override { complete(MLX5_CQE_REQ, work.id, 0); }
    void complete_receive(const Work& work, std::uint32_t length) override {
        complete(MLX5_CQE_RESP_SEND, work.id, length);
    }
    bool take_arming() override;

    [[nodiscard]] Place send_place() const override { return {sends->taken % sends->count, sends->count}; }
    [[nodiscard]] Place receive_place() const override;
    [[nodiscard]] Place completion_place() const override { return {produced % cqes.count, cqes.count}; }
    [[nodiscard]] std::uint32_t filler(std::size_t gap) const override;

    /// Publishes the next CQE, of which it writes only the last eight bytes.
    mlx5_cqe64& write_cqe(std::uint32_t opcode, std::uint64_t counter, std::uint32_t format = 0);

    /// As if the CQ had raised so many events.
    void raise_events(std::uint32_t count);

    Ring cqes;
    std::optional<Ring> sends;
    std::optional<Ring> receives;
    base::Memory uar = base::Memory::pages(1, -1);
    std::uint64_t produced = 0;

private:
    struct PlainCq;
    struct PlainSrq;
    struct PlainQp;

    void complete(std::uint32_t opcode, std::uint64_t counter, std::uint32_t length);
    void skip_on_device(std::uint32_t count) override {
        receives->taken = static_cast<std::uint16_t>(receives->taken + count);
    }

    bool avx2_;
    std::uint16_t next_link_ = 0;
    std::uint32_t events_ = 0;
    std::uint32_t unread_events_ = 0;
};

} // namespace rdmadev::rings
