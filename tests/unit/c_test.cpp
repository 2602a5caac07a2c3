// SPDX-License-Identifier: BSD-3-Clause
// The C interface, on shm.
#include <rdmadev/rdmadev.h>
#include <rdmadev/runtime.hpp>

#include <gmock/gmock.h>
#include <poll.h>
#include <rte_mbuf.h>
#include <unistd.h>

#include <cstring>
#include <functional>
#include <thread>

namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::uint64_t near_context = 1;
constexpr std::uint64_t far_context = 2;
constexpr std::uint32_t patience_ms = 20'000;

#define MUST(call) ASSERT_GE(call, 0) << rdmadev_last_error()
#define REFUSED(call, number, words)                                                                                   \
    EXPECT_EQ(call, -(number));                                                                                        \
    EXPECT_THAT(rdmadev_last_error(), HasSubstr(words))

/// A completion with one context or none, and kept past the next poll.
struct Seen : rdmadev_completion {
    std::uint64_t context = 0;
};

void until(const std::function<bool()>& done) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(patience_ms);
    while (!done()) {
        if (std::chrono::steady_clock::now() > deadline) {
            throw std::runtime_error("it never happened");
        }
        std::this_thread::yield();
    }
}

class InC : public testing::Test {
protected:
    static void SetUpTestSuite() { static const rdmadev::Runtime runtime; }

    void SetUp() override {
        MUST(rdmadev_device_open("shm0", &device));
        MUST(rdmadev_register_memory(
            device, memory.data(), sizeof memory,
            RDMADEV_ACCESS_REMOTE_READ | RDMADEV_ACCESS_REMOTE_WRITE | RDMADEV_ACCESS_REMOTE_ATOMIC, &keys));
        const rdmadev_cq_config config = rdmadev_cq_defaults();
        MUST(rdmadev_cq_create(device, &config, &cq));
        MUST(rdmadev_listener_create(device, ("c-test-" + std::to_string(getpid())).c_str(), nullptr, &listener));
        rdmadev_pool_config small = rdmadev_pool_defaults();
        small.count = 255;
        small.cache = 0;
        MUST(rdmadev_pool_create(device, &small, &pool));
    }

    // The device first, to show that the order is free.
    void TearDown() override {
        rdmadev_device_close(device);
        rdmadev_listener_destroy(listener);
        rdmadev_cq_destroy(cq);
        rdmadev_srq_destroy(srq);
        rdmadev_qp_destroy(near);
        rdmadev_qp_destroy(far);
        EXPECT_EQ(rdmadev_keys_destroy(keys), 0);
        EXPECT_EQ(rte_mempool_in_use_count(rdmadev_pool_mempool(pool)), 0U);
        rdmadev_pool_destroy(pool);
    }

    void create_both() {
        rdmadev_qp_config config = rdmadev_qp_defaults();
        config.send_depth = config.receive_depth = 4;
        config.max_gather = config.max_scatter = 2;
        config.max_inline = 16;
        config.context = near_context;
        MUST(rdmadev_qp_create(device, cq, &config, &near));
        config.context = far_context;
        config.srq = srq;
        MUST(rdmadev_qp_create(device, cq, &config, &far));
    }

    rdmadev_connect_request* knock(const rdmadev_connect_options* options = nullptr) {
        rdmadev_connect_request* request = nullptr;
        EXPECT_EQ(rdmadev_connect(near, rdmadev_listener_address(listener), options), 0);
        EXPECT_EQ(rdmadev_listener_next(listener, patience_ms, &request), 1);
        return request;
    }

    void pair() {
        create_both();
        MUST(rdmadev_accept(far, knock(), nullptr));
        MUST(rdmadev_qp_wait(near));
        MUST(rdmadev_qp_wait(far));
    }

    rdmadev_buffer buffer(std::size_t word, std::uint32_t length = 8) {
        rdmadev_buffer found{};
        EXPECT_EQ(rdmadev_keys_buffer(keys, &memory.at(word), length, &found), 0);
        return found;
    }

