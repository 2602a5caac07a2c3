// SPDX-License-Identifier: BSD-3-Clause
#include "rig.hpp"

#include <fmt/ranges.h>

namespace rdmadev::rings {
namespace {

/// With a node, the library maps whole pages for any record that fills one, and so those get guards too.
constexpr int numa_node = 0;

std::string without_spaces(std::string_view text) {
    std::string digits(text);
    std::erase(digits, ' ');
    return digits;
}

} // namespace

void require(bool holds, const char* complaint) {
    if (!holds) {
        ADD_FAILURE() << complaint; // while the traces are still in scope
        throw std::runtime_error(complaint);
    }
}

std::string unwrap(std::span<const std::byte> ring, std::size_t offset, std::size_t length) {
    const auto* const first = reinterpret_cast<const char*>(ring.data());
    offset %= ring.size();
    const std::size_t before_end = std::min(length, ring.size() - offset);
    return std::string(first + offset, before_end).append(first, length - before_end);
}

testing::AssertionResult has_bytes(const void* place, std::string_view hex) {
    const std::string expected = without_spaces(hex);
    std::string found;
    for (std::size_t digit = 0; digit < expected.size(); digit += 2) {
        found +=
            expected[digit] == '.' ? ".." : fmt::format("{:02x}", static_cast<const std::uint8_t*>(place)[digit / 2]);
    }
    return testing::AssertionResult(found == expected) << "\nexpected " << expected << "\nfound    " << found;
}

void put_bytes(void* place, std::string_view hex) {
    const std::string digits = without_spaces(hex);
    for (std::size_t digit = 0; digit < digits.size(); digit += 2) {
        static_cast<std::byte*>(place)[digit / 2] = std::byte(std::stoi(digits.substr(digit, 2), nullptr, 16));
    }
}

std::uint64_t many_cqes() {
    const char* const bits = std::getenv("RDMADEV_TEST_CQ_BITS");
    return std::uint64_t{1} << (bits != nullptr ? std::stoi(bits) : 24);
}

void Work::add_buffer(std::uint64_t address, std::uint32_t length, std::uint32_t key) {
    if (length != 0) {
        buffers.push_back({reinterpret_cast<void*>(address), length, key});
    }
}

Rig::Rig(const Shape& wanted) : shape(wanted), completions_(2 * shape.depth + 4), shared_contexts_(shape.depth) {}

driver::CompletionQueueSetup Rig::cq_setup() {
    return {host, 2 * shape.depth, 0, numa_node};
}

driver::SharedReceiveQueueSetup Rig::srq_setup(driver::Domain& domain) {
    return {domain, *cq, {host, shape.depth, shape.max_buffers, false, numa_node}};
}

driver::QueuePairSetup Rig::qp_setup(driver::Domain& domain) {
    const driver::RequestRules rules({.max_read_scatter = 1, .max_message = longest_message}, Transport::rc,
                                     shape.max_buffers, shape.max_inline, 0);
    return {host,
            domain,
            *cq,
            srq.get(),
            Transport::rc,
            0,
            {host, shape.depth, shape.max_buffers, shape.max_inline, rules, numa_node},
            {host, srq ? 0 : shape.depth, shape.max_buffers, false, numa_node}};
}

void Rig::adopt(std::unique_ptr<driver::QueuePair> created) {
    qp = std::move(created);
    cq->queue_pairs().insert(qp->id(), *qp);
    qp->start();
}

driver::ReceivePath& Rig::receive_path() const {
    return srq ? static_cast<driver::ReceivePath&>(*srq) : *qp->receive_queue();
}

std::span<const Completion> Rig::poll() {
    driver::Sink sink{completions_.data(), shared_contexts_.data()};
    cq->poll(sink, 2 * shape.depth);
    return {completions_.data(), sink.next};
}

void Rig::post_samples() {
    const Buffer local{reinterpret_cast<void*>(0x1112131415161718), 0x212223, 0x01323334};
    const Remote remote{0x4142434445464748, 0x51525354};
    require(offer<Send>({{local, 1}}).taken == 1 && offer<Write>({{local, remote, 2}}).taken == 1 &&
                offer<Read>({{local, remote, 3}}).taken == 1 && offer<Receive>({{local, 4}}).taken == 1,
            "a sample was refused");
}

void expect_sample_completions(Rig& rig, std::uint32_t immediate) {
    std::string found;
    for (const Completion& done : rig.poll()) {
        found += fmt::format("{}: {}, {:#x} bytes, {} {:#x}\n", fmt::join(done.contexts(), " "), to_string(done.status),
                             done.length, to_string(done.opcode), done.immediate);
    }
    const char* const plain = to_string(Opcode::send);
    EXPECT_EQ(found, fmt::format("4: {0}, 0x10203 bytes, {1} {2:#x}\n1: {0}, 0x0 bytes, {3} 0x0\n"
                                 "2: {4}, 0x0 bytes, {3} 0x0\n",
                                 to_string(Status::success), immediate != 0 ? to_string(Opcode::send_immediate) : plain,
                                 immediate, plain, to_string(Status::remote_access)));
}

void Rig::skip(std::uint32_t count) {
    const auto pass = [count](auto& queue) {
        require(queue.ledger().outstanding() == 0, "only an idle queue can skip");
        queue.ledger().advance(count);
        queue.submit();
        queue.ledger().retire(count);
    };
    pass(qp->send_queue());
    pass(*qp->receive_queue());
    skip_on_device(count);
}

} // namespace rdmadev::rings
