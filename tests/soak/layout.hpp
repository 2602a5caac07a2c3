// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// The number and the shapes of a rig's queues, drawn from a seed.

#include "peer.hpp"

#include <array>

namespace rdmadev::soak {

struct Layout {
    struct End {
        std::uint32_t host;
        conformance::Shape shape;
        bool shares_receives;
    };

    Layout(const Device& device, Dice dice);

    std::uint32_t longest;
    Sharing sharing;
    std::array<std::uint32_t, 2> srq_depths{}; // 0 for none
    std::array<std::uint32_t, 2> cq_depths{1, 1};
    std::uint32_t srq_scatter;
    std::uint32_t mbufs = 0;
    std::vector<End> ends; // each even one connects to the next
};

} // namespace rdmadev::soak