    rdmadev_remote remote(std::size_t word) {
        rdmadev_remote found{};
        EXPECT_EQ(rdmadev_keys_remote(keys, &memory.at(word), 8, &found), 0);
        return found;
    }

    /// The oldest completion of this kind that has not been asked for yet.
    Seen next(rdmadev_kind kind) {
        auto found = seen.end();
        until([&] {
            const rdmadev_completion* done = nullptr;
            for (std::uint32_t left = rdmadev_cq_poll(cq, &done, 8); left != 0; --left, ++done) {
                for (int index = 0; index < std::max<int>(done->count, 1); ++index) {
                    seen.push_back({*done, done->count == 0 ? 0 : done->contexts[index]});
                }
            }
            found = std::find_if(seen.begin(), seen.end(), [&](const Seen& each) { return each.kind == kind; });
            return found != seen.end();
        });
        const Seen oldest = *found;
        seen.erase(found);
        return oldest;
    }

    rte_mbuf* packet(const std::string& text) {
        rte_mbuf* mbuf = rte_pktmbuf_alloc(rdmadev_pool_mempool(pool));
        text.copy(rte_pktmbuf_append(mbuf, static_cast<std::uint16_t>(text.size())), text.size());
        return mbuf;
    }

    static std::string consume(rte_mbuf* mbuf) {
        std::string text(rte_pktmbuf_mtod(mbuf, const char*), mbuf->data_len);
        rte_pktmbuf_free(mbuf);
        return text;
    }

    std::array<std::uint64_t, 16> memory{};
    std::vector<Seen> seen;
    rdmadev_device* device = nullptr;
    rdmadev_keys* keys = nullptr;
    rdmadev_pool* pool = nullptr;
    rdmadev_cq* cq = nullptr;
    rdmadev_srq* srq = nullptr;
    rdmadev_listener* listener = nullptr;
    rdmadev_qp* near = nullptr;
    rdmadev_qp* far = nullptr;
};

TEST_F(InC, DevicesAndLcoresAreDescribed) {
    std::vector<rdmadev_device_id> all(rdmadev_device_list(nullptr, 0));
    ASSERT_EQ(rdmadev_device_list(all.data(), static_cast<unsigned>(all.size())), std::ssize(all));
    EXPECT_THAT(all, testing::Contains(testing::Field(&rdmadev_device_id::name, testing::StrEq("shm0"))));

    rdmadev_device_info info;
    MUST(rdmadev_device_query(device, &info));
    EXPECT_STREQ(info.id.driver, "shm");
    EXPECT_TRUE(info.port_up && info.atomics && info.progress_needs_poll && info.srq_limit);
    EXPECT_EQ(info.max_inline, rdmadev::Device::open("shm0").capabilities().max_inline);
    EXPECT_STREQ(rdmadev_version(), RDMADEV_VERSION);

    std::array<unsigned, 2> lcores{RTE_MAX_LCORE, RTE_MAX_LCORE};
    EXPECT_EQ(rdmadev_lcores_near(device, lcores.data(), 1), static_cast<int>(rte_lcore_count()));
    EXPECT_TRUE(rte_lcore_is_enabled(lcores[0]));
    EXPECT_EQ(lcores[1], unsigned{RTE_MAX_LCORE});
}

