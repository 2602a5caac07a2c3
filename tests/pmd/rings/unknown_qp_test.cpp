// SPDX-License-Identifier: BSD-3-Clause
// A CQE that names no QP must not stay at the head of a CQ that others share.
#include "rig.hpp"

namespace rdmadev::rings {
namespace {

TEST_P(Rings, ACqeOfAnUnknownQpIsConsumed) {
    const std::unique_ptr<Rig> rig = GetParam().make({});
    const auto send_and_complete = [&] {
        ASSERT_EQ(rig->offer(std::vector{Send{{rig.get(), 8, 1}}}).taken, 1U);
        rig->complete_send(rig->next_send().value());
    };
    send_and_complete();
    rig->cq->queue_pairs().erase(rig->qp->id());
    EXPECT_TRUE(rig->poll().empty());
    rig->cq->queue_pairs().insert(rig->qp->id(), *rig->qp);
    EXPECT_TRUE(rig->poll().empty()) << "it was left in the ring";
    send_and_complete();
    EXPECT_EQ(rig->poll().size(), 1U);
    EXPECT_EQ(rig->host.failure, Status::success);
}

} // namespace
} // namespace rdmadev::rings
