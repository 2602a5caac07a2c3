// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "rdmadev/driver/host.hpp"
#include "rdmadev/driver/receive_queue.hpp"
#include "rdmadev/driver/send_queue.hpp"
#include "rdmadev/driver/shared_receive_queue.hpp"

#include <rdmadev/queue_pair.hpp>

#include <memory>
#include <string>

namespace rdmadev::driver {

class CompletionQueue;
class Domain;

struct QueuePairSetup {
    QueueHost& host;
    Domain& domain;
    CompletionQueue& cq;
    SharedReceiveQueue* srq;
    Transport transport;
    std::uint32_t qkey;
    SendQueueSetup send;
    ReceiveQueueSetup receive; ///< its depth is 0 with an SRQ, and may be 0 without
};

/// A connector's state for one QP. Destroying it tells the peer; the library does so between `stop` and `destroy`.
class Connection {
public:
    virtual ~Connection() = default;
};

/// What a stopped QP's device does by itself, and so is worth waiting for before `destroy`.
enum class Flush : std::uint8_t {
    nothing,
    requests,                  ///< it flushes what is outstanding
    requests_and_last_receive, ///< and on an SRQ it ends with `report_last_receive`
};

/// One life of a QP on the device. It is born taking receives, and a UD one sends too. It is never reset: the library
/// closes it and creates another, so no old state can survive. The close sequence is:
///
///     owner            control thread
///     halt
///                      stop, then the Connection is destroyed
///     polls until `Flush` is done or the deadline has passed; on an SRQ, then polls the CQ dry
///                      destroy
///     polls the CQ dry, detach, completes the rest in software
///                      the destructor
///
/// The owner polls all the while, so rings stay mapped until the destructor. If the CQ goes first, or a QP is created
/// and not wanted, only the control thread's steps happen.
class QueuePair {
public:
    QueuePair(const QueuePair&) = delete;
    QueuePair& operator=(const QueuePair&) = delete;
    virtual ~QueuePair() = default;

    [[nodiscard]] QueueHost& host() const noexcept { return host_; }
    [[nodiscard]] Transport transport() const noexcept { return transport_; }
    [[nodiscard]] SharedReceiveQueue* srq() const noexcept { return srq_; }

    [[nodiscard]] virtual SendQueue& send_queue() noexcept = 0;
    [[nodiscard]] virtual ReceiveQueue* receive_queue() noexcept = 0; ///< null if it has none
    [[nodiscard]] virtual std::uint32_t number() const noexcept = 0;

    /// What its CQEs call it, for `CompletionQueue::find`. The library never lets two lives share one on a CQ until the
    /// first one's CQEs are gone.
    [[nodiscard]] virtual std::uint32_t id() const noexcept { return number(); }

    [[nodiscard]] virtual Flush flushes() const noexcept { return Flush::requests; }
    [[nodiscard]] virtual std::size_t ring_bytes() const noexcept = 0;

    // On the owner.

    /// Just before it first takes sends.
    virtual void start() noexcept {}

    /// No more bursts will come. This submits both queues, since a device flushes only what it has been handed.
    virtual void halt() noexcept;

    /// Its last CQE has been seen.
    virtual void detach(Sink& /*sink*/) noexcept {}

    /// Lines about its rings, each ending in a newline.
    [[nodiscard]] virtual std::string dump() const = 0;

    // On the control thread. The library has checked capabilities, state and ranges; these defaults are never reached
    // on a device whose capabilities are honest.

    [[nodiscard]] virtual Endpoint endpoint();
    [[nodiscard]] virtual Agreement connect(const Endpoint& peer, const PathOptions& path);
    virtual void modify(const QueuePairChanges& changes);
    virtual void set_multicast(const Endpoint& group, bool member);

    /// Corrects `info`, which holds the library's record, with what the device says.
    virtual void query(QueuePairInfo& /*info*/) {}

    /// Moves it to the error state.
    virtual void stop() noexcept = 0;

    /// Afterwards the device touches none of its buffers, and writes no more CQEs for it.
    virtual void destroy() noexcept = 0;

    std::unique_ptr<Connection> connection;

protected:
    explicit QueuePair(const QueuePairSetup& setup) noexcept
        : host_(setup.host), srq_(setup.srq), transport_(setup.transport) {}

private:
    QueueHost& host_;
    SharedReceiveQueue* srq_;
    Transport transport_;
};

} // namespace rdmadev::driver
