// SPDX-License-Identifier: BSD-3-Clause
#include "shm/queue_pair.hpp"

namespace rdmadev::shm {

QueuePair::QueuePair(const driver::QueuePairSetup& setup, std::uint32_t number)
    : driver::QueuePair(setup), number_(number), cq_(static_cast<CompletionQueue&>(setup.cq)),
      domain_(static_cast<Domain&>(setup.domain)), link_(setup.send.depth),
      send_(setup.send, link_, domain_.keys(), cq_.activity()),
      responder_(setup.host, link_, domain_.keys(),
                 setup.receive.depth > 0 ? &receive_.emplace(setup.receive) : nullptr,
                 static_cast<SharedReceiveQueue*>(setup.srq)) {}

std::size_t QueuePair::ring_bytes() const noexcept {
    return sizeof *this + segment_size(link_.ring_size()) + send_.ring_bytes() +
           (receive_ ? receive_->posted.bytes() : 0);
}

std::string QueuePair::dump() const {
    return send_.dump() + responder_.dump();
}

void QueuePair::start() noexcept {
    send_.start();
    responder_.start();
    cq_.add(*this);
}

void QueuePair::halt() noexcept {
    halted_ = true;
    send_.halt();
    link_.stop(closed);
}

void QueuePair::detach(driver::Sink& sink) noexcept {
    if (next_ == nullptr) {
        return;
    }
    cq_.remove(*this);
    responder_.release_receive(sink);
    // What the peer acknowledged before the end has succeeded.
    if (send_.busy()) {
        send_.poll(sink, true);
    }
}

} // namespace rdmadev::shm
