// SPDX-License-Identifier: BSD-3-Clause
#include "channel/group.hpp"

#include "channel/link.hpp"
#include "rdmadev/base/errors.hpp"
#include "rdmadev/base/log.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace rdmadev::channel {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t usual_segments = 8;
constexpr std::uint32_t most_channels = 65536;

/// Enough for a small frame, and for two cache lines of descriptor on mlx5.
constexpr std::uint32_t longest_inline = 96;

/// Nothing tells a sleeper that a pool has mbufs again.
constexpr auto pool_retry = 1ms;

/// A close has its own deadline, so only a device that hangs in the kernel takes this long.
constexpr auto longest_drain = 60s;

} // namespace

Shape::Shape(const Device& device, const ChannelConfig& config, const ChannelGroupConfig& group)
    : keys(config.keys), pool(config.pool, keys, config.max_packet), tx_depth(config.tx_depth),
      rx_depth(config.rx_depth), srq_depth(group.srq_depth),
      max_segments(config.max_segments != 0 ? config.max_segments
                                            : std::min(device.capabilities().max_gather, usual_segments)),
      max_inline(std::min(device.capabilities().max_inline, longest_inline)),
      max_message(device.capabilities().max_message), credits(config.credits) {
    const Capabilities& can = device.capabilities();
    const std::string& name = device.info().name;
    if (!can.connection_manager) {
        throw Error(ErrorCode::unsupported, name + " has no connection manager, which a channel needs",
                    "Use another device, or a QueuePair that you connect by hand.");
    }
    base::check_range("channels", group.channels, 1, most_channels, name);
    base::check_range("tx_depth", tx_depth, 1, can.max_send_depth - grant_slots(), name);
    base::check_range("rx_depth", rx_depth, 1, std::min(can.max_receive_depth, largest_window) - grant_slots(), name);
    base::check_range("srq_depth", srq_depth, 0, can.max_srq_depth, name);
    base::check_range("max_segments", max_segments, 1, std::min(can.max_gather, longest_chain), name);
    if (const std::uint32_t most = std::min(can.max_scatter, longest_chain); pool.segments() > most) {
        throw Error(ErrorCode::limit_exceeded,
                    fmt::format("a max_packet of {} takes {} mbufs of {} bytes, and {} receives into at most {}",
                                pool.max_packet(), pool.segments(), pool.room(), name, most),
                    "Use a pool of larger mbufs.");
    }
    if (const auto promised = std::uint64_t{group.channels} * receives();
        credits && srq_depth != 0 && srq_depth < promised) {
        throw Error(ErrorCode::limit_exceeded,
                    fmt::format("srq_depth is {}, but credits promise each of {} channels {} receives: {} in all",
                                srq_depth, group.channels, receives(), promised),
                    "Raise srq_depth, lower rx_depth, or turn credits off.");
    }
}

Group::Group(const Device& device, const ChannelConfig& each, const ChannelGroupConfig& config)
    : shape_(device, each, config), shared_supply_(shape_.pool, shape_.keys, nullptr, &srq_) {
    const bool shared = shape_.srq_depth != 0;
    const std::uint64_t depth =
        std::uint64_t{config.channels} * (shape_.sends() + (shared ? 0 : shape_.receives())) + shape_.srq_depth;
    base::check_range("the sum of the channels' depths", depth, 1, device.capabilities().max_cq_depth,
                      device.info().name);
    cq_ = device.create_cq({.depth = static_cast<std::uint32_t>(depth)});
    if (shared) {
        srq_ = device.create_srq(
            {.cq = cq_, .domain = each.domain, .depth = shape_.srq_depth, .max_scatter = shape_.pool.segments()});
        srq_open_ = true;
        shared_supply_.start(shape_.srq_depth); // the first connection fills it, so nothing is held if this throws
    }
    for (std::uint32_t count = 0; count < config.channels; ++count) {
        links_.push_back(std::make_unique<Link>(*this, device, each.domain));
    }
}

Group::~Group() {
    cq_.disown();
    drain();
}

void Group::drain() noexcept {
    for (const auto& link : links_) {
        link->shut();
    }
    srq_.close();
    const auto holds_mbufs = [this] {
        return srq_open_ || std::ranges::any_of(links_, [](const auto& link) { return link->in_use(); });
    };
    try {
        for (const auto deadline = std::chrono::steady_clock::now() + longest_drain; holds_mbufs();) {
            if (std::chrono::steady_clock::now() > deadline) {
                throw Error(ErrorCode::timed_out, "its device did not let go", "See the kernel's log.");
            }
            if (!poll()) {
                cq_.wait(10ms);
            }
        }
    } catch (const std::exception& error) {
        base::log(base::Level::error, "a channel's mbufs are lost: %s", error.what());
    }
}

Link& Group::lend_link() {
    Link* chosen = nullptr;
    for (const auto& link : links_) {
        if (!link->lent() && (chosen == nullptr || chosen->in_use())) {
            chosen = link.get();
        }
    }
    if (chosen == nullptr) {
        throw Error(ErrorCode::limit_exceeded, fmt::format("the group already has its {} channels", links_.size()),
                    "Destroy one first, or create the group with more.");
    }
    chosen->lend();
    return *chosen;
}

bool Group::poll() noexcept {
    const std::span<const Completion> batch = cq_.poll();
    const Completion* const end = batch.data() + batch.size();
    for (const Completion* done = batch.data(); done != end;) {
        if (done->queue != 0) [[likely]] {
            done = reinterpret_cast<Link*>(done->queue)->take(done, end);
        } else {
            take_srq_completion(*done++);
        }
    }
    news_ = news_ || !batch.empty();
    return !batch.empty();
}

// The device's own events come here too, and need nothing: each link hears of a removal by itself.
void Group::take_srq_completion(const Completion& done) noexcept {
    shared_supply_.take_back(done.contexts());
    if (done.kind == Kind::closed) {
        srq_open_ = false;
    }
}

Group::Unfinished Group::catch_up() noexcept {
    Unfinished left{.news = std::exchange(news_, false)};
    for (const auto& link : links_) {
        left.refill = !link->replenish_fully() || left.refill;
        left.news = link->unread() != 0 || left.news;
    }
    return left;
}

bool Group::arm() {
    const Unfinished left = catch_up();
    return !left.news && !left.refill && cq_.arm();
}

bool Group::wait(std::chrono::milliseconds timeout) {
    const Unfinished left = catch_up();
    const bool retry = left.refill && timeout > pool_retry;
    const bool woken = left.news || cq_.wait(retry ? pool_retry : timeout) || retry;
    const bool found = poll();
    news_ = false; // the caller looks at everything next
    return woken || found;
}

} // namespace rdmadev::channel
