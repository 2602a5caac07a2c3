// SPDX-License-Identifier: BSD-3-Clause
// The public handles.
#include <rdmadev/channel.hpp>

#include "channel/link.hpp"
#include "rdmadev/base/present.hpp"

#include <utility>

namespace rdmadev {
namespace {

template <class Pointer>
auto& behind(const Pointer& handle) {
    return base::present(handle, "a channel or its group");
}

} // namespace

ChannelGroup::ChannelGroup(const Device& device, const ChannelConfig& each, const ChannelGroupConfig& config)
    : group_(std::make_shared<channel::Group>(device, each, config)) {}

Channel::Channel() noexcept = default;

Channel::Channel(const Device& device, const ChannelConfig& config)
    : group_(std::make_shared<channel::Group>(device, config, ChannelGroupConfig{})), link_(&group_->lend_link()) {}

Channel::Channel(ChannelGroup& group) : group_(group.group_), link_(&behind(group_).lend_link()) {}

Channel::Channel(Channel&& other) noexcept
    : group_(std::move(other.group_)), link_(std::exchange(other.link_, nullptr)) {}

Channel& Channel::operator=(Channel&& other) noexcept {
    Channel old(std::move(other));
    std::swap(group_, old.group_);
    std::swap(link_, old.link_);
    return *this;
}

Channel::~Channel() {
    if (link_ != nullptr) {
        group_->cq().disown(); // its lcore may have finished
        link_->retire();
    }
}

void Channel::connect(std::string_view address, const ConnectOptions& options) {
    behind(link_).open(address, std::nullopt, options);
}

void Channel::accept(ConnectRequest request, const ConnectOptions& options) {
    behind(link_).open({}, std::move(request), options);
}

std::uint32_t Channel::tx_burst(std::span<rte_mbuf* const> packets) noexcept {
    return link_ != nullptr ? link_->tx_burst(packets) : 0;
}

std::uint32_t Channel::rx_burst(std::span<rte_mbuf*> packets) noexcept {
    return link_ != nullptr ? link_->rx_burst(packets) : 0;
}

void Channel::poll() noexcept {
    if (link_ != nullptr) {
        link_->poll();
    }
}

std::uint32_t Channel::tx_pending() const noexcept {
    return link_ != nullptr ? link_->tx_pending() : 0;
}

void Channel::close() noexcept {
    if (link_ != nullptr) {
        link_->close();
    }
}

State Channel::state() const noexcept {
    return link_ != nullptr ? link_->state() : State::closed;
}

std::optional<Error> Channel::error() const {
    return behind(link_).error();
}

const char* Channel::refusal() const noexcept {
    return link_ != nullptr ? link_->refusal() : "";
}

bool Channel::arm() {
    return behind(group_).arm();
}

int Channel::descriptor() const {
    return behind(group_).cq().descriptor();
}

bool Channel::wait(std::chrono::milliseconds timeout) {
    return behind(group_).wait(timeout);
}

const QueuePair& Channel::queue_pair() const {
    return behind(link_).queue_pair();
}

ChannelCounters Channel::counters() const {
    return behind(link_).counters();
}

} // namespace rdmadev