TEST_F(InC, AFailureIsAnErrnoWithItsCauseOnThatThread) {
    rdmadev_device* other = device;
    REFUSED(rdmadev_device_open("shm1", &other), ENODEV, "shm0");
    EXPECT_EQ(other, nullptr);
    REFUSED(rdmadev_device_open(nullptr, &other), EINVAL, "'name' is NULL");
    std::thread([] { EXPECT_STREQ(rdmadev_last_error(), ""); }).join();

    rdmadev_listener_options crowd = rdmadev_listener_defaults();
    crowd.backlog *= 1000;
    rdmadev_listener* refused = nullptr;
    REFUSED(rdmadev_listener_create(device, "crowd", &crowd, &refused), ERANGE, "backlog");

    rdmadev_qp_config config = rdmadev_qp_defaults();
    REFUSED(rdmadev_qp_create(device, nullptr, &config, &near), EINVAL, "'cq' is NULL");
    config.max_inline = 1 << 30;
    REFUSED(rdmadev_qp_create(device, cq, &config, &near), ERANGE, "max_inline");

    rdmadev_keys* more = nullptr;
    REFUSED(rdmadev_register_memory(device, &config, sizeof config, 256, &more), EINVAL, "unknown bits");
    rdmadev_buffer outside;
    REFUSED(rdmadev_keys_buffer(keys, &memory.back(), 9, &outside), ENOENT, "no registered region");
    REFUSED(rdmadev_keys_buffer(nullptr, memory.data(), 8, &outside), EINVAL, "NULL");
    REFUSED(rdmadev_keys_remote(keys, memory.data(), 8, nullptr), EINVAL, "NULL");
    REFUSED(rdmadev_register_pool(device, nullptr, 0, &more), EINVAL, "pool");
    MUST(rdmadev_keys_add(keys, keys));
}

TEST_F(InC, ConstantsHaveTheirNames) {
    const auto names = [](const char* (*name)(unsigned), std::initializer_list<unsigned> values) {
        std::string all;
        for (const unsigned value : values) {
            all += std::string(name(value)) + " ";
        }
        return all;
    };
    EXPECT_EQ(
        names(rdmadev_stop_name, {RDMADEV_STOP_NONE, RDMADEV_STOP_FULL, RDMADEV_STOP_BAD_REQUEST,
                                  RDMADEV_STOP_NOT_CONNECTED, RDMADEV_STOP_FAILED, RDMADEV_STOP_WRONG_LCORE, 256}),
        "none full bad_request not_connected failed wrong_lcore unknown ");
    EXPECT_EQ(
        names(rdmadev_kind_name, {RDMADEV_KIND_SEND, RDMADEV_KIND_RECEIVE, RDMADEV_KIND_CREATED, RDMADEV_KIND_CONNECTED,
                                  RDMADEV_KIND_FAILED, RDMADEV_KIND_CLOSED, RDMADEV_KIND_SRQ_LOW, RDMADEV_KIND_PORT_UP,
                                  RDMADEV_KIND_PORT_DOWN, RDMADEV_KIND_DEVICE_REMOVED}),
        "send receive created connected failed closed srq_low port_up port_down device_removed ");
    EXPECT_EQ(names(rdmadev_status_name,
                    {RDMADEV_STATUS_SUCCESS, RDMADEV_STATUS_FLUSHED, RDMADEV_STATUS_LOCAL_LENGTH,
                     RDMADEV_STATUS_LOCAL_PROTECTION, RDMADEV_STATUS_LOCAL_OPERATION,
                     RDMADEV_STATUS_REMOTE_INVALID_REQUEST, RDMADEV_STATUS_REMOTE_ACCESS,
                     RDMADEV_STATUS_REMOTE_OPERATION, RDMADEV_STATUS_BAD_RESPONSE, RDMADEV_STATUS_RETRY_EXCEEDED,
                     RDMADEV_STATUS_RECEIVER_NOT_READY, RDMADEV_STATUS_DEVICE_FAULT, RDMADEV_STATUS_DISCONNECTED,
                     RDMADEV_STATUS_REJECTED, RDMADEV_STATUS_UNREACHABLE, RDMADEV_STATUS_TIMED_OUT,
                     RDMADEV_STATUS_SETUP_FAILED, RDMADEV_STATUS_FORCED, RDMADEV_STATUS_DEVICE_REMOVED}),
              "success flushed local_length local_protection local_operation remote_invalid_request remote_access "
              "remote_operation bad_response retry_exceeded receiver_not_ready device_fault disconnected rejected "
              "unreachable timed_out setup_failed forced device_removed ");
}

