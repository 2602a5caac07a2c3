// SPDX-License-Identifier: BSD-3-Clause
// The send queue: taking WQEs from the ring, and holding them to the format.
#include "mlx5/queues.hpp"

namespace sim::mlx5 {
namespace {

enum CompletionMode { on_any_error, on_first_error, always };

Bytes take(Bytes& rest, size_t size) {
    expect(rest.size() >= size, "ds is too small for the segments");
    const Bytes taken = rest.first(size);
    rest = rest.subspan(size);
    return taken;
}

struct Kind {
    WqeOpcode opcode;
    Operation operation;
    Extra extra;
    ibv_qp_type weakest; // RC < UC < UD
};

constexpr Kind kinds[] = {
    {WqeOpcode::write, Operation::write, Extra::none, IBV_QPT_UC},
    {WqeOpcode::send, Operation::send, Extra::none, IBV_QPT_UD},
    {WqeOpcode::read, Operation::read, Extra::none, IBV_QPT_RC},
    {WqeOpcode::write_immediate, Operation::write, Extra::immediate, IBV_QPT_UC},
    {WqeOpcode::send_immediate, Operation::send, Extra::immediate, IBV_QPT_UD},
    {WqeOpcode::send_invalidate, Operation::send, Extra::invalidate, IBV_QPT_RC},
    {WqeOpcode::compare_swap, Operation::compare_swap, Extra::none, IBV_QPT_RC},
    {WqeOpcode::fetch_add, Operation::fetch_add, Extra::none, IBV_QPT_RC},
    {WqeOpcode::nop, Operation::nop, Extra::none, IBV_QPT_UD},
    {WqeOpcode::umr, Operation::local_invalidate, Extra::none, IBV_QPT_UC},
};

void parse_control(Bytes segment, ibv_qp_type type, SendRequest& request) {
    for (const Field field : control::reserved)
        expect(get(segment, field) == 0, "a reserved bit of the control segment is set");
    const auto opcode = get<WqeOpcode>(segment, control::opcode);
    const Kind* kind =
        std::find_if(std::begin(kinds), std::end(kinds), [&](Kind each) { return each.opcode == opcode; });
    expect(kind != std::end(kinds), "the opcode is unknown");
    expect(type <= kind->weakest, "the QP's type lacks the opcode");
    expect(get(segment, control::completion_mode) <= always, "completion mode 3 is not defined");
    expect(get(segment, control::fence) <= 4, "the fence mode is not defined");
    request.operation = kind->operation;
    request.extra = kind->extra;
    request.extra_value = get(segment, control::immediate);
    request.solicited = get(segment, control::solicited) != 0;
    request.fenced = get(segment, control::fence) >= 2; // 1 orders only key updates
}

void parse_address_vector(Bytes segment, SendRequest& request) {
    const bool roce = device().link == Link::roce;
    expect(get(segment, datagram::extended) != 0, "bit 31 of the destination QP word is clear");
    request.qkey = get(segment, datagram::qkey);
    request.remote_qp = get(segment, datagram::qp);
    request.path = {.gid = load<Gid>(datagram::gid.in(segment)),
                    .mac = load<Mac>(datagram::mac.in(segment)),
                    .flow_label = get(segment, datagram::flow_label),
                    .lid = get<uint16_t>(segment, datagram::lid),
                    .source_gid_index = get<uint8_t>(segment, datagram::gid_index),
                    .hop_limit = get<uint8_t>(segment, datagram::hop_limit),
                    .traffic_class = get<uint8_t>(segment, datagram::traffic_class),
                    .service_level = static_cast<uint8_t>(get(segment, datagram::service_level) >> (roce ? 1 : 0)),
                    .global = roce || get(segment, datagram::global) != 0};
}

void parse_data(Bytes rest, SendRequest& request) {
    if (!rest.empty() && get(rest, data::is_inline) != 0) {
        const uint32_t length = get(rest, data::length);
        expect(request.operation <= Operation::write, "a READ or an atomic has inline data");
        expect(length != 0, "an inline segment is empty");
        const Bytes bytes = take(rest, round_up(4 + uint64_t{length}, segment_size)).subspan(4, length);
        request.inline_data.assign(bytes.begin(), bytes.end());
        expect(rest.empty(), "ds goes past the inline data");
    }
    while (!rest.empty()) {
        const Bytes segment = take(rest, segment_size);
        expect(get(segment, data::is_inline) == 0, "inline data follows a data segment");
        expect(get(segment, data::length) != 0, "a data segment is empty");
        request.segments.push_back(
            {get<uint64_t>(segment, data::address), get(segment, data::length), get(segment, data::key)});
    }
}

void parse(Bytes wqe, ibv_qp_type type, SendRequest& request) {
    Bytes rest = wqe.first(get(wqe, control::size) * size_t{segment_size});
    parse_control(take(rest, segment_size), type, request);
    if (request.operation == Operation::nop)
        return;
    if (request.operation == Operation::local_invalidate) {
        // Of all that UMR can do to a key, only freeing it is modelled.
        const Bytes change = take(rest, umr::size);
        if (get(change, umr::changes_free) == 0 || get(change, umr::free) == 0)
            request.fault = IBV_WC_MW_BIND_ERR;
        return;
    }
    if (type == IBV_QPT_UD)
        parse_address_vector(take(rest, datagram::size), request);
    if (request.operation != Operation::send) {
        const Bytes segment = take(rest, segment_size);
        expect(get(segment, remote::reserved) == 0, "the reserved word of the remote address segment is set");
        request.remote_address = get<uint64_t>(segment, remote::address);
        request.remote_key = get(segment, remote::key);
    }
    const bool is_atomic = request.operation == Operation::compare_swap || request.operation == Operation::fetch_add;
    if (is_atomic) {
        const Bytes segment = take(rest, segment_size);
        request.operand = get<uint64_t>(segment, atomic::operand);
        request.compare = get<uint64_t>(segment, atomic::compare);
    }
    parse_data(rest, request);
    expect(!is_atomic || (request.segments.size() == 1 && request.segments[0].length == 8),
           "an atomic needs one data segment of 8 bytes");
}

} // namespace

Qp::Qp(QpConfig initial, QpLayout initial_layout)
    : QueuePair(std::move(initial)), layout(std::move(initial_layout)), receives_(layout.receives) {
    if (config.srq)
        ++static_cast<Srq&>(*config.srq).users;
}

Qp::~Qp() {
    if (config.srq)
        --static_cast<Srq&>(*config.srq).users;
}

void Qp::accuse(const char* broken_rule, std::string_view what, Bytes descriptor) {
    if (!std::exchange(accused_, true))
        violation(broken_rule, fmt::format("QP {:#x}: {}", number, what), descriptor);
}

Buffer Qp::read_blocks(uint16_t counter, uint32_t blocks) const {
    Buffer bytes(blocks * size_t{block_size});
    for (size_t i = 0; i < blocks; ++i)
        dma::read(layout.send_ring + (counter + i) % layout.send_blocks * block_size,
                  MutableBytes(bytes).subspan(i * block_size, block_size));
    return bytes;
}

size_t Qp::announce() {
    const uint32_t word = dma::load_acquire(layout.receives.record + 4);
    const auto record = static_cast<uint16_t>(be32toh(word));
    if (record == announced_)
        return 0;
    if (static_cast<uint16_t>(record - released_) > layout.send_blocks ||
        static_cast<uint16_t>(record - announced_) > layout.send_blocks) {
        accuse(
            rule::wqe,
            fmt::format("the send record is {}, after {}, and outruns a ring of {} blocks that CQEs have freed to {}",
                        record, announced_, layout.send_blocks, released_),
            bytes_of(word));
        wqes_.push_back({std::exchange(announced_, record), Buffer(block_size), true});
        return 1;
    }
    size_t count = 0;
    for (; announced_ != record; ++count) {
        Wqe wqe{announced_, read_blocks(announced_, 1), false};
        const uint32_t size = get(wqe.bytes, control::size) * segment_size;
        const uint32_t blocks = (size + block_size - 1) / block_size;
        const char* fault = get(wqe.bytes, control::counter) != announced_ ? "its counter is not its place in the queue"
                            : get(wqe.bytes, control::qp) != number        ? "it names another QP"
                            : size == 0 || size > max_wqe_size             ? "its ds is out of range"
                            : blocks > static_cast<uint16_t>(record - announced_) ? "the record ends inside it"
                                                                                  : nullptr;
        if (fault != nullptr) {
            accuse(rule::wqe, fmt::format("WQE {}: {}", announced_, fault), wqe.bytes);
            wqe.malformed = true;
            announced_ = record;
        } else {
            if (blocks > 1)
                wqe.bytes = read_blocks(announced_, blocks);
            trace("wqe", {{"qp", number}, {"index", announced_}}, Bytes(wqe.bytes).first(size));
            announced_ = static_cast<uint16_t>(announced_ + blocks);
        }
        wqes_.push_back(std::move(wqe));
    }
    last_wqe_ = wqes_.back().bytes;
    return count;
}

size_t Qp::take_doorbell(const Uar& through, Bytes value) {
    if (&through != layout.uar.get())
        accuse(rule::doorbell, "the doorbell went to a UAR page other than the QP's", value);
    if (state() < IBV_QPS_RTS) {
        accuse(rule::doorbell, "the QP has not reached RTS", value);
        return 0;
    }
    const size_t count = announce();
    if (last_wqe_.empty() || !std::equal(value.begin(), value.end(), last_wqe_.begin()))
        accuse(rule::doorbell,
               fmt::format("the doorbell {:016x} is not the start of the last WQE that the record ({}) covers",
                           get<uint64_t>(value, {0, 64}), announced_),
               last_wqe_);
    return count;
}

bool Qp::fetch_send(SendRequest& request) {
    if (fetched_ == wqes_.size() && (run().strict || announce() == 0))
        return false;
    const Wqe& wqe = wqes_[fetched_++];
    request.cookie = get(wqe.bytes, control::opcode) << 16 | wqe.counter;
    request.signalled = get(wqe.bytes, control::completion_mode) == always;
    try {
        expect(!wqe.malformed, "");
        parse(wqe.bytes, config.type, request);
    } catch (const Malformed& malformed) {
        accuse(rule::wqe, fmt::format("WQE {}: {}", wqe.counter, malformed.what), wqe.bytes);
        request.fault = IBV_WC_LOC_QP_OP_ERR;
    }
    return true;
}

void Qp::send_finished(SendRequest& request, ibv_wc_status status) {
    const Wqe& wqe = wqes_.front();
    const auto blocks = static_cast<uint32_t>(wqe.bytes.size() / block_size);
    if (!wqe.malformed) {
        const Buffer current = read_blocks(wqe.counter, blocks);
        if (std::memcmp(current.data(), wqe.bytes.data(), get(wqe.bytes, control::size) * size_t{segment_size}) != 0)
            accuse(rule::wqe, fmt::format("WQE {} changed before it completed", wqe.counter), current);
    }
    if (status != IBV_WC_SUCCESS)
        request.silent_flush =
            std::exchange(reported_error_, true) && get(wqe.bytes, control::completion_mode) == on_first_error;
    if (request.signalled || status != IBV_WC_SUCCESS)
        released_ = static_cast<uint16_t>(wqe.counter + blocks);
    wqes_.pop_front();
    --fetched_;
}

void Qp::state_changed(ibv_qp_state previous) {
    if (state() == IBV_QPS_RESET) {
        receives_.reset();
        wqes_.clear();
        last_wqe_.clear();
        fetched_ = announced_ = released_ = 0;
        accused_ = false;
    } else if (previous == IBV_QPS_RESET) {
        if (const auto records = dma::read<uint64_t>(layout.receives.record); records != 0)
            accuse(rule::reset, "the doorbell records are not zero on leaving RESET", bytes_of(records));
    }
    if (state() <= IBV_QPS_RTS)
        reported_error_ = false;
}

bool Qp::completion_carries(bool is_receive, size_t length) const {
    return length != 0 && length <= (is_receive ? layout.responder_scatter : layout.requester_scatter);
}

void Qp::raise(ibv_event_type event) {
    is_devx ? publish(event, number) : QueuePair::raise(event);
}

} // namespace sim::mlx5
