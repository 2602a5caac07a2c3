// SPDX-License-Identifier: BSD-3-Clause
// Kills one peer after another: most in the middle of traffic, and some in the middle of the handshake.
#include "census.hpp"
#include "eal.hpp"
#include "options.hpp"

#include <rdmadev/cm.hpp>
#include <rdmadev/memory.hpp>

#include <rte_mbuf.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <random>

namespace rdmadev::faults {
namespace {

constexpr std::uint32_t window = 8; // of messages in flight
constexpr std::uint32_t queue_depth = 16 * window;
constexpr std::uint32_t longest_message = 2048;
constexpr Access peer_access = Access::remote_read | Access::remote_write;

Remote remote_in(std::span<const std::byte> private_data) {
    Remote remote;
    std::memcpy(&remote, private_data.data(), std::min(sizeof remote, private_data.size()));
    return remote;
}

/// Answers each message with a WRITE, a READ and the message, until it is killed.
[[noreturn]] void echo(const std::string& address, Sharing sharing) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(static_cast<unsigned>(4 * options().patience.count()));
    try {
        const Device device = Device::open(options().device);
        const Region region = device.domain().allocate(2 * longest_message, peer_access, sharing);
        CompletionQueue cq = device.create_cq({.depth = 2 * queue_depth});
        QueuePair qp = device.create_qp({.cq = cq, .send_depth = queue_depth, .receive_depth = queue_depth});
        const std::array receive{Receive{region.buffer(0, longest_message)}};
        while (qp.post(receive).taken != 0) {
        }
        const Remote own = region.remote(longest_message);
        connect(qp, address, {.private_data = std::as_bytes(std::span(&own, 1)), .timeout = options().patience});
        qp.wait();
        const Remote target = remote_in(qp.private_data());
        for (;; cq.wait(options().patience)) {
            for (const Completion& done : cq.poll()) {
                if (done.kind == Kind::receive && done.ok()) {
                    const Buffer data = region.buffer(0, done.length);
                    (void)qp.post(receive);
                    (void)qp.enqueue(std::array{Write{data, target}});
                    (void)qp.enqueue(std::array{Read{data, target}});
                    (void)qp.post(std::array{Send{data}});
                }
            }
        }
    } catch (const std::exception& error) {
        std::fprintf(stderr, "the peer: %s\n", error.what());
    }
    _exit(1);
}

class Child {
public:
    Child(const std::string& address, Sharing sharing) : id_(fork()) {
        if (id_ < 0) {
            throw std::system_error(errno, std::generic_category(), "fork");
        }
        if (id_ == 0) {
            echo(address, sharing);
        }
    }
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;

    ~Child() {
        kill();
        int status = 0;
        waitpid(id_, &status, 0);
        EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) << "the peer ended by itself";
    }

    void kill() const { ::kill(id_, SIGKILL); }

private:
    pid_t id_;
};

class KilledPeers : public testing::Test, NeedsEal {
protected:
    enum class Moment : std::uint8_t { before_accept, after_accept, in_traffic };

    void meet_and_kill(int round) {
        const bool on_srq = round % 2 == 1;
        const Moment moment = round % 16 < 12   ? Moment::in_traffic
                              : round % 16 < 14 ? Moment::after_accept
                                                : Moment::before_accept;
        // This waits for the control thread. A child forked while that frees a QP could inherit a lock of libibverbs.
        (void)device_.port();
        const Child child(listener_.address(), round % 4 < 2 ? Sharing::shareable : Sharing::private_memory);
        srq_ = on_srq ? device_.create_srq({.cq = cq_, .depth = queue_depth}) : SharedReceiveQueue();
        qp_ = device_.create_qp(
            {.cq = cq_, .srq = on_srq ? &srq_ : nullptr, .send_depth = queue_depth, .receive_depth = queue_depth});
        for (std::uint32_t posted = 0; posted < 2 * window; ++posted) {
            post_receive();
        }

        ConnectRequest request = listener_.wait(options().patience).value();
        peer_ = remote_in(request.private_data());
        if (moment == Moment::before_accept) {
            child.kill();
        }
        const Remote own = target_.remote();
        request.accept(qp_, {.private_data = std::as_bytes(std::span(&own, 1)), .timeout = options().patience});
        if (moment == Moment::in_traffic) {
            const std::uint64_t enough = echoes_ + 1 + random_() % (4 * window);
            serve_until([&] { return echoes_ >= enough || qp_.state() == State::closed; });
            ASSERT_EQ(qp_.state(), State::ready) << qp_.error().value().what();
        }
        child.kill();

        serve_until([&] { return qp_.state() == State::closed; });
        ASSERT_NE(qp_.error().value().code(), ErrorCode::timed_out);
        qp_ = {};
        srq_ = {};
        serve_until([&] { return cq_.reserved() == 0 && cq_.arm(); });
    }

