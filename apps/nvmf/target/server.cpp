// SPDX-License-Identifier: BSD-3-Clause
#include "nvmf/target/server.hpp"

#include "common/local_address.hpp"
#include "common/program.hpp"
#include "nvmf/words.hpp"

#include <fmt/core.h>

namespace rdmadev::nvmf {
namespace {

Portal split_address(const std::string& address) {
    const std::size_t colon = address.rfind(':');
    if (address.starts_with('[')) {
        return {Portal::Family::ipv6, address.substr(1, colon - 2), address.substr(colon + 1)};
    }
    return {Portal::Family::ipv4, address.substr(0, colon), address.substr(colon + 1)};
}

Portal portal_of(const Device& device, const std::string& address) {
    const PortInfo port = device.port();
    if (port.fabric == Fabric::shared_memory) {
        return {.address = address};
    }
    Portal given = split_address(address);
    const std::optional<std::string> own = apps::local_address(port);
    if ((given.address != "0.0.0.0" && given.address != "::") || !own) {
        return given;
    }
    Portal reachable = split_address(*own);
    reachable.port = given.port;
    return reachable;
}

WorkerLimits limits_for(const Settings& settings, unsigned workers) {
    return {.connections = (settings.max_connections + workers - 1) / workers,
            .pieces = static_cast<std::uint32_t>(settings.buffer_memory / piece_size),
            .sleeps = !settings.busy_poll};
}

void check_fit(const Device& device, const WorkerLimits& limits, std::uint32_t queue_depth) {
    const Capabilities& can = device.capabilities();
    const std::uint32_t most = std::min(shares_receives(can) ? can.max_srq_depth / queue_depth : UINT32_MAX,
                                        can.max_cq_depth / Connection::cq_room(queue_depth));
    if (limits.connections > most) {
        throw Error(ErrorCode::limit_exceeded,
                    fmt::format("the shared queues of {} hold {} connections of depth {} on an lcore, not {}",
                                device.info().name, most, queue_depth, limits.connections),
                    "Lower max_connections or queue_depth, or give it more lcores.");
    }
}

} // namespace

Server::Server(const Settings& settings, const Device& device, unsigned workers, Log log)
    : log_(std::move(log)), max_connections_(settings.max_connections), limits_(limits_for(settings, workers)) {
    subsystem_.nqn = settings.nqn;
    subsystem_.serial = to_text(uuid_of_name(settings.nqn));
    std::erase(subsystem_.serial, '-');
    subsystem_.allowed_hosts = settings.allowed_hosts;
    subsystem_.queue_depth = settings.queue_depth;
    subsystem_.io_queues = std::min(settings.io_queues, settings.max_connections - 1);
    blaming(settings.origins, "max_connections", [&] { check_fit(device, limits_, settings.queue_depth); });

    open_namespaces(settings, device);
    while (workers_.size() < workers) {
        workers_.push_back(std::make_unique<Worker>(device, subsystem_, limits_));
    }
    blaming(settings.origins, "listen", [&] { address_ = listener_.emplace(device, settings.listen).address(); });
    subsystem_.portal = portal_of(device, address_);
    for (std::size_t index = 0; index < storage_.size(); ++index) {
        log_(fmt::format("namespace {}: {}", index + 1, storage_[index].description()));
    }
    log_(fmt::format("serving {} to {} on {} lcore{} of {}, listening on {}", settings.nqn,
                     settings.allowed_hosts.empty() ? "any host" : "the allowed hosts", workers,
                     workers == 1 ? "" : "s", device.info().name, address_));
}

void Server::open_namespaces(const Settings& settings, const Device& device) {
    for (const NamespaceSettings& wanted : settings.namespaces) {
        Namespace& space = subsystem_.namespaces.emplace_back();
        // Sharing only saves a copy, and shm has too few such regions for every namespace and lcore.
        const Sharing sharing = storage_.size() < 64 ? Sharing::shareable : Sharing::private_memory;
        blaming(wanted.origins, wanted.file.empty() ? "ram" : "file",
                [&] { storage_.emplace_back(wanted, device, sharing, settings.nqn, space); });
        blaming(wanted.origins, wanted.uuid ? "uuid" : "file", [&] {
            if (std::count_if(subsystem_.namespaces.begin(), subsystem_.namespaces.end(),
                              [&](const Namespace& other) { return other.uuid == space.uuid; }) > 1) {
                throw apps::bad_input(fmt::format("two namespaces have the uuid {}", to_text(space.uuid)),
                                      "Give each its own, in a configuration file.");
            }
        });
    }
}

void Server::attend() {
    if (std::optional<ConnectRequest> request = listener_->wait(std::chrono::milliseconds(100))) {
        place(std::move(*request));
    }
    for (std::size_t index = 0; index < storage_.size(); ++index) {
        if (storage_[index].follow_size()) {
            log_(fmt::format("namespace {} was resized: {}", index + 1, storage_[index].description()));
        }
    }
    write_news();
}

void Server::place(ConnectRequest request) {
    Refusal why = subsystem_.judge(request.private_data());
    if (why == Refusal::none) {
        // I/O queues are balanced among themselves, or an lcore could get only the idle admin queues.
        const bool admin = asks_for_admin_queue(request);
        Worker* best = nullptr;
        std::pair<std::uint32_t, std::uint32_t> least{UINT32_MAX, 0};
        std::uint32_t total = 0;
        for (const auto& worker : workers_) {
            const std::uint32_t admin_queues = worker->load().admin_queues;
            const std::uint32_t io_queues = worker->load().io_queues;
            const std::pair rank{admin ? admin_queues : io_queues, admin_queues + io_queues};
            total += rank.second;
            if (rank.second < limits_.connections && rank < least) {
                best = worker.get();
                least = rank;
            }
        }
        if (best != nullptr && total < max_connections_) {
            return best->adopt(std::move(request));
        }
        why = Refusal::no_resources;
    }
    ++rejected_;
    log_(fmt::format("rejected {}: {}", request.peer(), describe(why)));
    const QueueReject reply{.why = why};
    request.reject(bytes_of(reply));
}

void Server::write_news() {
    for (const auto& worker : workers_) {
        for (const std::string& line : worker->take_news()) {
            log_(line);
        }
    }
}

void Server::stop() noexcept {
    listener_.reset();
    for (const auto& worker : workers_) {
        worker->stop();
    }
}

void Server::finish() {
    write_news();
    std::optional<Error> failure;
    for (const Storage& storage : storage_) {
        try {
            storage.sync();
        } catch (const Error& error) { // the rest must still be made durable
            if (failure) {
                log_(failure->cause());
            }
            failure = error;
        }
    }
    if (failure) {
        throw Error(*failure);
    }
}

} // namespace rdmadev::nvmf
