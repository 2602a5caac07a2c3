// SPDX-License-Identifier: BSD-3-Clause
// A link's connections, from the greeting to the last mbuf's return.
#include "channel/link.hpp"

#include "rdmadev/base/atomics.hpp"
#include "rdmadev/base/errors.hpp"
#include "rdmadev/core/counters.hpp"
#include "rdmadev/handles/upper_counters.hpp"

#include <fmt/core.h>

#include <bit>
#include <utility>

namespace rdmadev::channel {
namespace {

static_assert(sizeof(Greeting::Bytes) == Channel::greeting_size);

/// A QP has `pool_empty` and `credit_stalls` among its own.
std::vector<NamedCounter> by_name(const ChannelCounters& counters) {
    return {{"tx_packets", counters.tx_packets},
            {"tx_bytes", counters.tx_bytes},
            {"rx_packets", counters.rx_packets},
            {"rx_bytes", counters.rx_bytes},
            {"tx_full", counters.tx_full},
            {"dropped_length", counters.dropped_length},
            {"dropped_segments", counters.dropped_segments},
            {"dropped_unregistered", counters.dropped_unregistered},
            {"dropped_in_flight", counters.dropped_in_flight},
            {"dropped_unread", counters.dropped_unread}};
}

Error error_of(Fault fault) {
    return {ErrorCode::connection_failed, fault.cause, fault.remedy};
}

} // namespace

Link::Link(Group& group, const Device& device, const Domain* domain)
    : group_(group), shape_(group.shape()), qp_(device.create_qp({.cq = group.cq(),
                                                                  .srq = group.srq(),
                                                                  .domain = domain,
                                                                  .send_depth = shape_.sends(),
                                                                  .receive_depth = shape_.receives(),
                                                                  .max_gather = shape_.max_segments,
                                                                  .max_scatter = shape_.pool.segments(),
                                                                  .max_inline = shape_.max_inline,
                                                                  .context = reinterpret_cast<std::uintptr_t>(this)})),
      keys_(shape_.keys), tx_room_(shape_.tx_depth), own_supply_(shape_.pool, shape_.keys, &qp_, nullptr),
      supply_(group.srq() != nullptr ? group.shared_supply() : own_supply_),
      refill_at_(std::min(grant_size(group.srq() != nullptr ? shape_.srq_depth : shape_.rx_depth), batch)),
      // Without credits, one peer can fill a whole SRQ.
      backlog_mask_(std::bit_ceil(shape_.credits || group.srq() == nullptr ? shape_.rx_depth : shape_.srq_depth) - 1),
      backlog_(backlog_mask_ + 1) {
    core::show_counters(qp_, [counters = counters_] { return by_name(core::sample(*counters)); });
}

void Link::lend() noexcept {
    lent_ = true;
    inherited_ = in_use();
    state_ = State::idle;
    forget_history();
}

void Link::retire() noexcept {
    close();
    lent_ = false;
}

void Link::shut() noexcept {
    retire();
    qp_.close();
}

void Link::forget_history() noexcept {
    auto* const words = reinterpret_cast<std::uint64_t*>(counters_.get());
    for (std::size_t place = 0; place < sizeof(ChannelCounters) / sizeof *words; ++place) {
        base::store_relaxed(words[place], std::uint64_t{0});
    }
    base::store_relaxed(own_supply_.pool_empty, std::uint64_t{0});
    refusal_[0] = '\0';
    fault_ = {};
    error_.reset();
    qp_failure_ = Status::success;
}

ChannelCounters Link::counters() const noexcept {
    ChannelCounters sampled = core::sample(*counters_);
    sampled.pool_empty = base::load_relaxed(supply_.pool_empty);
    return sampled;
}

void Link::open(std::string_view address, std::optional<ConnectRequest> request, const ConnectOptions& options) {
    if (state() != State::idle && state() != State::closed) {
        throw Error(ErrorCode::wrong_state, fmt::format("cannot connect a channel that is {}", to_string(state())),
                    "Close it, and poll until it is closed.");
    }
    const Greeting::Bytes greeting = shape_.greeting().encode();
    Opening opening{std::string(address), std::move(request), {greeting.begin(), greeting.end()}, options};
    std::ranges::copy(options.private_data, std::back_inserter(opening.private_data));
    opening_ = std::move(opening);
    fault_ = {};
    error_.reset();
    qp_failure_ = Status::success;
    state_ = State::connecting;
    continue_opening();
}

void Link::continue_opening() noexcept {
    try {
        if (opening_ && life_ == Life::spent) {
            qp_.reset();
            life_ = Life::building;
        } else if (opening_ && life_ == Life::fresh) {
            begin_handshake(*opening_);
            opening_.reset();
        }
    } catch (...) {
        error_ = base::current_error();
        close();
    }
}

void Link::begin_handshake(Opening& opening) {
    opening.options.private_data = opening.private_data;
    peer_.reset();
    if (opening.request) {
        const PeerGreeting peer = read_greeting(opening.request->private_data(), shape_.credits);
        if (peer.fault) {
            opening.request->reject(shape_.greeting().encode()); // from which it can tell why
            throw error_of(peer.fault);
        }
        if (!peer.present) {
            opening.options.private_data = opening.options.private_data.subspan(Channel::greeting_size);
        }
        peer_ = peer.terms;
    }
    post_first_receives();
    if (opening.request) {
        opening.request->accept(qp_, opening.options);
    } else {
        connect(qp_, opening.address, opening.options);
    }
}

void Link::post_first_receives() {
    life_ = Life::used;
    discarding_ = false;
    arrived_ = read_ = 0;
    send_credits_ = {};
    receive_credits_ = ReceiveCredits(shape_.greeting().window);
    const bool shared = group_.srq() != nullptr;
    if (!shared) {
        supply_.start(shape_.receives());
    }
    supply_.refill();
    promised_ = shape_.credits && supply_.promise(shape_.receives());
    if (shape_.credits ? !promised_ : !shared && supply_.owed() != 0) {
        throw Error(ErrorCode::no_memory,
                    fmt::format("mempool '{}' has too few free mbufs for a channel's receives, which take {}",
                                shape_.pool.get()->name, shape_.receives() * shape_.pool.segments()),
                    "Use a larger pool or a smaller rx_depth, or connect again when mbufs have been freed.");
    }
}

void Link::take_event(const Completion& event) noexcept {
    if (event.kind == Kind::created) {
        life_ = Life::fresh;
        continue_opening();
    } else if (event.kind == Kind::connected && state_ == State::connecting && !inherited_) {
        become_ready();
    } else if (event.kind == Kind::failed && !inherited_ && state_ != State::closed) {
        qp_failure_ = event.status;
        opening_.reset();
        state_ = State::closing;
    } else if (event.kind == Kind::closed) {
        note_closed();
    }
}

void Link::become_ready() noexcept {
    if (!peer_) {
        const PeerGreeting peer = read_greeting(qp_.private_data(), shape_.credits);
        if (peer.fault) {
            end_with(peer.fault);
            return;
        }
        peer_ = peer.terms;
    }
    send_credits_ = SendCredits(*peer_);
    longest_packet_ = std::min(peer_->max_packet, shape_.max_message);
    state_ = State::ready;
}

void Link::note_closed() noexcept {
    life_ = Life::spent;
    if (std::exchange(promised_, false)) {
        supply_.release(static_cast<std::uint32_t>(receive_credits_.limit() - arrived_) + grants_in_window);
    }
    if (std::exchange(inherited_, false)) {
        forget_history();
    }
    if (state_ == State::closing) {
        state_ = State::closed;
    }
    continue_opening();
}

void Link::end_with(Fault fault) noexcept {
    if (!inherited_ && (state_ == State::connecting || state_ == State::ready)) {
        fault_ = fault;
        state_ = State::closing;
        qp_.close();
    }
}

void Link::close() noexcept {
    opening_.reset();
    discarding_ = true;
    drop_unread();
    if (in_use() && !inherited_) {
        qp_.close();
        state_ = State::closing;
    } else {
        state_ = State::closed;
    }
}

void Link::drop_unread() noexcept {
    base::count(counters_->dropped_unread, unread());
    supply_.owe(unread());
    for (; read_ != arrived_; ++read_) {
        rte_pktmbuf_free(backlog_[read_ & backlog_mask_]);
    }
}

std::optional<Error> Link::error() const {
    if (fault_) {
        return error_of(fault_);
    }
    if (error_ || qp_failure_ == Status::success) {
        return error_;
    }
    if (qp_failure_ == Status::rejected) {
        if (const PeerGreeting peer = read_greeting(qp_.private_data(), shape_.credits); peer.present && peer.fault) {
            return error_of(peer.fault);
        }
    }
    return qp_.error();
}

} // namespace rdmadev::channel