TEST_F(InC, TypedBurstsMoveData) {
    pair();
    memory[0] = 11;
    const rdmadev_message receive{buffer(1), 100}, send{buffer(0), 101};
    const rdmadev_transfer write{buffer(0), remote(2), 102}, read{buffer(3), remote(0), 103};
    EXPECT_EQ(rdmadev_qp_receive(far, &receive, 1, true).taken, 1U);
    EXPECT_EQ(rdmadev_qp_receive_room(far), 3U);
    EXPECT_EQ(rdmadev_qp_send(near, &send, 1, false).taken, 1U);
    EXPECT_EQ(rdmadev_qp_write(near, &write, 1, false).taken, 1U);
    EXPECT_EQ(rdmadev_qp_read(near, &read, 1, false).taken, 1U);
    EXPECT_EQ(rdmadev_qp_send_room(near), 1U);
    rdmadev_qp_submit(near);

    for (const std::uint64_t context : {101, 102, 103}) {
        const Seen done = next(RDMADEV_KIND_SEND);
        EXPECT_EQ(std::tuple(done.context, done.queue, done.status),
                  std::tuple(context, near_context, RDMADEV_STATUS_SUCCESS));
    }
    const Seen arrived = next(RDMADEV_KIND_RECEIVE);
    EXPECT_EQ(std::tuple(arrived.context, arrived.queue, arrived.length), std::tuple(100U, far_context, 8U));
    EXPECT_THAT(std::vector(memory.begin(), memory.begin() + 5), ElementsAre(11, 11, 11, 11, 0));
}

TEST_F(InC, GeneralRequestsCarryEveryField) {
    pair();
    memory[0] = 5;
    std::uint64_t unregistered = 77;
    const rdmadev_buffer old = buffer(1), added = buffer(2), loose{&unregistered, 8, 0};
    const std::array halves{buffer(3, 4), buffer(4, 4)};
    const rdmadev_scatter_receive receive{halves.data(), halves.size(), 0};
    const std::array<rdmadev_request, 3> requests{{
        {.opcode = RDMADEV_OPCODE_COMPARE_SWAP,
         .buffers = &old,
         .buffer_count = 1,
         .remote = remote(0),
         .operand = 9,
         .compare = 5},
        {.opcode = RDMADEV_OPCODE_FETCH_ADD,
         .flags = RDMADEV_FLAG_FENCE,
         .buffers = &added,
         .buffer_count = 1,
         .remote = remote(0),
         .operand = 1},
        {.opcode = RDMADEV_OPCODE_SEND_IMMEDIATE,
         .flags = RDMADEV_FLAG_INLINE_DATA,
         .immediate = 42,
         .buffers = &loose,
         .buffer_count = 1},
    }};
    EXPECT_EQ(rdmadev_qp_scatter_receive(far, &receive, 1, true).taken, 1U);
    EXPECT_EQ(rdmadev_qp_request(near, requests.data(), 3, true).taken, 3U);

    const Seen arrived = next(RDMADEV_KIND_RECEIVE);
    EXPECT_EQ(std::tuple(arrived.opcode, arrived.immediate), std::tuple(RDMADEV_OPCODE_SEND_IMMEDIATE, 42U));
    for (std::size_t left = requests.size(); left != 0; --left) {
        EXPECT_EQ(next(RDMADEV_KIND_SEND).status, RDMADEV_STATUS_SUCCESS);
    }
    EXPECT_THAT(std::vector(memory.begin(), memory.begin() + 4), ElementsAre(10, 5, 9, 77));
}

