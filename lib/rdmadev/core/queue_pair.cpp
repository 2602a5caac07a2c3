// SPDX-License-Identifier: BSD-3-Clause
// A QP from creation to close. Its blocking calls are in queue_pair_control.cpp.
#include "rdmadev/core/queue_pair.hpp"

#include "rdmadev/base/errors.hpp"
#include "rdmadev/core/shared_receive_queue.hpp"

namespace rdmadev::core {
namespace {

constexpr std::chrono::milliseconds usual_patience(100);

void check_srq(const SharedReceiveQueue& srq, const CompletionQueue& cq, const Domain& domain, bool datagrams) {
    if (&srq.cq() != &cq || srq.domain().get() != &domain) {
        throw Error(ErrorCode::invalid_argument, "the QP's SRQ belongs to another CQ or domain",
                    "Give a QP the CQ and the domain of its SRQ.");
    }
    if (srq.datagrams() != datagrams) {
        throw Error(ErrorCode::invalid_argument, "an SRQ serves either UD QPs or connected ones, and this is the other",
                    "Set the SRQ's `datagrams` to match the QP's transport.");
    }
}

QueuePairShape shape_of(const Device& device, SharedReceiveQueue* srq, const QueuePairConfig& config) {
    const Capabilities& capabilities = device.capabilities();
    const bool datagrams = config.transport == Transport::ud;
    device.require(config.transport == Transport::rc || (datagrams ? capabilities.ud : capabilities.uc),
                   to_string(config.transport));
    const std::uint32_t receive_depth = srq != nullptr ? 0 : config.receive_depth;
    device.check_range("send_depth", config.send_depth, 1, capabilities.max_send_depth);
    device.check_range("receive_depth", receive_depth, 0, capabilities.max_receive_depth);
    device.check_range("max_gather", config.max_gather, 1, capabilities.max_gather);
    device.check_range("max_scatter", config.max_scatter, 1, capabilities.max_scatter - (datagrams ? 1 : 0));
    device.check_range("max_inline", config.max_inline, 0, capabilities.max_inline);
    return {srq,
            config.transport,
            config.send_depth,
            receive_depth,
            config.max_gather,
            config.max_scatter,
            config.max_inline,
            config.qkey};
}

} // namespace

QueuePair::QueuePair(CompletionQueue& cq, std::shared_ptr<Domain> domain, const QueuePairShape& shape,
                     std::uint64_t queue_context)
    : Queue(cq, std::move(domain), queue_context), shape_(shape) {
    if (shape.srq != nullptr) {
        check_srq(*shape.srq, cq, *this->domain(), shape.transport == Transport::ud);
    }
    if (shape.transport == Transport::ud) {
        datagram_receives_.emplace(shape.max_scatter);
    }
}

QueuePair& QueuePair::create(CompletionQueue& cq, std::shared_ptr<Domain> domain, SharedReceiveQueue* srq,
                             const QueuePairConfig& config) {
    std::unique_ptr<QueuePair> qp(
        new QueuePair(cq, std::move(domain), shape_of(cq.device(), srq, config), config.context));
    qp->take_room();
    if (config.background) {
        qp->begin_life();
    } else {
        try {
            qp->adopt(qp->control().call([&] { return qp->life_.create(qp->shape_); }));
        } catch (...) {
            qp->give_up_room();
            qp->control().call([&] { qp.reset(); });
            throw;
        }
    }
    cq.add(*qp);
    return *qp.release();
}

void QueuePair::take_room() {
    if (shape_.srq != nullptr) {
        shape_.srq->check_usable();
    }
    cq().reserve(reservation());
    if (shape_.srq != nullptr) {
        shape_.srq->add_user();
    }
}

void QueuePair::give_up_room() noexcept {
    cq().unreserve(reservation());
    if (shape_.srq != nullptr) {
        shape_.srq->remove_user();
    }
}

bool QueuePair::uses(const Queue& srq) const noexcept {
    return shape_.srq == &srq;
}

void QueuePair::begin_life() noexcept {
    set_state(State::creating);
    send_refuser_.why = receive_refuser_.why = Stop::not_connected;
    drained_ = destroyed_ = false;
    agreement_ = {};
    received_in_earlier_lives_ = counters.received;
    forget_error();
    control().post(create_task_);
}

void QueuePair::create_in_background() noexcept {
    try {
        owner().post_function([this, birth = life_.create(shape_)] {
            adopt(birth);
            if (is_open()) {
                raise(Kind::created);
            }
        });
    } catch (...) {
        life_.end();
        owner().post_function([this, error = base::current_error()] { take_failure(Status::setup_failed, error); });
    }
}

void QueuePair::adopt(const QueuePairLife::Birth& birth) noexcept {
    driver_ = birth.driver;
    qkey_ = shape_.qkey;
    cq().queue_pairs().insert(driver_->id(), *driver_);
    if (!is_open()) {
        return;
    }
    set_state(State::idle);
    driver::ReceiveQueue* const receives = shape_.receive_depth > 0 ? driver_->receive_queue() : nullptr;
    if (receives == nullptr) {
        receive_refuser_.why = Stop::bad_request;
    } else if (datagram_receives_) {
        datagram_receives_->forward_to(*receives, birth.routing_header);
        receive_path_ = &*datagram_receives_;
    } else {
        receive_path_ = receives;
    }
    resume_capture();
    if (shape_.transport == Transport::ud) {
        become_ready({.mtu = birth.datagram_mtu});
    }
}

void QueuePair::begin_handshake(std::function<void(driver::QueuePair&)> start, std::chrono::milliseconds timeout,
                                std::string peer) {
    if (shape_.transport != Transport::rc) {
        throw Error(ErrorCode::unsupported, "the connection manager connects only RC QPs",
                    "Swap endpoints by hand: see QueuePair::connect and Domain::create_address.");
    }
    require_state(State::idle, "connect");
    receive_path_->submit();
    control().post_function([this, start = std::move(start), timeout, peer = std::move(peer)] {
        life_.begin_handshake(start, timeout, peer);
    });
    set_state(State::connecting);
}

void QueuePair::report_connected(driver::Agreement agreement) {
    if (!life_.running()) {
        return;
    }
    life_.end_handshake();
    owner().post_function([this, agreement = std::move(agreement)]() mutable {
        if (state_ == State::connecting) {
            become_ready(std::move(agreement));
            raise(Kind::connected);
            if (flushed_in_handshake_) {
                fail(Status::disconnected);
            }
        }
    });
}

void QueuePair::become_ready(driver::Agreement agreement) noexcept {
    agreement_ = std::move(agreement);
    if (agreement_.read_depth == 0) {
        driver_->send_queue().forbid_reads();
    }
    set_state(State::ready);
    send_path_ = &driver_->send_queue();
    resume_capture();
    driver_->start();
}

void QueuePair::report_failure(Status status, Error error, std::vector<std::byte> private_data) {
    if (!life_.running()) {
        return;
    }
    life_.end_handshake();
    owner().post_function([this, status, error = std::move(error), data = std::move(private_data)]() mutable {
        if (state_ == State::connecting) {
            agreement_.private_data = std::move(data);
        }
        take_failure(status, error);
    });
}

std::uint32_t QueuePair::send_room() const noexcept {
    return state_ == State::ready ? driver_->send_queue().ledger().room() : 0;
}

std::uint32_t QueuePair::receive_room() const noexcept {
    return receive_path_ != &receive_refuser_ ? driver_->receive_queue()->ledger().room() : 0;
}

void QueuePair::close(std::chrono::milliseconds deadline) noexcept {
    resetting_ = false;
    if (!is_open()) {
        return;
    }
    // A QP that never connected has nothing in flight to wait for.
    patience_ = state_ >= State::connecting ? deadline : std::chrono::milliseconds(0);
    set_state(State::closing);
    send_refuser_.why = receive_refuser_.why = Stop::failed;
    send_path_ = &send_refuser_;
    receive_path_ = &receive_refuser_;
    if (driver_ != nullptr) {
        sends_back_at_close_ = driver_->send_queue().ledger().tail();
        driver_->halt();
    }
    control().post(stop_task_);
    cq().attend_to(*this);
}

void QueuePair::begin_close() noexcept {
    close(usual_patience);
}

void QueuePair::reset() {
    cq().owner_check.enforce();
    if (state_ == State::closed) {
        take_room();
        begin_life();
        return;
    }
    if (shape_.srq != nullptr) {
        shape_.srq->check_usable();
    }
    close(usual_patience);
    resetting_ = true;
}

void QueuePair::sweep() noexcept {
    sweeping_ = true;
    cq().drain_next_round();
    cq().attend_to(*this);
}

void QueuePair::note_destroyed() noexcept {
    destroyed_ = true;
    cq().drain_next_round();
    cq().attend_to(*this);
}

void QueuePair::continue_close(driver::Sink& sink) noexcept {
    if (destroyed_) {
        give_back_the_rest(sink);
        finish_close(sink);
        if (std::exchange(resetting_, false) && !abandoned()) {
            begin_life();
        } else {
            give_up_room();
        }
    } else if (std::exchange(sweeping_, false)) {
        control().post(swept_task_);
    } else if (driver_ != nullptr && !drained_) {
        const driver::ReceiveQueue* const receives = driver_->receive_queue();
        drained_ = driver_->send_queue().ledger().outstanding() == 0 &&
                   (receives == nullptr || receives->ledger().outstanding() == 0);
        if (drained_) {
            control().post(drained_task_);
        } else {
            cq().attend_to(*this);
        }
    }
}

void QueuePair::give_back_the_rest(driver::Sink& sink) noexcept {
    if (driver_ == nullptr) {
        return;
    }
    driver_->detach(sink);
    driver::SendQueue& sends = driver_->send_queue();
    sends.flush(sink, sends.ledger().head());
    last_contexts_[0] = sends.ledger().release_contexts();
    if (driver::ReceiveQueue* const receives = driver_->receive_queue()) {
        receives->flush(sink, receives->ledger().head());
        last_contexts_[1] = receives->ledger().release_contexts();
    }
    cq().queue_pairs().erase(driver_->id());
    driver_ = nullptr;
    control().post(retire_task_);
}

} // namespace rdmadev::core
