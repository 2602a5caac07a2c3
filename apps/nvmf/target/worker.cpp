// SPDX-License-Identifier: BSD-3-Clause
#include "nvmf/target/worker.hpp"

#include <fmt/core.h>

#include <array>

namespace rdmadev::nvmf {
namespace {

constexpr auto tick_period = std::chrono::milliseconds(100);
constexpr std::uint32_t completions_a_turn = 256;

} // namespace

Worker::Worker(const Device& device, Subsystem& subsystem, const WorkerLimits& limits)
    : limits_(limits), stores_(device, limits.connections, subsystem.queue_depth, limits.pieces),
      disk_(subsystem, limits.connections * subsystem.queue_depth),
      cq_(device.create_cq({.depth = limits.connections * Connection::cq_room(subsystem.queue_depth)})),
      facilities_({device, subsystem, cq_, srq_, stores_, disk_}) {
    const std::uint32_t longest_burst = Connection::send_depth(subsystem.queue_depth);
    facilities_.reads.reserve(longest_burst);
    facilities_.writes.reserve(longest_burst);
    facilities_.responses.reserve(longest_burst);
    with_work_.reserve(limits.connections);
    if (shares_receives(device.capabilities())) {
        srq_ = device.create_srq({.cq = cq_, .depth = limits.connections * subsystem.queue_depth});
        srq_inbox_ = stores_.take_inbox();
        srq_inbox_->refill(srq_);
    }
    cq_.disown();
}

void Worker::run(const std::function<void(bool)>& end_turn) {
    disk_.pin(stores_.memory_of_pieces());
    Clock::time_point& now = facilities_.now;
    now = Clock::now();
    bool closing = false;
    while (!closing || !connections_.empty()) {
        const bool worked = turn();
        now = Clock::now();
        if (called_.load(std::memory_order_relaxed) && called_.exchange(false)) {
            open_connections();
        }
        if (!closing && (failure_ || stopping_.load(std::memory_order_relaxed))) {
            closing = true;
            for (const auto& connection : connections_) {
                connection->end("the target is stopping");
            }
        }
        if (now >= next_tick_) {
            tick();
        }
        if (limits_.sleeps && idler_.drowsy(worked) && !disk_.busy() && (!closing || !connections_.empty())) {
            sleep();
        }
        end_turn(worked);
    }
    cq_.disown();
    if (failure_) {
        throw Error(*failure_);
    }
}

bool Worker::turn() {
    const std::span<const Completion> completions = cq_.poll(completions_a_turn);
    for (const Completion& done : completions) {
        dispatch(done);
    }
    for (Connection* connection : with_work_) {
        connection->start_commands();
    }
    if (srq_) { // before any response, which allows the host another command
        srq_inbox_->refill(srq_);
    }
    // Straight after the poll, when we know best what the hosts have taken; they then work while the disk does.
    std::erase_if(with_work_,
                  [this, several = load_.io_queues.load(std::memory_order_relaxed) > 1](Connection* connection) {
                      connection->transmit(several);
                      if (connection->over()) {
                          next_tick_ = {};
                      }
                      connection->listed = connection->has_work();
                      return !connection->listed;
                  });

    TaskList finished = disk_.turn();
    const bool worked = !completions.empty() || !finished.empty();
    while (!finished.empty()) {
        Task& task = finished.pop();
        task.connection->back_from_disk(task);
        list(*task.connection);
    }
    return worked;
}

void Worker::dispatch(const Completion& done) {
    if (done.queue != 0) {
        auto& connection = *reinterpret_cast<Connection*>(done.queue);
        connection.handle(done);
        list(connection);
    } else if (done.kind == Kind::receive) {
        for (const std::uint64_t slot : done.contexts()) {
            srq_inbox_->recycle(slot);
        }
    } else if (!failure_ && (done.kind == Kind::device_removed || done.kind == Kind::failed)) {
        const bool removed = done.kind == Kind::device_removed || done.status == Status::device_removed;
        failure_.emplace(ErrorCode::no_device,
                         fmt::format("{} {}", facilities_.device.info().name,
                                     removed ? "was removed" : "failed a shared receive queue"),
                         "Start the target again when the device is back; hosts will reconnect.");
    }
}

void Worker::list(Connection& connection) noexcept {
    if (!std::exchange(connection.listed, true)) {
        with_work_.push_back(&connection);
    }
}

void Worker::open_connections() {
    std::unique_lock lock(mutex_);
    std::vector<ConnectRequest> requests = std::exchange(requests_, {});
    lock.unlock();
    for (ConnectRequest& request : requests) {
        const bool admin = asks_for_admin_queue(request);
        try {
            if (!failure_ && !stopping_) {
                connections_.push_back(std::make_unique<Connection>(facilities_, std::move(request)));
                continue;
            }
        } catch (const Error& error) {
            publish({fmt::format("cannot take a connection: {}", error.cause())});
        }
        --count_of(admin);
    }
}

void Worker::tick() {
    next_tick_ = facilities_.now + tick_period;
    std::erase_if(connections_, [this](const std::unique_ptr<Connection>& connection) {
        connection->tick();
        publish(connection->take_news());
        if (!connection->over()) {
            if (connection->has_work()) {
                list(*connection);
            }
            return false;
        }
        connection->release();
        std::erase(with_work_, connection.get());
        load_.commands += connection->commands();
        --count_of(connection->is_admin());
        return true;
    });
    // What was released or queued above raises no event, so it must not wait for one.
    if (!with_work_.empty()) {
        idler_.wake();
    }
}

void Worker::sleep() {
    if (cq_.arm()) {
        idler_.sleep(std::array{cq_.descriptor(), disk_.descriptor()}, tick_period);
        facilities_.now = Clock::now();
    }
}

void Worker::publish(std::vector<std::string> news) {
    constexpr std::size_t most_unread = 1000;
    for (std::string& line : news) {
        const std::lock_guard lock(mutex_);
        if (news_.size() < most_unread) {
            news_.push_back(std::move(line));
        }
    }
}

void Worker::adopt(ConnectRequest request) {
    const bool admin = asks_for_admin_queue(request);
    ++count_of(admin);
    load_.io_queues_ever += admin ? 0 : 1;
    const std::lock_guard lock(mutex_);
    requests_.push_back(std::move(request));
    called_ = true;
    idler_.wake();
}

void Worker::stop() noexcept {
    stopping_ = true;
    idler_.wake();
}

std::vector<std::string> Worker::take_news() {
    const std::lock_guard lock(mutex_);
    return std::exchange(news_, {});
}

} // namespace rdmadev::nvmf
