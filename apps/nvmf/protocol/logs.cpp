// SPDX-License-Identifier: BSD-3-Clause
#include "nvmf/protocol/admin.hpp"

namespace rdmadev::nvmf {
namespace {

constexpr std::uint8_t error_log_id = 0x01;
constexpr std::uint8_t health_log_id = 0x02;
constexpr std::uint8_t firmware_log_id = 0x03;
constexpr std::uint8_t effects_log_id = 0x05;
constexpr std::uint8_t discovery_log_id = 0x70;

namespace discovery_data {
constexpr std::size_t entry = 1024;
constexpr Field<std::uint64_t> generation{0};
constexpr Field<std::uint64_t> entries{8};
constexpr Field<std::uint8_t> transport{entry + 0};
constexpr Field<Portal::Family> family{entry + 1};
constexpr Field<std::uint8_t> subsystem_type{entry + 2};
constexpr Field<std::uint16_t> port_id{entry + 4};
constexpr Field<std::uint16_t> controller_id{entry + 6};
constexpr Field<std::uint16_t> admin_depth{entry + 8};
constexpr TextField port{entry + 32, 32};
constexpr TextField nqn{entry + 256, 256, '\0'};
constexpr TextField address{entry + 512, 256};
constexpr Field<std::array<std::uint8_t, 3>> qp_type_provider_and_manager{entry + 768};
} // namespace discovery_data

Page firmware_log() {
    Page page(512);
    page.put(Field<std::uint8_t>{0}, 1); // the active slot
    page.put(TextField{8, 8}, RDMADEV_VERSION);
    return page;
}

Page effects_log() {
    constexpr std::uint32_t supported = 1;
    constexpr std::uint32_t changes_blocks = 2;
    const auto io_entry = [](std::uint8_t code) { return Field<std::uint32_t>{1024 + code * 4U}; };
    Page page;
    for (const std::uint8_t code : {opcode::get_log_page, opcode::identify, opcode::abort, opcode::set_features,
                                    opcode::get_features, opcode::event_request, opcode::keep_alive}) {
        page.put(Field<std::uint32_t>{code * 4U}, supported);
    }
    page.put(io_entry(opcode::read), supported);
    page.put(io_entry(opcode::flush), supported);
    for (const std::uint8_t code : {opcode::write, opcode::write_zeroes, opcode::dataset_management}) {
        page.put(io_entry(code), supported | changes_blocks);
    }
    return page;
}

} // namespace

Page Admin::discovery_log() const {
    namespace field = discovery_data;
    constexpr std::uint8_t rdma = 1;
    constexpr std::uint8_t nvm_subsystem = 2;
    const bool listed = subsystem_.allows(controller_.host_nqn);
    Page page(listed ? 2 * field::entry : field::entry);
    page.put(field::generation, 1);
    if (listed) {
        page.put(field::entries, 1);
        page.put(field::transport, rdma);
        page.put(field::family, subsystem_.portal.family);
        page.put(field::subsystem_type, nvm_subsystem);
        page.put(field::port_id, 1);
        page.put(field::controller_id, any_controller);
        page.put(field::admin_depth, admin_queue_depth);
        page.put(field::port, subsystem_.portal.port);
        page.put(field::nqn, subsystem_.nqn);
        page.put(field::address, subsystem_.portal.address);
        page.put(field::qp_type_provider_and_manager, {1, 1, 1}); // RC, unspecified, rdma_cm
    }
    return page;
}

Page Admin::health_log() const {
    constexpr std::uint8_t media_errors = 1 << 2;
    constexpr std::uint64_t data_unit = 512'000;
    Page page(512);
    const bool damaged = std::any_of(subsystem_.namespaces.begin(), subsystem_.namespaces.end(),
                                     [](const Namespace& space) { return space.lost_writes.load(); });
    page.put(Field<std::uint8_t>{0}, damaged ? media_errors : 0);
    page.put(Field<std::uint8_t>{3}, 100); // per cent of spare capacity
    for (const std::size_t way : {0, 1}) {
        std::uint64_t bytes = 0;
        std::uint64_t commands = 0;
        for (const Controller::Traffic& queue : controller_.queues) {
            bytes += queue.bytes[way].load(std::memory_order_relaxed);
            commands += queue.commands[way].load(std::memory_order_relaxed);
        }
        page.put(Field<std::uint64_t>{32 + 16 * way}, (bytes + data_unit - 1) / data_unit);
        page.put(Field<std::uint64_t>{64 + 16 * way}, commands);
    }
    return page;
}

Page Admin::changed_namespaces_log(bool retain) {
    static_assert(max_namespaces * sizeof(std::uint32_t) <= Page::largest);
    Page page;
    std::size_t offset = 0;
    for (const std::uint32_t id : resized_namespaces()) {
        page.put(Field<std::uint32_t>{offset}, id);
        offset += sizeof id;
        if (!retain) {
            sizes_known_to_host_[id - 1] = subsystem_.namespaces[id - 1].blocks;
        }
    }
    resize_announced_ = resize_announced_ && retain;
    return page;
}

void Admin::get_log_page(Order& order, std::span<std::byte> data) {
    constexpr std::uint32_t retain_event = 1 << 15;
    const Command& command = order.command;
    const auto which = static_cast<std::uint8_t>(command.word10);
    const std::uint64_t offset = join(command.word12, command.word13);
    const auto send = [&](const Page& page) {
        offset <= page.size() ? page.copy(offset, data) : order.refuse(Outcome::invalid_field);
    };
    if (offset % 4 != 0 || offset > Page::largest) { // first, since reading a log can empty it
        return order.refuse(Outcome::invalid_field);
    }
    if (controller_.discovery) {
        return which == discovery_log_id ? send(discovery_log()) : order.refuse(Outcome::invalid_log_page);
    }
    switch (which) {
    case error_log_id: // no response says that there is more to tell, so its one entry is empty
        return send(Page(64));
    case health_log_id:
        return command.nsid == 0 || command.nsid == all_namespaces ? send(health_log())
                                                                   : order.refuse(Outcome::invalid_field);
    case firmware_log_id:
        return send(firmware_log());
    case changed_namespaces_log_id:
        return send(changed_namespaces_log((command.word10 & retain_event) != 0));
    case effects_log_id:
        return send(effects_log());
    default:
        return order.refuse(Outcome::invalid_log_page);
    }
}

} // namespace rdmadev::nvmf