    void serve_until(const std::function<bool()>& condition) {
        for (const auto deadline = std::chrono::steady_clock::now() + options().patience; serve(), !condition();) {
            if (std::chrono::steady_clock::now() > deadline) {
                throw std::runtime_error("nothing more came");
            }
            cq_.wait(std::chrono::milliseconds(100));
        }
    }

    void serve() {
        for (const Completion& done : cq_.poll()) {
            for (const std::uint64_t context : done.contexts()) {
                rte_pktmbuf_free(mbuf_of(context));
            }
            flushed_sends_ += done.kind == Kind::send && !done.ok() ? done.count : 0;
            if (done.kind == Kind::receive && done.ok()) {
                ++echoes_;
                post_receive();
                post_message();
            }
            for (std::uint32_t sent = 0; done.kind == Kind::connected && sent < window; ++sent) {
                post_message();
            }
        }
    }

    /// Offers a new mbuf to `post`, and frees it unless it is taken.
    template <class Post>
    void offer(std::uint32_t length, Post post) {
        rte_mbuf* mbuf = rte_pktmbuf_alloc(pool_.mempool());
        ASSERT_NE(mbuf, nullptr);
        rte_pktmbuf_append(mbuf, static_cast<std::uint16_t>(length));
        if (post(std::span(&mbuf, 1)).taken == 0) {
            rte_pktmbuf_free(mbuf);
        }
    }

    void post_receive() {
        offer(0,
              [&](auto one) { return srq_ ? srq_.post(requests_.receives(one)) : qp_.post(requests_.receives(one)); });
    }

    void post_message() {
        const auto length = static_cast<std::uint32_t>(1 + random_() % longest_message);
        offer(length, [&](auto one) { return qp_.enqueue(requests_.writes(one, std::span(&peer_, 1))); });
        offer(length, [&](auto one) { return qp_.post(requests_.sends(one)); });
    }

    Device device_ = Device::open(options().device);
    Pool pool_ = Pool::of_mbufs(device_, {.count = 511, .size = longest_message, .sharing = Sharing::shareable});
    MbufRequests requests_{pool_.keys()};
    Region target_ = device_.domain().allocate(longest_message, peer_access, Sharing::shareable);
    CompletionQueue cq_ = device_.create_cq();
    Listener listener_{device_, listening_address()};
    SharedReceiveQueue srq_;
    QueuePair qp_;
    Remote peer_;
    std::minstd_rand random_{1};
    std::uint64_t echoes_ = 0;
    std::uint64_t flushed_sends_ = 0;
};

TEST_F(KilledPeers, LeakNoMbufDescriptorOrMapping) {
    const unsigned free_mbufs = rte_mempool_avail_count(pool_.mempool());
    // The first queues leave the CQ's tables larger, and on mlx5 a doorbell page for the next.
    ASSERT_NO_FATAL_FAILURE(meet_and_kill(0));
    ASSERT_NO_FATAL_FAILURE(meet_and_kill(1));
    const Census start = Census::take();
    for (int round = 0; round < options().kills; ++round) {
        ASSERT_NO_FATAL_FAILURE(meet_and_kill(round)) << "kill " << round;
        ASSERT_EQ(rte_mempool_avail_count(pool_.mempool()), free_mbufs) << "kill " << round;
        ASSERT_TRUE(comes_down_to(start, [&] { serve(); })) << "kill " << round;
    }
    std::printf("%d kills, after %lu echoes; %lu sends came back undone\n", options().kills, echoes_, flushed_sends_);
    EXPECT_GT(echoes_, static_cast<std::uint64_t>(options().kills));
}

} // namespace
} // namespace rdmadev::faults
