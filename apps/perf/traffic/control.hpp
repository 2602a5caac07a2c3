// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// How a connector leads a listener: orders on a QP of their own, each answered before the next.

#include "perf/traffic/end.hpp"

#include <chrono>
#include <cstring>
#include <optional>

namespace rdmadev::perf::traffic {

/// Both ends are little-endian. Whatever the peer says is checked before it is used.
struct Message {
    enum class Kind : std::uint8_t {
        plan,    ///< with `plan` and `remotes`; its answer has `remotes`, and in `number` the port for libibverbs
        serve,   ///< poll the queues of the `Library` in `number`
        rest,    ///< stop polling, once `number` requests have arrived in all
        goodbye, ///< the run is over
        done,    ///< the answer
        refusal, ///< why the listener has failed, in `text`, at any time
    };

    Kind kind = Kind::done;
    std::uint64_t number = 0;
    Plan plan;
    Remotes remotes;
    std::array<char, 240> text{};
};

/// What every connection of a run says first, as private data.
struct Badge {
    std::uint64_t protocol = 0x31'30'66'72'65'70'64'72; // "rdperf01"
    std::uint32_t run = 0;
    std::uint32_t connection = 0; ///< 0 for the control QP, and then from 1

    [[nodiscard]] std::span<const std::byte> bytes() const noexcept { return std::as_bytes(std::span(this, 1)); }
    [[nodiscard]] static std::optional<Badge> read(std::span<const std::byte> bytes) noexcept {
        Badge badge;
        if (bytes.size() < sizeof badge) {
            return std::nullopt;
        }
        std::memcpy(&badge, bytes.data(), sizeof badge);
        return badge.protocol == Badge().protocol ? std::optional(badge) : std::nullopt;
    }
};

class Control {
public:
    explicit Control(const Device& device);

    [[nodiscard]] QueuePair& qp() noexcept { return qp_; }

    void send(const Message& message);
    /// Throws a refusal, or if the connection has ended.
    [[nodiscard]] std::optional<Message> poll();
    /// Throws, too, after a stop signal or a long silence.
    [[nodiscard]] Message wait();
    /// Sends an order, and returns its answer.
    Message order(const Message& message);

    /// Sends the last answer, and gives it time to arrive.
    void send_last(const Message& message) noexcept;

private:
    void post_receive();

    Region memory_;
    CompletionQueue cq_;
    QueuePair qp_;
    std::uint32_t sent_ = 0;
};

} // namespace rdmadev::perf::traffic
