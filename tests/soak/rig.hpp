// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// A few connections on two CQs.

#include "layout.hpp"
#include "options.hpp"

#include <rdmadev/cm.hpp>

namespace rdmadev::soak {

class Rig {
public:
    Rig(std::uint32_t seed, Tally& tally);
    ~Rig();

    void connect_all();

    /// False if that was the end of the rig.
    bool take(const Step& step);

    [[nodiscard]] std::string describe();

private:
    std::size_t poll(Host& host, std::uint32_t budget);
    void wait_until(const conformance::Condition& condition, conformance::Caller caller = {});
    void pause();
    void resume();
    void join(Peer& active, Peer& passive);
    void doom(Peer& peer);
    void stop(Peer& peer, Action how);
    void close_doomed();
    void mend();
    void settle();
    void stream(std::uint32_t rounds);
    void resize_srq(Host& host);
    bool corrupt(Peer& peer, std::uint32_t amount);
    void close_all();
    void remove_device();
    void check_all_closed();

    Dice dice_;
    Tally& tally_;
    Device device_ = Device::open(conformance::options().device);
    const Capabilities& caps_ = device_.capabilities();
    const Layout layout_;
    Lender lender_;
    const Commons commons_;
    AddressHandle route_;
    std::deque<Host> hosts_;
    std::deque<Peer> peers_;
    std::optional<Listener> listener_;
    bool paused_ = false;
};

} // namespace rdmadev::soak
