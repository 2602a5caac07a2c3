// SPDX-License-Identifier: BSD-3-Clause
#include "rdmadev/core/queue_pair_life.hpp"

#include "rdmadev/base/errors.hpp"
#include "rdmadev/core/shared_receive_queue.hpp"

#include <fmt/format.h>

namespace rdmadev::core {
namespace {

struct Unwanted {
    void operator()(driver::QueuePair* qp) const noexcept {
        qp->stop();
        qp->destroy();
        delete qp;
    }
};

} // namespace

QueuePairLife::Birth QueuePairLife::create(const QueuePairShape& shape) {
    Device& device = queue_.device();
    Domain& domain = *queue_.domain();
    CompletionQueue& cq = queue_.cq();
    const bool datagrams = shape.transport == Transport::ud;
    const int numa_node = device.info().numa_node;

    Birth birth;
    if (datagrams) {
        birth.routing_header = domain.routing_header_buffer();
        birth.datagram_mtu = device.driver().port().mtu;
    }
    const driver::RequestRules rules(device.capabilities(), shape.transport, shape.max_gather, shape.max_inline,
                                     birth.datagram_mtu);
    const driver::QueuePairSetup setup{
        .host = queue_,
        .domain = domain.driver(),
        .cq = cq.driver(),
        .srq = shape.srq != nullptr ? shape.srq->driver() : nullptr,
        .transport = shape.transport,
        .qkey = shape.qkey,
        .send = {queue_, shape.send_depth, shape.max_gather, shape.max_inline, rules, numa_node},
        .receive = {queue_, shape.receive_depth, shape.max_scatter + (datagrams ? 1 : 0), datagrams, numa_node},
    };
    queue_.enlist();

    // A device may reuse the id of a destroyed QP whose CQEs are still in the CQ. Hold such QPs until one is fresh.
    std::vector<std::unique_ptr<driver::QueuePair, Unwanted>> tried;
    do {
        tried.emplace_back().reset(device.driver().create_qp(setup).release());
    } while (!cq.ids_in_use.insert(tried.back()->id()).second);

    driver_.reset(tried.back().release());
    phase_ = Phase::running;
    drained_ = last_receive_seen_ = false;
    birth.driver = driver_.get();
    return birth;
}

void QueuePairLife::begin_handshake(const std::function<void(driver::QueuePair&)>& start,
                                    std::chrono::milliseconds timeout, const std::string& peer) noexcept {
    try {
        deadline_ = queue_.device().control().after(timeout, [this, timeout, peer] {
            const std::string detail = fmt::format("nothing from {} within {} ms", peer, timeout.count());
            queue_.report_failure(Status::timed_out, driver::explain(Status::timed_out, detail));
        });
        start(*driver_);
    } catch (...) {
        queue_.report_failure(Status::setup_failed, base::current_error());
    }
}

void QueuePairLife::end_handshake() noexcept {
    deadline_.cancel();
}

void QueuePairLife::stop(std::chrono::milliseconds patience) noexcept {
    if (!running()) { // its creation failed
        queue_.owner().post(destroyed_);
        return;
    }
    phase_ = Phase::stopped;
    driver_->stop();
    driver_->connection.reset();
    if (patience.count() <= 0 || driver_->flushes() == driver::Flush::nothing) {
        sweep_and_destroy();
        return;
    }
    try {
        deadline_ = queue_.device().control().after(patience, [this] { sweep_and_destroy(); });
    } catch (const std::bad_alloc&) {
        sweep_and_destroy();
    }
}

void QueuePairLife::note_drained() noexcept {
    drained_ = true;
    destroy_if_quiet();
}

void QueuePairLife::note_last_receive() noexcept {
    last_receive_seen_ = true;
    // From a timer, because the driver that is calling would be destroyed under it.
    if (phase_ == Phase::stopped && drained_) {
        deadline_ = queue_.device().control().after({}, [this] { sweep_and_destroy(); });
    }
}

void QueuePairLife::destroy_if_quiet() noexcept {
    if (phase_ != Phase::stopped) {
        return;
    }
    const bool event_to_come = driver_->srq() != nullptr && !last_receive_seen_ &&
                               driver_->flushes() == driver::Flush::requests_and_last_receive;
    if (!event_to_come) {
        sweep_and_destroy();
    }
}

// A provider of libibverbs erases a QP's CQEs as it destroys it, and only they tell which of the SRQ's receives it took
// (mlx5_destroy_qp in rdma-core's providers/mlx5/verbs.c).
void QueuePairLife::sweep_and_destroy() noexcept {
    if (driver_->srq() == nullptr) {
        return destroy();
    }
    deadline_.cancel();
    phase_ = Phase::sweeping;
    queue_.owner().post(sweep_);
}

void QueuePairLife::note_swept() noexcept {
    if (phase_ == Phase::sweeping) {
        destroy();
    }
}

void QueuePairLife::destroy() noexcept {
    deadline_.cancel();
    phase_ = Phase::destroyed;
    driver_->destroy();
    queue_.owner().post(destroyed_);
}

void QueuePairLife::end() noexcept {
    deadline_.cancel();
    const Phase reached = std::exchange(phase_, Phase::none);
    if (reached == Phase::none) {
        return;
    }
    if (reached == Phase::running) {
        driver_->stop();
        driver_->connection.reset();
    }
    if (reached != Phase::destroyed) {
        driver_->destroy();
    }
    queue_.cq().ids_in_use.erase(driver_->id());
    driver_.reset();
}

std::optional<Queue::Glance::Life> QueuePairLife::glance() const noexcept {
    if (!driver_) {
        return std::nullopt;
    }
    const driver::ReceiveQueue* const receives = driver_->receive_queue();
    return Queue::Glance::Life{driver_->number(), driver_->send_queue().ledger().sample_outstanding(),
                               receives != nullptr ? receives->ledger().sample_outstanding() : 0};
}

bool QueuePairLife::uses_key(std::uint32_t key) const noexcept {
    if (!driver_) {
        return false;
    }
    const driver::ReceiveQueue* const receives = driver_->receive_queue();
    return driver_->send_queue().ledger().uses_key(key) || (receives != nullptr && receives->ledger().uses_key(key));
}

} // namespace rdmadev::core
