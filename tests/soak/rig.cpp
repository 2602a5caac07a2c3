// SPDX-License-Identifier: BSD-3-Clause
#include "rig.hpp"

#include "simulator.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

namespace rdmadev::soak {
namespace {

using conformance::options;
using conformance::simulated;

void control_if_simulated(const char* action) {
    if (simulated()) {
        conformance::control(action);
    }
}

} // namespace

Rig::Rig(std::uint32_t seed, Tally& tally)
    : dice_(seed), tally_(tally), layout_(device_, dice_),
      lender_(device_, layout_.mbufs, layout_.longest + 1, layout_.sharing), commons_{caps_, lender_, tally,
                                                                                      layout_.longest} {
    for (const std::uint32_t index : {0, 1}) {
        Host& host = hosts_.emplace_back(device_, std::max(layout_.cq_depths[index], 1U));
        host.srq_depth = layout_.srq_depths[index];
        host.srq = host.srq_depth > 0 ? &host.side.add_srq(host.srq_depth, layout_.srq_scatter) : nullptr;
        host.side.on_batch = [&host](std::span<const Completion> batch) {
            for (const Completion& completion : batch) {
                host.removals += completion.kind == Kind::device_removed ? 1 : 0;
            }
        };
    }
    for (Layout::End end : layout_.ends) {
        end.shape.srq = end.shares_receives ? hosts_[end.host].srq : nullptr;
        peers_.emplace_back(commons_, hosts_[end.host], end.shape);
    }
    for (std::size_t index = 0; index < peers_.size(); ++index) {
        peers_[index].other = &peers_[index ^ 1];
    }
}

Rig::~Rig() {
    if (simulated()) {
        conformance::simulator()("resume");
        conformance::simulator()("restore");
    }
}

void Rig::connect_all() {
    for (std::size_t index = 0; index < peers_.size(); index += 2) {
        join(peers_[index], peers_[index + 1]);
    }
}

void Rig::join(Peer& active, Peer& passive) {
    QueuePair& one = active.end->handle;
    QueuePair& other = passive.end->handle;
    // A model times out only when nobody is there, so a short timeout is safe on a slow machine.
    const PathOptions path{.rnr_delay = std::chrono::microseconds(100),
                           .ack_timeout = std::chrono::microseconds(500),
                           .read_depth = dice_.pick({1U, 16U, 16U, 16U})};
    const Transport transport = active.shape.transport;
    if (transport == Transport::ud) {
        if (!route_) {
            route_ = device_.domain().create_address(one.endpoint());
        }
        active.destination = route_.to(other.query().number, passive.shape.qkey);
        passive.destination = route_.to(one.query().number, active.shape.qkey);
    } else if (transport == Transport::rc && caps_.connection_manager && (!caps_.manual_connect || dice_.one_in(2))) {
        if (!listener_) {
            const bool named = device_.port().fabric == Fabric::shared_memory;
            listener_.emplace(device_, named ? fmt::format("soak-{}", getpid()) : options().host + ":0");
        }
        const ConnectOptions settings{.timeout = options().patience, .path = path};
        connect(one, listener_->address(), settings);
        listener_->wait(options().patience).value().accept(other, settings);
        one.wait();
        other.wait();
    } else {
        const Endpoint first = one.endpoint();
        one.connect(other.endpoint(), path);
        other.connect(first, path);
    }
}

std::size_t Rig::poll(Host& host, std::uint32_t budget) {
    host.side.budget = budget;
    const std::size_t completions = host.side.poll();
    if (completions > 0) {
        for (Peer* peer : host.peers) {
            peer->take_completions();
        }
    }
    return completions;
}

void Rig::wait_until(const conformance::Condition& condition, conformance::Caller caller) {
    const auto polled_and_met = [&] {
        while (poll(hosts_[0], 256) + poll(hosts_[1], 256) > 0 && !condition()) {
        }
        if (!paused_) {
            control_if_simulated("step");
        }
        return condition();
    };
    conformance::poll_until({}, polled_and_met, caller);
}

void Rig::pause() {
    control_if_simulated("pause");
    paused_ = true;
}

void Rig::resume() {
    if (std::exchange(paused_, false)) {
        control_if_simulated("resume");
    }
}

void Rig::doom(Peer& peer) {
    tally_.broken += peer.doomed ? 0 : 1;
    peer.doomed = peer.other->doomed = true;
}

void Rig::stop(Peer& peer, Action how) {
    doom(peer);
    if (!peer.usable()) {
        return;
    }
    QueuePair& qp = peer.end->handle;
    if (how == Action::close) {
        qp.close(std::chrono::milliseconds(dice_.pick({0, 1, 10})));
    } else if (how == Action::fail) {
        qp.fail();
    } else if (how == Action::drop) {
        qp = {};
    } else {
        peer.reset = true;
        qp.reset();
    }
}

void Rig::close_doomed() {
    for (Peer& peer : peers_) {
        if (peer.doomed) {
            stop(peer, dice_.pick({Action::close, Action::drop, Action::reset}));
        }
    }
    const auto at_rest = [](const Peer& peer) {
        return !peer.doomed || (peer.reset ? peer.end->count(Kind::created) > 0 : peer.end->closed());
    };
    wait_until([&] { return std::all_of(peers_.begin(), peers_.end(), at_rest); });
    for (Peer& peer : peers_) {
        if (peer.doomed) {
            peer.reference.note_closed();
        }
    }
}

void Rig::mend() {
    if (!dice_.one_in(8)) { // otherwise they close with no help from the device
        resume();
    }
    close_doomed();
    resume();
    for (Peer& peer : peers_) {
        if (peer.doomed && !peer.end->handle) {
            peer.end = &peer.host.side.add(peer.shape);
        } else if (peer.doomed && !peer.reset) {
            stop(peer, Action::reset);
            wait_until([&] { return peer.end->count(Kind::created) > 0; });
        }
    }
    for (Peer& peer : peers_) {
        if (peer.doomed) {
            for (Peer* each : {&peer, peer.other}) {
                each->end->events.clear();
                each->doomed = each->reset = false;
            }
            join(peer, *peer.other);
        }
    }
}

void Rig::settle() {
    mend();
    wait_until([&] {
        bool settled = true;
        for (Peer& peer : peers_) {
            settled = peer.drive_home(dice_) && settled;
        }
        return settled;
    });
}

void Rig::stream(std::uint32_t rounds) {
    constexpr std::uint32_t rounds_beside_the_doomed = 8;
    resume();
    for (std::uint32_t round = 0; round < rounds; ++round) {
        const std::uint64_t before = tally_.succeeded;
        for (Peer& peer : peers_) {
            peer.other->offer_receives(dice_.one_in(4) ? dice_.below(8) : UINT32_MAX, dice_);
            peer.offer_sends(dice_.pick({dice_.below(4), dice_.below(64), UINT32_MAX, UINT32_MAX}), dice_);
        }
        for (Host& host : hosts_) {
            while (poll(host, dice_.pick({1U, 16U, 64U, 1024U})) == host.side.budget && !dice_.one_in(16)) {
            }
        }
        if (round == rounds_beside_the_doomed) {
            mend();
        } else if (tally_.succeeded == before) {
            settle();
        }
    }
}

void Rig::resize_srq(Host& host) {
    const std::uint32_t limit = caps_.srq_limit ? (*host.srq)->limit() : 0;
    const auto out = static_cast<std::uint32_t>(std::max<std::size_t>(host.srq->receives_out(), limit));
    pause(); // on ipath no message may arrive meanwhile
    (*host.srq)->resize(dice_.between(std::clamp(out, 1U, host.srq_depth), host.srq_depth));
    ++tally_.resizes;
}

/// The device spoils its next CQE, so nothing else may be in flight. False if that may have cost an SRQ a receive,
/// which then comes back only when the SRQ closes.
bool Rig::corrupt(Peer& peer, std::uint32_t amount) {
    settle();
    doom(peer);
    pause();
    while (peer.end->sends_out() == 0) {
        peer.other->offer_receives(UINT32_MAX, dice_);
        peer.offer_sends(1 + amount, dice_);
    }
    peer.submit();
    conformance::control(dice_.pick({"corrupt-cqe", "corrupt-index"}));
    resume();
    conformance::control("step");
    return peer.other->shape.srq == nullptr;
}

void Rig::close_all() {
    resume();
    for (Peer& peer : peers_) {
        doom(peer);
        if (peer.reset) { // the books cannot tell a life that ends unborn from a second `closed`
            wait_until([&] { return peer.end->count(Kind::created) > 0; });
        }
    }
    for (Host& host : hosts_) {
        host.side.close();
    }
    check_all_closed();
}

void Rig::remove_device() {
    for (Peer& peer : peers_) {
        doom(peer);
    }
    conformance::control("remove");
    wait_until([&] { return hosts_[0].removals > 0 && hosts_[1].removals > 0; });
    check_all_closed();
    require(hosts_[0].removals == 1 && hosts_[1].removals == 1, "a removal was reported twice");
    ++tally_.removals;
}

void Rig::check_all_closed() {
    wait_until([&] { return hosts_[0].side.closed() && hosts_[1].side.closed(); });
    for (Peer& peer : peers_) {
        peer.reference.note_closed();
    }
    for (Host& host : hosts_) {
        host.side.check_books();
        for (std::size_t index = 0; host.srq != nullptr && index < host.srq->received.size(); ++index) {
            lender_.take_back(lender_.loan_at(host.srq->received[index].buffer.address));
        }
    }
    lender_.check_restored();
}

std::string Rig::describe() {
    return hosts_[0].side.describe() + hosts_[1].side.describe();
}

} // namespace rdmadev::soak
