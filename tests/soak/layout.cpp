// SPDX-License-Identifier: BSD-3-Clause
#include "layout.hpp"

#include <algorithm>

namespace rdmadev::soak {

Layout::Layout(const Device& device, Dice dice)
    : longest(dice.pick({40U, 40U, 100U, 100U, 300U, 600U, 5000U, longest_message - 1})),
      sharing(dice.pick({Sharing::private_memory, Sharing::shareable})) {
    const Capabilities& caps = device.capabilities();
    const auto depth = [&] { return std::min(dice.pick({1U, 2U, 7U, 8U, 32U, 100U, 256U, 384U}), 300'000 / longest); };
    const auto pieces = [&](std::uint32_t most) {
        return dice.one_in(2) ? 1 : dice.between(1, std::min(most, Lender::most_pieces));
    };
    srq_scatter = pieces(caps.max_scatter);
    for (const std::uint32_t host : {0, 1}) {
        srq_depths[host] = caps.max_srq_depth > 0 && dice.one_in(2) ? depth() : 0;
        cq_depths[host] = srq_depths[host];
        mbufs += Peer::mbufs_for_receives(srq_depths[host]);
    }
    for (std::uint32_t links = dice.between(1, 4); links > 0; --links) {
        const bool uc = caps.uc && caps.manual_connect && dice.one_in(8);
        const bool ud = caps.ud && longest <= device.port().mtu && dice.one_in(8);
        const Transport transport = ud ? Transport::ud : uc ? Transport::uc : Transport::rc;
        for (int count = 0; count < 2; ++count) {
            const std::uint32_t host = dice.below(2);
            const bool shares = srq_depths[host] > 0 && transport == Transport::rc && !dice.one_in(4);
            const conformance::Shape shape{.transport = transport,
                                           .send_depth = depth(),
                                           .receive_depth = shares ? 0 : depth(),
                                           .max_gather = pieces(caps.max_gather),
                                           .max_scatter =
                                               shares ? srq_scatter : pieces(caps.max_scatter - (ud ? 1 : 0)),
                                           .max_inline = std::min(dice.pick({0U, 0U, 28U, 64U, 220U}), caps.max_inline),
                                           .qkey = links}; // a stray datagram must not reach another link
            ends.push_back({host, shape, shares});
            cq_depths[host] += shape.send_depth + shape.receive_depth;
            mbufs += Peer::mbufs_for_sends(shape.send_depth) + Peer::mbufs_for_receives(shape.receive_depth);
        }
    }
}

} // namespace rdmadev::soak
