// SPDX-License-Identifier: BSD-3-Clause
// The parts of drivers/common that need no kernel.

#include "common/cm/address.hpp"
#include "common/cm/connection.hpp"
#include "common/codes.hpp"
#include "common/errors.hpp"
#include "common/events.hpp"
#include "common/gids.hpp"
#include "common/queue_pair.hpp"
#include "common/quirks.hpp"

#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

namespace rdmadev::common {
namespace {

using namespace std::chrono_literals;

Gid gid(const char* text) {
    Gid parsed{};
    EXPECT_EQ(inet_pton(AF_INET6, text, parsed.data()), 1) << text;
    return parsed;
}

TEST(ChoosingAGid, GoesByAddressWhateverTheOrderOfTheTable) {
    std::vector<GidEntry> table;
    for (const char* address : {"fe80::1", "2001:db8::1", "::ffff:192.0.2.1"}) {
        for (const bool routable : {false, true}) {
            table.push_back({static_cast<std::uint8_t>(table.size()), gid(address), routable});
        }
    }
    const auto by_index = [](const GidEntry& left, const GidEntry& right) { return left.index < right.index; };
    do {
        ASSERT_EQ(choose_gid(table, {})->index, 5);
        ASSERT_EQ(choose_gid(table, gid("::ffff:192.0.2.9"))->index, 5);
        ASSERT_EQ(choose_gid(table, gid("ff0e::ffff:239.0.0.1"))->index, 5);
        ASSERT_EQ(choose_gid(table, gid("2001:db8::9"))->index, 3);
        ASSERT_EQ(choose_gid(table, gid("fe80::9"))->index, 1);
    } while (std::next_permutation(table.begin(), table.end(), by_index));
}

TEST(ChoosingAGid, KeepsTheOneThatWasAdvertisedAndNeverMixesIpVersions) {
    const std::vector<GidEntry> table{{0, gid("::ffff:192.0.2.1"), true}, {1, gid("::ffff:198.51.100.1"), true}};
    EXPECT_EQ(choose_gid(table, gid("::ffff:198.51.100.1"))->index, 1);
    EXPECT_FALSE(choose_gid(table, gid("2001:db8::9")));
    EXPECT_FALSE(choose_gid({}, {}));
}

TEST(WireCodes, RoundAnRnrDelayUpAndKeepZeroForTheLongest) {
    for (const auto& [code, delay] :
         {std::pair{1, 10us}, {2, 20us}, {3, 30us}, {12, 640us}, {31, 491'520us}, {0, 655'360us}}) {
        EXPECT_EQ(rnr_delay_of(static_cast<std::uint8_t>(code)), delay);
        EXPECT_EQ(rnr_code_of(delay), code);
    }
    EXPECT_EQ(rnr_code_of(0us), 1);
    EXPECT_EQ(rnr_code_of(641us), 13);
    EXPECT_EQ(rnr_code_of(1h), 0);
}

TEST(Quirks, QedrHasSrqsOnlyWithSmallPagesAndKeepsAnEntryForTheLimit) {
    Capabilities can{.srq_limit = true, .max_srq_depth = 32'767};
    correct_limits(can, RDMA_DRIVER_QEDR, 4096);
    EXPECT_EQ(srq_size_for(can.max_srq_depth, RDMA_DRIVER_QEDR), 32'767U);
    EXPECT_EQ(can.max_srq_depth, 32'766U);
    correct_limits(can, RDMA_DRIVER_QEDR, 65'536);
    EXPECT_EQ(can.max_srq_depth, 0U);
    EXPECT_FALSE(can.srq_limit);
}

TEST(Quirks, APvrdmaRegionFitsItsPageDirectoryFromAnyAddress) {
    Capabilities can{.max_region_size = UINT64_MAX};
    correct_limits(can, RDMA_DRIVER_VMW_PVRDMA, 4096);
    EXPECT_EQ(can.max_region_size, (1U << 30) - 4096);
}

TEST(Quirks, AnSiwMessageFitsAnInt) {
    Capabilities can{.max_message = 1U << 31};
    correct_limits(can, RDMA_DRIVER_SIW, 4096);
    EXPECT_EQ(can.max_message, 0x7fff'ffffU);
}

TEST(Quirks, AFailedReceiveIsPutDownToItsLikelyCauseOnlyWhereTheKernelHidesIt) {
    EXPECT_EQ(receive_failure(IBV_WC_GENERAL_ERR, RDMA_DRIVER_SIW).status, Status::local_protection);
    EXPECT_EQ(receive_failure(IBV_WC_GENERAL_ERR, RDMA_DRIVER_HFI1).status, Status::device_fault);
    EXPECT_EQ(receive_failure(IBV_WC_LOC_QP_OP_ERR, RDMA_DRIVER_HFI1).status, Status::local_length);
    EXPECT_EQ(receive_failure(IBV_WC_LOC_QP_OP_ERR, RDMA_DRIVER_SIW).status, Status::local_operation);
}

TEST(Quirks, AnIwarpConnectorMayReadAsMuchAsItsPeerServes) {
    // The peer serves 8 READs and makes none. This is what each driver reports then.
    for (const rdma_driver_id driver : {RDMA_DRIVER_SIW, RDMA_DRIVER_QEDR, RDMA_DRIVER_IRDMA}) {
        EXPECT_EQ(granted_reads(16, {.initiator_depth = 0, .responder_resources = 8}, driver), 8);
        EXPECT_EQ(granted_reads(4, {.initiator_depth = 0, .responder_resources = 8}, driver), 4);
    }
    EXPECT_EQ(granted_reads(16, {.initiator_depth = 8, .responder_resources = 0}, RDMA_DRIVER_CXGB4), 8);
    EXPECT_EQ(granted_reads(8, {}, RDMA_DRIVER_ERDMA), 8);
}

TEST(Quirks, AnIwarpAccepterServesWhatItIsAskedToOrOnIrdmaAllThatItCan) {
    EXPECT_EQ(served_reads(16, {.initiator_depth = 2, .responder_resources = 8}, RDMA_DRIVER_QEDR), 8);
    EXPECT_EQ(served_reads(4, {.initiator_depth = 2, .responder_resources = 8}, RDMA_DRIVER_QEDR), 4);
    EXPECT_EQ(served_reads(16, {.initiator_depth = 2, .responder_resources = 0}, RDMA_DRIVER_IRDMA), 16);
}

TEST(Quirks, TheMemlockLimitIsNamedWhateverErrnoHidesIt) {
    rlimit before{};
    ASSERT_EQ(getrlimit(RLIMIT_MEMLOCK, &before), 0);
    const rlimit low{std::min<rlim_t>(before.rlim_cur, 1 << 20), before.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &low), 0);
    std::thread([] { // which has capabilities of its own to give up
        __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
        const std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
        ASSERT_EQ(syscall(SYS_capset, &header, none.data()), 0);
        for (const int number : {ENOMEM, EFAULT, EINVAL}) {
            EXPECT_EQ(explain_command("cannot pin", number, 2 << 20).code(), ErrorCode::limit_exceeded) << number;
            EXPECT_NE(explain_command("cannot pin", number, 0).code(), ErrorCode::limit_exceeded) << number;
        }
    })
        .join();
    EXPECT_EQ(setrlimit(RLIMIT_MEMLOCK, &before), 0);
}

TEST(WireCodes, NeverMakeAnAckTimeoutInfinite) {
    EXPECT_EQ(ack_timeout_code_of(0us), 1);
    EXPECT_EQ(ack_timeout_code_of(67'108us), 14);
    EXPECT_EQ(ack_timeout_code_of(67'109us), 15);
    EXPECT_EQ(ack_timeout_code_of(24h), 31);
}

TEST(WorkCompletions, SucceedOnlyWithZeroAndBearAnyNumber) {
    EXPECT_EQ(from_wc_status(IBV_WC_SUCCESS), Status::success);
    EXPECT_EQ(from_wc_status(IBV_WC_RNR_RETRY_EXC_ERR), Status::receiver_not_ready);
    EXPECT_EQ(from_wc_status(UINT32_MAX), Status::device_fault);
    for (std::uint32_t status = 1; status < 300; ++status) {
        EXPECT_NE(from_wc_status(status), Status::success);
        EXPECT_EQ(from_wc_status(status) == Status::flushed, status == IBV_WC_WR_FLUSH_ERR);
    }
}

/// Keeps what a driver reports of a queue or a CQ.
struct Reports final : driver::QueueHost, driver::CompletionQueueHost {
    Reports() : QueueHost(0) {}

    void report_failure(Status why, Error error, std::vector<std::byte> /*private_data*/) override {
        fail_all(why, error.what());
    }
    void fail_all(Status why, const char* detail) noexcept override {
        status = why;
        words = detail;
    }
    base::Mailbox& owner() noexcept override { return mailbox; }
    void fail(Status /*status*/, const char* /*detail*/, std::uint32_t /*code*/) noexcept override {}
    void announce(driver::Sink& /*sink*/) noexcept override {}
    void owe_doorbell() noexcept override {}
    void stay_awake() noexcept override {}

    Status status = Status::success;
    std::string words;
    base::Mailbox mailbox;
};

TEST(AsynchronousEvents, ThatAreErrorsFailTheirQueueInWords) {
    for (const auto& [event, status, words] : {std::tuple{IBV_EVENT_QP_FATAL, Status::device_fault, "fatal event"},
                                               {IBV_EVENT_QP_REQ_ERR, Status::remote_invalid_request, "not serve"},
                                               {IBV_EVENT_QP_ACCESS_ERR, Status::remote_access, "a key, a range"},
                                               {IBV_EVENT_SRQ_ERR, Status::device_fault, "for the SRQ"},
                                               {IBV_EVENT_CQ_ERR, Status::device_fault, "overran the CQ"},
                                               {IBV_EVENT_SQ_DRAINED, Status::success, ""}}) {
        Reports reports;
        report_qp_event(reports, event);
        report_srq_event(reports, event);
        report_cq_event(reports, event);
        reports.mailbox.run_all();
        EXPECT_EQ(reports.status, status) << event;
        EXPECT_NE(reports.words.find(words), std::string::npos) << reports.words;
    }
}

TEST(Rejections, AreDecodedOrElseGiveTheirNumber) {
    const Error stale = explain_rejection("192.0.2.1:7471", 10);
    EXPECT_EQ(stale.cause(),
              "192.0.2.1:7471 rejected the connection: it still holds an old connection to our QP's number");
    EXPECT_TRUE(stale.remedy().starts_with("Connect again"));
    EXPECT_TRUE(explain_rejection("peer", 26).cause().ends_with("MTU"));
    EXPECT_TRUE(explain_rejection("peer", 99).cause().ends_with("reason 99"));
}

TEST(Addresses, OfBothFamiliesReadBackAsWritten) {
    for (const char* text : {"192.0.2.1:7471", "0.0.0.0:0", "[2001:db8::1]:65535", "[::]:1"}) {
        EXPECT_TRUE(HostAndPort(text).numeric());
        EXPECT_EQ(to_string(HostAndPort(text).look_up()), text);
    }
    EXPECT_FALSE(HostAndPort("storage.example:4420").numeric());
}

TEST(Addresses, ThatAreMalformedAreRefusedWithTheReason) {
    using namespace std::string_literals;
    for (const auto& [text, reason] : {std::pair{""s, "no port"},
                                       {"192.0.2.1", "no port"},
                                       {"[::1]", "no port"},
                                       {"192.0.2.1:", "0 to 65535"},
                                       {"192.0.2.1:65536", "0 to 65535"},
                                       {"192.0.2.1:-1", "0 to 65535"},
                                       {"192.0.2.1:http", "0 to 65535"},
                                       {"2001:db8::1:7471", "brackets"},
                                       {":7471", "no host"},
                                       {"[]:7471", "no host"},
                                       {"a b:7471", "no host"},
                                       {"192.0.2.1\0x:7471"s, "no host"}}) {
        try {
            static_cast<void>(HostAndPort(text));
            ADD_FAILURE() << text << " was taken";
        } catch (const Error& error) {
            EXPECT_NE(error.cause().find(reason), std::string::npos) << error.what();
        }
    }
}

} // namespace
} // namespace rdmadev::common
