// SPDX-License-Identifier: BSD-3-Clause
#include "nvmf/host/association.hpp"

#include "nvmf/protocol/page.hpp"
#include "nvmf/words.hpp"

#include <fmt/core.h>

#include <thread>

namespace rdmadev::nvmf {
namespace {

constexpr std::uint32_t enabled_with_standard_entries = 0x460001;

const char* remedy_for(Outcome outcome) {
    switch (outcome) {
    case Outcome::connect_invalid_host:
        return "Add this host's NQN to the target's allowed hosts.";
    case Outcome::connect_invalid_parameters:
        return "Check the subsystem's NQN.";
    case Outcome::invalid_namespace:
        return "Check the namespace's number.";
    case Outcome::capacity_exceeded:
        return "Make room on the target's disk.";
    default:
        return "See the target's log.";
    }
}

} // namespace

Response require_success(const Response& response, std::string_view command) {
    if (response.outcome() != Outcome::success) {
        throw Error(ErrorCode::connection_failed,
                    fmt::format("the target answered {} with {}", command, describe(response.outcome())),
                    remedy_for(response.outcome()));
    }
    return response;
}

Response send_connect(HostQueue& queue, const HostSettings& settings, std::uint32_t queue_id, std::uint32_t depth,
                      std::uint16_t controller_id) {
    ConnectData data{.host_id = {1}, .controller_id = controller_id};
    settings.subsystem_nqn.copy(data.subsystem_nqn.data(), data.subsystem_nqn.size());
    settings.host_nqn.copy(data.host_nqn.data(), data.host_nqn.size());
    std::memcpy(queue.data().data(), &data, sizeof data);
    return queue.execute({.opcode = opcode::fabrics,
                          .nsid = fabrics_type::connect,
                          .sgl = queue.keyed(0, sizeof data),
                          .word10 = queue_id << 16,
                          .word11 = depth - 1,
                          .word12 = queue_id == 0 ? settings.keep_alive_ms : 0});
}

Association::Association(const Device& device, HostSettings settings)
    : device_(device), settings_(std::move(settings)),
      admin_(device, settings_.address, HostQueue::request_for(0, admin_queue_depth), Page::largest),
      controller_id_(static_cast<std::uint16_t>(
          require_success(send_connect(admin_, settings_, 0, admin_queue_depth, any_controller), "Connect").result)) {
    configure(enabled_with_standard_entries);
    const Command get_status{.opcode = opcode::fabrics, .nsid = fabrics_type::property_get, .word11 = property::status};
    const auto deadline = std::chrono::steady_clock::now() + HostQueue::patience;
    while ((require_success(admin_.execute(get_status), "Property Get").result & 1) == 0) {
        if (std::chrono::steady_clock::now() > deadline) {
            throw Error(ErrorCode::timed_out, "the controller did not become ready", "See the target's log.");
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
}

void Association::configure(std::uint32_t configuration) {
    require_success(admin_.execute({.opcode = opcode::fabrics,
                                    .nsid = fabrics_type::property_set,
                                    .word11 = property::configuration,
                                    .word12 = configuration}),
                    "Property Set");
}

std::span<const std::byte> Association::identify(std::uint8_t what, std::uint32_t nsid) {
    require_success(
        admin_.execute(
            {.opcode = opcode::identify, .nsid = nsid, .sgl = admin_.keyed(0, Page::largest), .word10 = what}),
        "Identify");
    return admin_.data();
}

Association::Geometry Association::geometry(std::uint32_t nsid) {
    Geometry found;
    const Command get_capabilities{
        .opcode = opcode::fabrics, .nsid = fabrics_type::property_get, .word10 = 1, .word11 = property::capabilities};
    found.max_commands = require_success(admin_.execute(get_capabilities), "Property Get").result & 0xffff;
    auto page = identify(identify_what::controller);
    const unsigned transfer_shift = controller_data::max_transfer_shift.of(page);
    found.max_transfer =
        transfer_shift == 0 || transfer_shift > 32 ? UINT64_MAX : std::uint64_t{4096} << transfer_shift;
    const std::uint64_t capsule = controller_data::command_capsule_units.of(page) * std::uint64_t{16};
    found.max_in_capsule = std::clamp(capsule, sizeof(Command), HostQueue::largest_capsule) - sizeof(Command);

    page = identify(identify_what::one_namespace, nsid);
    const unsigned block_shift = namespace_data::block_shift(namespace_data::format.of(page) & 0xf).of(page);
    if (block_shift < 9 || block_shift > 20) {
        throw Error(ErrorCode::unsupported, fmt::format("namespace {} is not active", nsid), "Check its number.");
    }
    found.block_size = 1U << block_shift;
    found.size = namespace_data::size.of(page) << block_shift;
    return found;
}

void Association::request_queues(std::uint32_t count) {
    const Command ask{
        .opcode = opcode::set_features, .word10 = feature::number_of_queues, .word11 = (count - 1) * 0x10001};
    const std::uint64_t granted = (require_success(admin_.execute(ask), "Set Features").result & 0xffff) + 1;
    if (granted < count) {
        throw Error(ErrorCode::limit_exceeded, fmt::format("the target gives {} I/O queues, not {}", granted, count),
                    "Ask for fewer, or raise its io_queues.");
    }
}

std::unique_ptr<HostQueue> Association::open_queue(std::uint32_t id, std::uint32_t depth, std::size_t data_size) {
    auto queue = std::make_unique<HostQueue>(device_, settings_.address, HostQueue::request_for(id, depth),
                                             std::max(data_size, sizeof(ConnectData)));
    require_success(send_connect(*queue, settings_, id, depth, controller_id_), "Connect");
    return queue;
}

} // namespace rdmadev::nvmf
