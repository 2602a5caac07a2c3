// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// Routes the kernel's asynchronous events to the objects that they name.

#include "rdmadev/driver/host.hpp"

#include <infiniband/verbs.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>

namespace rdmadev::common {

/// An event can outlive its object, so the kernel is given a number that is never used twice, and no pointer.
template <class Event>
class Router {
public:
    using Handler = std::function<void(Event)>;

    /// Receives events until it is destroyed.
    class Route {
    public:
        Route(Router& router, Handler handler) : router_(router), number_(++router.last_number_) {
            router.handlers_.emplace(number_, std::make_shared<const Handler>(std::move(handler)));
        }
        Route(const Route&) = delete;
        Route& operator=(const Route&) = delete;
        ~Route() { router_.handlers_.erase(number_); }

        [[nodiscard]] std::uint64_t number() const noexcept { return number_; }

    private:
        Router& router_;
        std::uint64_t number_;
    };

    /// Does nothing if nobody has that number any more.
    void deliver(std::uint64_t number, Event event) const {
        if (const auto found = handlers_.find(number); found != handlers_.end()) {
            const std::shared_ptr<const Handler> handler = found->second; // it may destroy its own route
            (*handler)(event);
        }
    }

private:
    std::map<std::uint64_t, std::shared_ptr<const Handler>> handlers_;
    std::uint64_t last_number_ = 0;
};

using EventRouter = Router<ibv_event_type>;

// What each event means to its object, for a driver that learns of events by other means too.

void report_qp_event(driver::QueueHost& qp, ibv_event_type event);
void report_srq_event(driver::QueueHost& srq, ibv_event_type event);
void report_cq_event(driver::CompletionQueueHost& cq, ibv_event_type event);

} // namespace rdmadev::common
