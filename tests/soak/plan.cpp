// SPDX-License-Identifier: BSD-3-Clause
// What each step of a plan does to a rig.
#include "rig.hpp"
#include "simulator.hpp"

#include <fmt/format.h>

namespace rdmadev::soak {
namespace {

long violations() {
    return conformance::simulated() ? conformance::control("violations") : 0;
}

} // namespace

bool Rig::take(const Step& step) {
    dice_ = Dice(step.seed);
    Peer& peer = peers_[dice_.below(peers_.size())];
    Host& host = peer.host;
    const auto offer_flawed = [&](Flaw flaw) {
        if (peer.shape.transport == Transport::rc) {
            doom(peer);
            peer.other->offer_receives(UINT32_MAX, dice_);
            peer.offer_sends(1 + step.amount, dice_, flaw);
        }
    };
    switch (step.action) {
    case Action::send:
        peer.offer_sends(step.amount, dice_);
        break;
    case Action::receive:
        peer.offer_receives(step.amount, dice_);
        break;
    case Action::submit:
        peer.submit();
        break;
    case Action::poll:
        poll(host, 1 + step.amount);
        break;
    case Action::arm:
        (void)host.side.cq.arm(caps_.solicited_wakeups && dice_.one_in(2) ? Wake::solicited : Wake::any);
        break;
    case Action::stream:
        stream(step.amount);
        break;
    case Action::settle:
        settle();
        break;
    case Action::resize_cq:
        if (caps_.cq_resize) {
            host.side.cq.resize(host.needed + dice_.pick({0U, step.amount}));
            ++tally_.resizes;
        }
        break;
    case Action::resize_srq:
        if (caps_.srq_resize && host.srq != nullptr) {
            resize_srq(host);
        }
        break;
    case Action::limit_srq:
        if (caps_.srq_limit && host.srq != nullptr) {
            (*host.srq)->set_limit(std::min(step.amount, (*host.srq)->depth()));
        }
        break;
    case Action::pause:
        pause();
        break;
    case Action::bad_request:
        peer.offer_sends(step.amount, dice_, Flaw::malformed);
        break;
    case Action::close:
    case Action::fail:
    case Action::drop:
    case Action::reset:
        stop(peer, step.action);
        break;
    case Action::bad_remote_key:
        offer_flawed(Flaw::remote_key);
        break;
    case Action::bad_local_key:
        offer_flawed(Flaw::local_key);
        break;
    case Action::long_message:
        offer_flawed(Flaw::too_long);
        break;
    case Action::corrupt:
        if (conformance::simulated() && !corrupt(peer, step.amount)) {
            close_all();
            return false;
        }
        break;
    case Action::mend:
        mend();
        break;
    case Action::close_all:
        close_all();
        return false;
    case Action::abandon:
        return false;
    case Action::remove_device:
        conformance::simulated() ? remove_device() : close_all();
        return false;
    }
    return true;
}

void follow(const Plan& plan, Tally& tally) {
    std::vector<Step> steps = plan.steps;
    steps.insert(steps.end(), {{Action::settle}, {Action::close_all}});
    const long violations_before = violations();
    std::optional<Rig> rig;
    for (std::size_t index = 0; index < steps.size(); ++index) {
        try {
            if (!rig) {
                rig.emplace(plan.layout, tally).connect_all();
            }
            if (!rig->take(steps[index])) {
                rig.reset();
            }
            require(violations() == violations_before, "the driver broke a rule of the model");
        } catch (const std::exception& error) {
            throw std::runtime_error(
                fmt::format("at step {}: {}\n{}", index, error.what(), rig ? rig->describe() : ""));
        }
    }
}

} // namespace rdmadev::soak
