// SPDX-License-Identifier: BSD-3-Clause
// The verbs driver has no ring. Its only counts are those in a send's `wr_id`, which a provider hands back.
#include "rig.hpp"
#include "verbs/send_queue.hpp"

namespace rdmadev::rings {
namespace {

int record_completions(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** /*refused*/) {
    for (const ibv_send_wr* work = first; work != nullptr; work = work->next) {
        if ((work->send_flags & IBV_SEND_SIGNALED) != 0) {
            static_cast<std::vector<ibv_wc>*>(qp->qp_context)
                ->push_back({.wr_id = work->wr_id,
                             .opcode = work->opcode == IBV_WR_RDMA_READ ? IBV_WC_RDMA_READ : IBV_WC_RDMA_WRITE});
        }
    }
    return 0;
}

TEST(VerbsCounts, SendsComeBackInOrderAcrossEachWrap) {
    for (const auto& [depth, on_siw] : {std::pair(100U, false), {384U, true}}) {
        std::vector<ibv_wc> finished;
        ibv_context context{};
        context.ops.post_send = record_completions;
        ibv_qp qp{.context = &context, .qp_context = &finished, .qp_type = IBV_QPT_RC};
        Host host;
        const driver::RequestRules rules({.max_read_scatter = 1, .max_message = 1}, Transport::rc, 1, 0, 0);
        verbs::SendQueue queue({host, depth, 1, 0, rules, -1}, &qp, on_siw);
        driver::Ledger& ledger = queue.ledger();
        std::vector<Completion> completions(depth + 1);

        for (const unsigned bits : {17, 24, 31, 32}) { // the first the whole way, past 16 bits of READs
            const std::uint64_t wrap = std::uint64_t{1} << bits;
            const auto skipped = static_cast<std::uint32_t>(bits == 17 ? 0 : wrap - 1000 - ledger.head());
            ledger.advance(skipped);
            ledger.retire(skipped);
            for (std::uint64_t next = ledger.head(); next < wrap + 1000;) {
                std::vector<Read> reads(depth - 1);
                std::ranges::generate(reads, [context = next]() mutable { return Read{.context = context++}; });
                ASSERT_EQ(queue.enqueue(std::span<const Read>(reads), Submit::now).taken, depth - 1);
                const std::array<Write, 2> writes{{{.context = next + depth - 1}}};
                ASSERT_EQ(queue.enqueue(std::span<const Write>(writes), Submit::now).taken, 1U);
                if (on_siw) { // where the WRITE may overtake them all
                    std::rotate(finished.begin(), finished.end() - 1, finished.end());
                }
                driver::Sink sink{completions.data()};
                for (const ibv_wc& completion : std::exchange(finished, {})) {
                    require(ledger.outstanding() != 0, "a READ came back before it had finished");
                    queue.complete_request(sink, completion);
                }
                for (const Completion& done : std::span(completions.data(), sink.next)) {
                    for (const std::uint64_t returned : done.contexts()) {
                        require(done.ok() && returned == next++, "a request came back out of order");
                    }
                }
                ASSERT_EQ(next, ledger.head()) << "near 2^" << bits;
            }
        }
    }
}

} // namespace
} // namespace rdmadev::rings
