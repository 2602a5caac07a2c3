// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// What a run of `rate`, `bandwidth` or `latency` does. The connector sends it to the listener.

#include <rdmadev/device.hpp>

#include <array>
#include <cstdint>

namespace rdmadev::perf::traffic {

enum class Test : std::uint8_t { rate, bandwidth, latency };
inline constexpr std::array test_names{"rate", "bandwidth", "latency"};

enum class Operation : std::uint8_t { send, write, read, atomic };
inline constexpr std::array operation_names{"send", "write", "read", "atomic"};

enum class Side : std::uint8_t { initiator, responder };

/// Whose data path carries a round.
enum class Library : std::uint8_t { ours, verbs };

/// A credit or a notice: a SEND whose arrival is all that it says.
inline constexpr std::uint32_t note_size = 8;

/// One side of one QP.
struct Shape {
    std::uint32_t requests = 0;     ///< in its ring of prebuilt ones, a whole number of bursts
    std::uint32_t send_depth = 0;   ///< with room for notes
    std::uint32_t window = 0;       ///< receives that it keeps posted, a whole number of batches
    std::uint32_t batch = 1;        ///< receives that it posts at once; a credit stands for as many
    bool receives_payloads = false; ///< otherwise they are for notes
    std::uint32_t outbox = 0;       ///< buffers for its own requests
    std::uint32_t inbox = 0;        ///< buffers for the peer's
};

struct Plan {
    Test test = Test::rate;
    Operation operation = Operation::send;
    std::uint8_t verify = 0; // a peer can send any byte, which a bool must not hold
    std::uint8_t share = 1;
    std::uint8_t with_verbs = 0;
    std::uint32_t size = 0;
    std::uint32_t burst = 0;
    std::uint32_t depth = 0;
    std::uint32_t max_inline = 0;
    std::uint32_t qps = 0;
    std::uint32_t lcores = 0;

    /// Throws unless this device and this machine can hold `ends` ends of it.
    void check(const Device& device, unsigned ends) const;

    [[nodiscard]] Shape shape(Side side) const noexcept;
    [[nodiscard]] std::size_t stride() const noexcept { return (std::size_t{size} + 63) / 64 * 64; }
    [[nodiscard]] std::uint32_t qps_on(std::uint32_t lcore) const noexcept { return (qps - lcore - 1) / lcores + 1; }

    /// Latency is then half of a round trip, and otherwise the time from post to completion.
    [[nodiscard]] bool ping_pong() const noexcept { return test == Test::latency && operation <= Operation::write; }
    /// A notice follows each burst, to tell the responder that there are WRITEs to verify.
    [[nodiscard]] bool notices() const noexcept { return operation == Operation::write && verify && !ping_pong(); }
    /// The responder grants receives, since a SEND that finds none stalls or ends the connection.
    [[nodiscard]] bool credits() const noexcept { return notices() || (operation == Operation::send && !ping_pong()); }
};

} // namespace rdmadev::perf::traffic