TEST_F(InC, ABurstSaysWhyItStoppedAndACloseGivesAllBack) {
    create_both();
    const std::vector<rdmadev_message> five(5, {buffer(0), 7});
    EXPECT_EQ(rdmadev_qp_state(near), RDMADEV_STATE_IDLE);
    EXPECT_EQ(rdmadev_qp_send(near, five.data(), 1, true).why, RDMADEV_STOP_NOT_CONNECTED);
    const std::vector<rdmadev_buffer> three(3, buffer(0));
    const rdmadev_scatter_receive too_wide{three.data(), three.size(), 0};
    EXPECT_EQ(rdmadev_qp_scatter_receive(near, &too_wide, 1, true).why, RDMADEV_STOP_BAD_REQUEST);
    EXPECT_THAT(rdmadev_qp_refusal(near), HasSubstr("max_scatter"));
    const rdmadev_burst burst = rdmadev_qp_receive(near, five.data(), 5, true);
    EXPECT_EQ(std::tuple(burst.taken, burst.why), std::tuple(4U, RDMADEV_STOP_FULL));
    ASSERT_EQ(rdmadev_keys_destroy(keys), -EBUSY);

    rdmadev_qp_close(near);
    EXPECT_EQ(next(RDMADEV_KIND_CLOSED).queue, near_context);
    EXPECT_EQ(
        std::count_if(seen.begin(), seen.end(), [](const Seen& each) { return each.status == RDMADEV_STATUS_FLUSHED; }),
        4);
    EXPECT_EQ(rdmadev_qp_error(near), 0);
    MUST(rdmadev_qp_reset(near));
    EXPECT_EQ(next(RDMADEV_KIND_CREATED).queue, near_context);
}

TEST_F(InC, PrivateDataGoesBothWaysAndARejectIsAnError) {
    create_both();
    rdmadev_connect_request* request = nullptr;
    EXPECT_EQ(rdmadev_listener_next(listener, 0, &request), 0);
    rdmadev_connect_options options = rdmadev_connect_defaults();
    options.private_data = "hello";
    options.private_data_size = 6;
    request = knock(&options);

    const void* data = nullptr;
    ASSERT_EQ(rdmadev_connect_request_private_data(request, &data), 6U);
    EXPECT_STREQ(static_cast<const char*>(data), "hello");
    EXPECT_THAT(rdmadev_connect_request_peer(request), HasSubstr(std::to_string(getpid())));
    MUST(rdmadev_reject(request, "busy", 5));
    REFUSED(rdmadev_qp_wait(near), ECONNABORTED, "rejected");
    EXPECT_EQ(next(RDMADEV_KIND_FAILED).status, RDMADEV_STATUS_REJECTED);
    REFUSED(rdmadev_qp_error(near), ECONNABORTED, "rejected");
    ASSERT_EQ(rdmadev_qp_private_data(near, &data), 5U);
    EXPECT_STREQ(static_cast<const char*>(data), "busy");
}

TEST_F(InC, TellsTheAgreedReadDepth) {
    create_both();
    EXPECT_EQ(rdmadev_qp_read_depth(near), 0U);
    rdmadev_connect_options options = rdmadev_connect_defaults();
    options.read_depth = 3;
    MUST(rdmadev_accept(far, knock(&options), nullptr));
    MUST(rdmadev_qp_wait(near));
    EXPECT_EQ(rdmadev_qp_read_depth(near), 3U);
}

