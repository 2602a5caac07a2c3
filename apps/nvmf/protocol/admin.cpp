// SPDX-License-Identifier: BSD-3-Clause
#include "nvmf/protocol/admin.hpp"

namespace rdmadev::nvmf {
namespace {

// The configuration property.
constexpr std::uint32_t enable = 1;
constexpr std::uint32_t command_set_page_size_and_arbitration = 0x3ff0;
constexpr std::uint32_t shutdown_notice = 0xc000;
// The status property.
constexpr std::uint32_t ready = 1;
constexpr std::uint32_t fatal = 2;
constexpr std::uint32_t shutdown_complete = 8;

/// A discovery controller whose host asked for no timer must still end.
constexpr std::uint32_t discovery_timeout_ms = 120'000;

bool is_wide(const Command& command) {
    return (command.word10 & 7) == 1;
}

bool is_narrow(const Command& command) {
    return (command.word10 & 7) == 0;
}

} // namespace

Admin::Admin(Subsystem& subsystem, Controller& controller, std::uint32_t keep_alive_ms, Clock::time_point now)
    : subsystem_(subsystem), controller_(controller), keep_alive_ms_(keep_alive_ms), last_keep_alive_(now) {
    reset();
}

void Admin::reset() {
    status_ = 0;
    stored_features_ = {{feature::arbitration, 0},           {feature::power_management, 0},
                        {feature::temperature_threshold, 0}, {feature::error_recovery, 0},
                        {feature::write_atomicity, 0},       {feature::event_configuration, 0}};
    controller_.write_cache = true;
    controller_.epoch += controller_.epoch % 2;
    aborted_requests_ += static_cast<std::uint32_t>(event_requests_.size());
    event_requests_.clear();
    resize_announced_ = false;
    sizes_known_to_host_.clear();
    for (const Namespace& space : subsystem_.namespaces) {
        sizes_known_to_host_.push_back(space.blocks);
    }
}

std::uint64_t Admin::data_length(const Command& command) {
    if (command.opcode == opcode::get_log_page) {
        return (std::uint64_t{command.word10 >> 16 | command.word11 << 16} + 1) * 4;
    }
    return command.opcode == opcode::identify ? Page::largest : 0;
}

void Admin::execute(Order& order, std::span<std::byte> data, Clock::time_point now) {
    if (order.command.opcode == opcode::fabrics) {
        return order.command.fabrics_type() == fabrics_type::property_get ? get_property(order) : set_property(order);
    }
    if ((status_ & ready) == 0) {
        return order.refuse(Outcome::command_sequence_error);
    }
    switch (order.command.opcode) {
    case opcode::identify:
        return identify(order, data);
    case opcode::get_log_page:
        return get_log_page(order, data);
    case opcode::get_features:
        return get_feature(order);
    case opcode::set_features:
        return set_feature(order, now);
    case opcode::event_request:
        return hold_event_request(order);
    case opcode::keep_alive:
        last_keep_alive_ = now;
        return;
    case opcode::abort:
        order.result = 1; // "not aborted", which is always allowed
        return;
    default:
        return order.refuse(Outcome::invalid_opcode);
    }
}

void Admin::get_property(Order& order) const {
    constexpr std::uint64_t contiguous_queues = 1 << 16;
    constexpr std::uint64_t ready_within_15_s = 30 << 24;
    constexpr std::uint64_t nvm_command_set = std::uint64_t{1} << 37;
    const std::uint32_t which = order.command.word11;
    if (is_wide(order.command) && which == property::capabilities) {
        order.result = (subsystem_.queue_depth - 1) | contiguous_queues | ready_within_15_s | nvm_command_set;
    } else if (is_narrow(order.command) && which == property::version) {
        order.result = nvme_version;
    } else if (is_narrow(order.command) && which == property::configuration) {
        order.result = configuration_;
    } else if (is_narrow(order.command) && which == property::status) {
        order.result = status_;
    } else {
        order.refuse(Outcome::invalid_field);
    }
}

void Admin::set_property(Order& order) {
    if (!is_narrow(order.command) || order.command.word11 != property::configuration) {
        return order.refuse(Outcome::invalid_field);
    }
    const std::uint32_t wanted = order.command.word12;
    const std::uint32_t before = std::exchange(configuration_, wanted);
    if ((before & ~wanted & enable) != 0) {
        reset();
    } else if ((wanted & ~before & enable) != 0) {
        status_ = (wanted & command_set_page_size_and_arbitration) == 0 ? ready : fatal;
        controller_.epoch += status_ == ready ? 1 : 0;
    }
    if ((wanted & shutdown_notice) != 0 && (before & shutdown_notice) == 0) {
        // The response waits for the flush, so the host reads this only when it is true.
        status_ |= shutdown_complete;
        order.action = controller_.discovery ? Action::answer : Action::flush;
    }
}

void Admin::get_feature(Order& order) const {
    constexpr std::uint32_t other_than_current = 0x700;
    const auto which = static_cast<std::uint8_t>(order.command.word10);
    const auto stored = stored_features_.find(which);
    if ((order.command.word10 & other_than_current) != 0) {
        return order.refuse(Outcome::invalid_field);
    }
    if (stored != stored_features_.end()) {
        order.result = stored->second;
    } else if (which == feature::keep_alive_timer) {
        order.result = keep_alive_ms_;
    } else if (which == feature::write_cache && !controller_.discovery) {
        order.result = controller_.write_cache ? 1 : 0;
    } else if (which == feature::number_of_queues && !controller_.discovery) {
        order.result = (subsystem_.io_queues - 1) * 0x10001U;
    } else {
        order.refuse(Outcome::invalid_field);
    }
}

void Admin::set_feature(Order& order, Clock::time_point now) {
    constexpr std::uint32_t save = 1U << 31;
    const auto which = static_cast<std::uint8_t>(order.command.word10);
    const std::uint32_t value = order.command.word11;
    const auto stored = stored_features_.find(which);
    if ((order.command.word10 & save) != 0) {
        order.refuse(Outcome::feature_not_saveable);
    } else if (stored != stored_features_.end() && (which != feature::power_management || value == 0)) {
        stored->second = value;
    } else if (which == feature::keep_alive_timer) {
        keep_alive_ms_ = value;
        last_keep_alive_ = now;
    } else if (which == feature::write_cache && !controller_.discovery) {
        controller_.write_cache = (value & 1) != 0;
        order.action = controller_.write_cache ? Action::answer : Action::flush;
    } else if (which == feature::number_of_queues && !controller_.discovery && (value & 0xffff) != 0xffff &&
               value >> 16 != 0xffff) {
        order.result = (subsystem_.io_queues - 1) * 0x10001U;
        if (std::any_of(controller_.queues.begin(), controller_.queues.end(),
                        [](const Controller::Traffic& queue) { return queue.connected.load(); })) {
            order.refuse(Outcome::command_sequence_error);
        }
    } else {
        order.refuse(Outcome::invalid_field);
    }
}

void Admin::hold_event_request(Order& order) {
    if (event_requests_.size() == max_event_requests) {
        return order.refuse(Outcome::event_request_limit);
    }
    event_requests_.push_back(order.command.id);
    order.action = Action::hold;
}

std::vector<std::uint32_t> Admin::resized_namespaces() const {
    std::vector<std::uint32_t> ids;
    for (std::uint32_t index = 0; index < sizes_known_to_host_.size(); ++index) {
        if (subsystem_.namespaces[index].blocks != sizes_known_to_host_[index]) {
            ids.push_back(index + 1);
        }
    }
    return ids;
}

std::optional<Order> Admin::next_event() {
    constexpr std::uint32_t notice = 2;
    const bool wanted = (stored_features_.at(feature::event_configuration) & namespace_notices) != 0;
    if (controller_.discovery || !wanted || event_requests_.empty() || resize_announced_ ||
        resized_namespaces().empty()) {
        return std::nullopt;
    }
    resize_announced_ = true;
    Order order{.command = {.opcode = opcode::event_request, .id = event_requests_.back()},
                .result = notice | changed_namespaces_log_id << 16};
    event_requests_.pop_back();
    return order;
}

bool Admin::host_is_silent(Clock::time_point now) const {
    const std::uint32_t limit = keep_alive_ms_ == 0 && controller_.discovery ? discovery_timeout_ms : keep_alive_ms_;
    return limit != 0 && now - last_keep_alive_ > std::chrono::milliseconds(limit);
}

} // namespace rdmadev::nvmf
