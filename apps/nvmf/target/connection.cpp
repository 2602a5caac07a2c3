// SPDX-License-Identifier: BSD-3-Clause
#include "nvmf/target/connection.hpp"

#include "common/text.hpp"
#include "nvmf/words.hpp"

#include <fmt/core.h>

namespace rdmadev::nvmf {
namespace {

constexpr auto longest_stall = std::chrono::seconds(30);
constexpr auto handshake_timeout = std::chrono::seconds(15);

// A request's context is its task's address, with one of these in the low bits.
enum Tag : std::uint64_t { data_tag, read_tag, response_tag, tag_mask = 3 };

std::uint64_t context_of(Task& task, Tag tag) {
    return reinterpret_cast<std::uintptr_t>(&task) | tag;
}

Remote place_in_host(const Task& task, std::uint32_t piece) {
    const Sgl sgl = task.order.command.sgl;
    return {sgl.address + std::uint64_t{piece} * piece_size, sgl.key()};
}

bool reads_memory(const Order& order) {
    return order.action == Action::read && order.space->memory != nullptr;
}

} // namespace

Connection::Connection(Facilities& lcore, ConnectRequest request)
    : lcore_(lcore), request_(std::move(request)), peer_(request_->peer()),
      queue_(lcore.subsystem, load<QueueRequest>(request_->private_data()), lcore.now), depth_(queue_.depth()),
      can_(lcore.device.capabilities()), inbox_(lcore.stores.take_inbox()), arrived_(depth_),
      last_progress_(lcore.now) {
    constexpr std::uint32_t response_size = sizeof(Response);
    qp_ = lcore.device.create_qp({.cq = lcore.cq,
                                  .srq = lcore.srq ? &lcore.srq : nullptr,
                                  .send_depth = send_depth(depth_),
                                  .receive_depth = lcore.srq ? 0 : lcore.subsystem.queue_depth,
                                  .max_inline = can_.max_inline >= response_size ? response_size : 0,
                                  .context = reinterpret_cast<std::uintptr_t>(this),
                                  .background = true});
}

void Connection::handle(const Completion& done) {
    switch (done.kind) {
    case Kind::receive:
        return received(done);
    case Kind::send:
        return sent(done);
    case Kind::created:
        return accept();
    case Kind::connected:
        connected_ = true;
        read_depth_ = std::max(qp_.read_depth(), 1U); // with none on offer, the QP's refusal ends the connection
        return;
    case Kind::failed: {
        const std::optional<Error> error = qp_.error();
        return end(done.status == Status::disconnected || !error ? "the host disconnected" : error->cause());
    }
    case Kind::closed:
        closed_ = true;
        return;
    default:
        return;
    }
}

void Connection::accept() {
    if (!request_) {
        return;
    }
    if (!lcore_.srq) {
        inbox_->refill(qp_);
    }
    try {
        const QueueAccept reply{.receive_depth = static_cast<std::uint16_t>(depth_)};
        request_->accept(qp_, {.private_data = bytes_of(reply),
                               .timeout = handshake_timeout,
                               .path = {.read_depth = can_.max_read_depth}});
        request_.reset();
    } catch (const Error& error) {
        end(error.cause());
    }
}

void Connection::received(const Completion& done) {
    if (done.ok() && !ending_) {
        const char* const offence = queue_.admit(done.length);
        if (offence == nullptr) {
            const std::uint32_t place = arrived_first_ + arrived_count_++;
            const auto slot = static_cast<std::uint32_t>(done.contexts()[0]);
            arrived_[place < depth_ ? place : place - depth_] = {slot, done.length};
            __builtin_prefetch(inbox_->capsule(slot, done.length).data());
            return;
        }
        end(offence);
    }
    for (const std::uint64_t slot : done.contexts()) {
        inbox_->recycle(slot);
    }
}

void Connection::sent(const Completion& done) {
    last_progress_ = lcore_.now;
    for (const std::uint64_t context : done.contexts()) {
        if (!done.ok() || ending_) { // `release` takes the tasks
            return;
        }
        Task& task = *reinterpret_cast<Task*>(context & ~std::uint64_t{tag_mask});
        if ((context & tag_mask) == response_tag) {
            retire(task);
        } else if ((context & tag_mask) == read_tag) {
            --reads_in_flight_;
            if (++task.pieces_fetched == task.piece_count) {
                execute(task);
            }
        }
    }
}

bool Connection::may_start() {
    if (tasks_ == depth_) { // the host has responses that our device has yet to report
        return false;
    }
    if (!controller_share_ && !is_admin() && queue_.controller() != nullptr) {
        // A host that has reconnected must not have its new writes overtaken by those that it gave up on.
        if (lcore_.subsystem.abandoned_commands != 0 || pieces_ != 0) {
            return false;
        }
        controller_share_ = lcore_.stores.share_of_controller(queue_.controller()->id);
    }
    return true;
}

void Connection::start_commands() {
    while (connected_ && arrived_count_ != 0) {
        if (unprovided_ == nullptr) {
            if (!may_start()) {
                break;
            }
            ++tasks_;
            ++commands_;
            unprovided_ = &lcore_.stores.take_task(*this);
            const Arrival& first = arrived_[arrived_first_];
            queue_.decode(inbox_->capsule(first.slot, first.length), unprovided_->order);
        }
        if (!provide_for(*unprovided_)) {
            break;
        }
        Task& task = *std::exchange(unprovided_, nullptr);
        drop_arrival();
        task.order.data == Data::from_host ? fetching_.push(task) : execute(task);
    }
    if (!lcore_.srq && connected_ && !ending_) {
        inbox_->refill(qp_);
    }
}

bool Connection::provide_for(Task& task) {
    const Order& order = task.order;
    if (order.data == Data::none || reads_memory(order)) {
        return true;
    }
    Stores& stores = lcore_.stores;
    const std::uint32_t count = (order.length + piece_size - 1) / piece_size;
    if (!std::exchange(within_shares_, false)) {
        if (pieces_ + count > stores.share_of_connection() ||
            (controller_share_ && !controller_share_->take(*this, count))) {
            return false;
        }
        pieces_ += count;
    }
    if (!stores.take_pieces(task, count)) {
        within_shares_ = true; // to wait in two lines at once could deadlock
        return false;
    }
    if (order.data == Data::in_capsule) { // the copy aligns it for direct I/O, and lets the capsule go back at once
        const Arrival& first = arrived_[arrived_first_];
        const auto data = Queue::data_in(inbox_->capsule(first.slot, first.length), order);
        std::memcpy(task.pieces[0].iov_base, data.data(), data.size());
    }
    return true;
}

void Connection::drop_arrival() noexcept {
    inbox_->recycle(arrived_[arrived_first_].slot);
    arrived_first_ = arrived_first_ + 1 == depth_ ? 0 : arrived_first_ + 1;
    --arrived_count_;
}

void Connection::execute(Task& task) {
    Order& order = task.order;
    if (order.action == Action::control) {
        queue_.execute(order, task.first_piece(), lcore_.now);
        tell_of_connect(task);
    }
    if (order.action == Action::hold) {
        retire(task);
    } else if (order.action == Action::answer || reads_memory(order)) {
        answering_.push(task);
    } else if (const char* const why = queue_.orphaned()) {
        end(why);
    } else {
        ++at_disk_;
        lcore_.disk.start(task);
    }
}

void Connection::back_from_disk(Task& task) noexcept {
    --at_disk_;
    if (task.order.outcome != Outcome::success && !std::exchange(told_of_disk_error_, true)) {
        const std::uint32_t nsid = task.order.command.nsid; // an admin command reaches the disk only to flush all
        tell(is_admin() || nsid == all_namespaces
                 ? fmt::format("a flush of all namespaces failed: {}", describe(task.order.outcome))
                 : fmt::format("namespace {} failed a command: {}", nsid, describe(task.order.outcome)));
    }
    if (ending_) {
        --lcore_.subsystem.abandoned_commands;
    } else {
        answering_.push(task);
    }
}

void Connection::retire(Task& task) noexcept {
    --tasks_;
    pieces_ -= task.piece_count;
    if (controller_share_) {
        controller_share_->give_back(task.piece_count);
    }
    lcore_.stores.give_back(task);
}

void Connection::release() noexcept {
    if (controller_share_) {
        controller_share_->give_back(pieces_);
    }
    lcore_.stores.give_back_all_of(*this);
}

// READs beyond the depth on offer wait here, where they do not hold up the responses behind them.
void Connection::ask_for_data(std::uint32_t& room) noexcept {
    for (; !fetching_.empty() && reads_in_flight_ < read_depth_ && room != 0; --room, ++reads_in_flight_) {
        Task& task = fetching_.front();
        const std::uint32_t piece = task.pieces_asked++;
        lcore_.reads.push_back(
            {lcore_.stores.buffer_of(task.pieces[piece]), place_in_host(task, piece), context_of(task, read_tag)});
        if (task.pieces_asked == task.piece_count) {
            fetching_.pop();
        }
    }
}

void Connection::answer(std::uint32_t& room, std::uint32_t most) noexcept {
    const bool inlines = can_.max_inline >= sizeof(Response);
    for (; most != 0 && !answering_.empty() && room >= answering_.front().piece_count + 2; --most) {
        Task& task = answering_.pop();
        const Order& order = task.order;
        const std::size_t writes_before = lcore_.writes.size();
        if (reads_memory(order)) {
            lcore_.writes.push_back({{order.space->memory + order.offset, order.length, order.space->memory_key},
                                     place_in_host(task, 0),
                                     context_of(task, data_tag)});
        } else if (order.data == Data::to_host && order.outcome == Outcome::success) {
            for (std::uint32_t piece = 0; piece < task.piece_count; ++piece) {
                lcore_.writes.push_back({lcore_.stores.buffer_of(task.pieces[piece]), place_in_host(task, piece),
                                         context_of(task, data_tag)});
            }
        }
        room -= static_cast<std::uint32_t>(lcore_.writes.size() - writes_before) + 1;

        // A host whose key we cannot invalidate sees that, and does it itself.
        const bool invalidates = can_.send_invalidate && order.command.sgl.type() == Sgl::keyed_invalidate;
        *static_cast<Response*>(task.response.address) = queue_.respond(order);
        lcore_.responses.push_back(
            {.opcode = invalidates ? Opcode::send_invalidate : Opcode::send,
             .flags = inlines && (!invalidates || can_.inline_invalidate) ? Flags::inline_data : Flags::none,
             .immediate = invalidates ? order.command.sgl.key() : 0,
             .buffers = task.response,
             .context = context_of(task, response_tag)});
    }
}

// With no NIC, a core copies the data, and from DRAM that takes longer than all else. shm copies here while the QP is
// idle, and leaves what follows a SEND to the host's core: so answering in two parts puts both cores to work.
void Connection::copy_our_share(std::uint32_t& room) noexcept {
    answer(room, (tasks_ * 5 + 7) / 8);
    for (const Write& write : lcore_.writes) { // their page walks can then overlap
        __builtin_prefetch(write.local.address, 0, 2);
        __builtin_prefetch(static_cast<const std::byte*>(write.local.address) + 64, 0, 2);
    }
    enqueue_bursts();
}

void Connection::transmit(bool among_others) noexcept {
    if (fetching_.empty() && answering_.empty()) {
        return;
    }
    std::uint32_t room = qp_.send_room();
    const bool idle = room == send_depth(depth_);
    last_progress_ = idle ? lcore_.now : last_progress_;
    if (can_.shares_memory && !answering_.empty() && reads_memory(answering_.front().order)) {
        if (idle) {
            copy_our_share(room);
        } else if (among_others) {
            return;
        }
    }
    answer(room, depth_);
    ask_for_data(room);
    enqueue_bursts();
    qp_.submit();
}

void Connection::enqueue_bursts() noexcept {
    Stop why = Stop::none;
    const auto enqueue = [&](auto& burst) {
        if (why == Stop::none && !burst.empty()) {
            why = qp_.enqueue(burst).why;
        }
        burst.clear();
    };
    enqueue(lcore_.writes);
    enqueue(lcore_.responses);
    enqueue(lcore_.reads);
    if (why != Stop::none && why != Stop::failed) { // a failure has an event of its own
        end(why == Stop::bad_request ? qp_.refusal() : to_string(why));
    }
}

void Connection::tick() {
    if (ending_) {
        return;
    }
    if (const char* const why = queue_.expired(lcore_.now)) {
        return end(why);
    }
    if (connected_ && qp_.send_room() != send_depth(depth_) && lcore_.now - last_progress_ > longest_stall) {
        return end("it took no data for 30 s");
    }
    if (const std::optional<Order> event = tasks_ < depth_ ? queue_.next_event() : std::nullopt) {
        ++tasks_;
        Task& task = lcore_.stores.take_task(*this);
        task.order = *event;
        answering_.push(task);
    }
}

void Connection::end(std::string_view why) {
    if (std::exchange(ending_, true)) {
        return;
    }
    tell(fmt::format("ended: {}", why));
    lcore_.subsystem.abandoned_commands += at_disk_;
    request_.reset();
    qp_.close();
    queue_.disconnect();
    while (arrived_count_ != 0) {
        drop_arrival();
    }
    lcore_.stores.stop_waiting(*this);
    if (controller_share_) {
        controller_share_->stop_waiting(*this);
    }
    unprovided_ = nullptr;
    fetching_ = answering_ = {};
}

void Connection::tell(std::string_view what) {
    constexpr std::size_t most_news_a_tick = 4;
    if (news_.size() < most_news_a_tick || ending_) {
        news_.push_back(fmt::format("queue {} of {}: {}", queue_.id(), peer_, what));
    }
}

void Connection::tell_of_connect(const Task& task) {
    const Order& order = task.order;
    if (order.command.opcode != opcode::fabrics || order.command.fabrics_type() != fabrics_type::connect) {
        return;
    }
    const auto data = load<ConnectData>(task.first_piece());
    const auto text = [](const auto& field) {
        return apps::printable({field.data(), strnlen(field.data(), field.size())});
    };
    if (order.outcome != Outcome::success) {
        tell(fmt::format("refused {} a connection to {}: {}", text(data.host_nqn), text(data.subsystem_nqn),
                         describe(order.outcome)));
    } else if (is_admin()) {
        tell(fmt::format("controller {} of {} for {}", order.result, text(data.subsystem_nqn), text(data.host_nqn)));
    }
}

} // namespace rdmadev::nvmf