TEST_F(InC, MbufsReachAnSrqAndWakeItsCq) {
    rdmadev_srq_config config = rdmadev_srq_defaults();
    config.depth = 8;
    config.context = 3;
    MUST(rdmadev_srq_create(device, cq, &config, &srq));
    pair();
    rdmadev_mbuf_requests* maker = nullptr;
    rdmadev_mbuf_requests_config chains = rdmadev_mbuf_requests_defaults();
    chains.max_segments = 2;
    MUST(rdmadev_mbuf_requests_create(rdmadev_pool_keys(pool), &chains, &maker));
    EXPECT_STREQ(rdmadev_mbuf_refusal(maker), "");

    const std::array empty{packet(""), packet("")};
    const rdmadev_message* messages = nullptr;
    ASSERT_EQ(rdmadev_mbuf_receives(maker, empty.data(), 2, &messages), 2U);
    EXPECT_EQ(rdmadev_srq_receive(srq, messages, 2, false).taken, 2U);
    rdmadev_srq_submit(srq);
    EXPECT_EQ(rdmadev_srq_room(srq), 6U);
    MUST(rdmadev_srq_set_limit(srq, 1));
    next(RDMADEV_KIND_CONNECTED);
    next(RDMADEV_KIND_CONNECTED);
    ASSERT_EQ(rdmadev_cq_arm(cq), 1);

    const std::array full{packet("one"), packet("two ")};
    rte_pktmbuf_chain(full[1], packet("pieces"));
    ASSERT_EQ(rdmadev_mbuf_sends(maker, full.data(), 2, &messages), 1U);
    EXPECT_THAT(rdmadev_mbuf_refusal(maker), HasSubstr("segment"));
    EXPECT_EQ(rdmadev_qp_send(near, messages, 1, true).taken, 1U);
    rdmadev_request* requests = nullptr;
    ASSERT_EQ(rdmadev_mbuf_chains(maker, &full[1], 1, &requests), 1U);
    EXPECT_EQ(rdmadev_qp_request(near, requests, 1, true).taken, 1U);
    pollfd wakeup{rdmadev_cq_descriptor(cq), POLLIN, 0};
    EXPECT_EQ(poll(&wakeup, 1, patience_ms), 1);

    for (const char* text : {"one", "two pieces"}) {
        Seen arrived = next(RDMADEV_KIND_RECEIVE);
        arrived.contexts = &arrived.context;
        EXPECT_EQ(consume(rdmadev_received_mbuf(&arrived)), text);
        rte_pktmbuf_free(reinterpret_cast<rte_mbuf*>(next(RDMADEV_KIND_SEND).context));
    }
    EXPECT_EQ(next(RDMADEV_KIND_SRQ_LOW).queue, config.context);
    rdmadev_mbuf_requests_destroy(maker);
}

TEST_F(InC, ChannelsOfAGroupCarryPacketsAndReportThePeersEnd) {
    rdmadev_channel_config config = rdmadev_channel_defaults();
    config.pool = rdmadev_pool_mempool(pool);
    config.tx_depth = config.rx_depth = 16;
    rdmadev_channel_group_config shared = rdmadev_channel_group_defaults();
    shared.channels = 2;
    shared.srq_depth = 64;
    rdmadev_channel_group* group = nullptr;
    REFUSED(rdmadev_channel_group_create(device, &config, &shared, &group), EINVAL, "config->keys");
    MUST(rdmadev_keys_add(keys, rdmadev_pool_keys(pool)));
    config.keys = keys;
    MUST(rdmadev_channel_group_create(device, &config, &shared, &group));
    rdmadev_channel *sender = nullptr, *receiver = nullptr;
    MUST(rdmadev_channel_create_in_group(group, &sender));
    MUST(rdmadev_channel_create_in_group(group, &receiver));
    rdmadev_channel_group_destroy(group);

    MUST(rdmadev_channel_connect(sender, rdmadev_listener_address(listener), nullptr));
    rdmadev_connect_request* request = nullptr;
    until([&] { return rdmadev_channel_poll(sender), rdmadev_listener_next(listener, 1, &request) == 1; });
    MUST(rdmadev_channel_accept(receiver, request, nullptr));
    rte_mbuf* mbuf = packet("through");
    until([&] { return rdmadev_channel_poll(sender), rdmadev_channel_tx_burst(sender, &mbuf, 1) == 1; });
    until([&] { return rdmadev_channel_rx_burst(receiver, &mbuf, 1) == 1; });
    EXPECT_EQ(consume(mbuf), "through");
    until([&] { return rdmadev_channel_poll(sender), rdmadev_channel_tx_pending(sender) == 0; });

    rdmadev_channel_close(sender);
    until([&] { return rdmadev_channel_poll(receiver), rdmadev_channel_state(receiver) == RDMADEV_STATE_CLOSED; });
    REFUSED(rdmadev_channel_error(receiver), ECONNABORTED, "ended");
    rdmadev_channel_destroy(sender);
    rdmadev_channel_destroy(receiver);
}

} // namespace
