// SPDX-License-Identifier: BSD-3-Clause
// Fails each allocation and each system call of each step of set-up, in turn, in a world that is built anew each time.
#include "census.hpp"
#include "eal.hpp"
#include "injection.hpp"
#include "options.hpp"

#include <rdmadev/cm.hpp>

#include <rte_log.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>

namespace rdmadev::faults {
namespace {

using namespace std::chrono_literals;

constexpr Access open_access = Access::remote_read | Access::remote_write;

/// Two QPs and all that they need. The steps allocate nothing themselves, so each failed call is the library's.
class World {
public:
    void open() { device_ = Device::open(options().device); }
    void create_domain() { domain_ = device_.create_domain(); }
    void register_memory() { registered_ = domain_.register_memory(memory_.data(), memory_.size(), open_access); }
    void allocate() { allocated_ = domain_.allocate(4096); }
    void allocate_shareable() { shared_ = domain_.allocate(4096, open_access, Sharing::shareable); }
    void create_cq() { cq_ = device_.create_cq({.depth = 64}); }
    void create_srq() { srq_ = device_.create_srq({.cq = cq_, .domain = &domain_, .depth = 8}); }

    void create_qp() {
        active_ = device_.create_qp({.cq = cq_, .domain = &domain_, .send_depth = 4, .receive_depth = 4});
    }

    void create_qp_in_background() {
        QueuePair qp = device_.create_qp({.cq = cq_, .srq = &srq_, .send_depth = 4, .background = true});
        qp.wait();
        passive_ = std::move(qp);
    }

    void create_datagram_qp() {
        if (!datagrams_) {
            datagrams_ =
                device_.create_qp({.cq = cq_, .transport = Transport::ud, .send_depth = 4, .receive_depth = 4});
        }
        route_ = device_.domain().create_address(datagrams_.endpoint());
    }

    void connect_by_hand() {
        QueuePair qp = device_.create_qp({.cq = cq_, .send_depth = 4, .receive_depth = 4});
        qp.connect(qp.endpoint());
        looped_ = std::move(qp);
    }

    void listen() { listener_.emplace(device_, listening_address()); }

    /// Until the listener has the request. One from an attempt that failed may still come first.
    void connect() {
        const std::array attempt{static_cast<std::byte>(++attempts_)};
        rdmadev::connect(active_, listener_.value().address(),
                         {.private_data = attempt, .timeout = options().patience});
        while (!request_ || request_->private_data()[0] != attempt[0]) {
            request_ = listener_->wait(1ms);
            poll();
            if (active_.state() != State::connecting) {
                throw Error(active_.error().value());
            }
        }
    }

    void accept() {
        request_.value().accept(passive_, {.timeout = options().patience});
        passive_.wait();
        active_.wait();
    }

    /// What a program does before it tries a handshake again.
    void reset_both() {
        request_.reset();
        active_.reset();
        passive_.reset();
        poll_until([&] { return active_.state() == State::idle && passive_.state() == State::idle; });
    }

    void reset_and_connect() {
        reset_both();
        connect();
    }

    /// A WRITE and a SEND, through every region.
    void carry_data() {
        std::memcpy(allocated_.data(), "intact", 7);
        ASSERT_EQ(srq_.post(std::array{Receive{registered_.buffer(0, 64)}}).taken, 1U);
        ASSERT_EQ(active_.post(std::array{Write{allocated_.buffer(0, 7), shared_.remote()}}).taken, 1U);
        ASSERT_EQ(active_.post(std::array{Send{allocated_.buffer(0, 7)}}).taken, 1U);
        poll_until([&] { return succeeded_ == 3; });
        ASSERT_STREQ(reinterpret_cast<const char*>(shared_.data()), "intact");
        ASSERT_STREQ(memory_.data(), "intact");
    }

    void poll() {
        for (const Completion& done : cq_.poll()) {
            succeeded_ += done.ok() ? done.count : 0;
        }
    }

    /// Lets queues that were given up finish closing, and turns away callers that have gone.
    void tidy() {
        poll();
        if (listener_) {
            (void)listener_->poll();
        }
    }

    [[nodiscard]] std::uint32_t reserved() const { return cq_ ? cq_.reserved() : 0; }

    void poll_until(const std::function<bool()>& condition) {
        for (const auto deadline = std::chrono::steady_clock::now() + options().patience; poll(), !condition();) {
            if (std::chrono::steady_clock::now() > deadline) {
                throw std::runtime_error("the queues did not get there in time");
            }
            cq_.wait(10ms);
        }
    }

private:
    alignas(4096) std::array<char, 4096> memory_{};
    Device device_;
    Domain domain_;
    Region registered_;
    Region allocated_;
    Region shared_;
    AddressHandle route_;
    CompletionQueue cq_;
    SharedReceiveQueue srq_;
    QueuePair active_;
    QueuePair passive_;
    QueuePair datagrams_;
    QueuePair looped_;
    std::optional<Listener> listener_;
    std::optional<ConnectRequest> request_;
    unsigned attempts_ = 0;
    unsigned succeeded_ = 0;
};

struct Step {
    const char* name;
    void (World::*take)();
    void (World::*recover)() = nullptr;
    bool Capabilities::*only_with = nullptr; ///< later steps do without such a step
};

void PrintTo(const Step& step, std::ostream* out) {
    *out << step.name;
}

const std::array steps{
    Step{"open", &World::open},
    Step{"domain", &World::create_domain},
    Step{"register", &World::register_memory},
    Step{"allocate", &World::allocate},
    Step{"allocate_shareable", &World::allocate_shareable},
    Step{"cq", &World::create_cq},
    Step{"srq", &World::create_srq},
    Step{"qp", &World::create_qp},
    Step{"qp_in_background", &World::create_qp_in_background},
    Step{"datagram_qp", &World::create_datagram_qp, nullptr, &Capabilities::ud},
    Step{"connect_by_hand", &World::connect_by_hand, nullptr, &Capabilities::manual_connect},
    Step{"listen", &World::listen},
    Step{"connect", &World::connect, &World::reset_both},
    Step{"accept", &World::accept, &World::reset_and_connect},
};

class FailedCall : public testing::TestWithParam<Step> {
protected:
    FailedCall() {
        shared_eal.reset(); // its heap would hide the mappings
        disguise_memfds(true);
        rte_log_set_global_level(RTE_LOG_CRIT); // the library would report hundreds of these failures
    }
    ~FailedCall() override {
        disguise_memfds(false);
        rte_log_set_global_level(RTE_LOG_DEBUG);
    }

    static void take_all(World& world, const Step* first, const Step* last) {
        for (const Step& step : std::span(first, last)) {
            if (step.only_with == nullptr) {
                (world.*step.take)();
            }
        }
    }

    void finish(World& world) const {
        take_all(world, step_ + 1, steps.end());
        world.carry_data();
    }

    /// Learns what a world holds when nothing has failed, and lets the C library fill its caches.
    void rehearse() {
        World world;
        take_all(world, steps.begin(), step_);
        (world.*step_->take)();
        clean_ = Census::take();
        clean_.heap_blocks = LONG_MAX; // tables that have grown keep their size
        reserved_ = world.reserved();
        finish(world);
    }

    /// True if the step gave an error.
    bool attempt(World& world, long nth) {
        fail_call(nth);
        try {
            (world.*step_->take)();
            point_ = stop_failing();
            return false;
        } catch (const Error& error) {
            point_ = stop_failing();
            const bool misleads = error.code() == ErrorCode::timed_out || error.code() == ErrorCode::no_device ||
                                  error.code() == ErrorCode::invalid_argument ||
                                  error.remedy().find("please report") != std::string_view::npos;
            EXPECT_FALSE(point_.kind == Point::Kind::none || misleads || error.remedy().empty())
                << "call " << nth << ", " << point_.call << ", gave: " << error.what();
        } catch (const std::bad_alloc&) {
            point_ = stop_failing();
            EXPECT_EQ(point_.kind, Point::Kind::allocation);
        } catch (...) {
            point_ = stop_failing();
            throw;
        }
        return true;
    }

    /// After an error, a second try leaves the world as a first that worked. Without one, the world must work.
    void live_through(long nth) {
        World world;
        take_all(world, steps.begin(), step_);
        if (!attempt(world, nth)) {
            finish(world);
            return;
        }
        ++errors_;
        if (step_->recover != nullptr) {
            (world.*step_->recover)();
        }
        (world.*step_->take)();
        world.poll_until([&] { return world.reserved() == reserved_; });
        ASSERT_TRUE(comes_down_to(clean_, [&] { world.tidy(); })) << "after call " << nth << ", " << point_.call;
    }

    const Step* step_ = std::ranges::find(steps, GetParam().take, &Step::take);
    Census clean_;
    std::uint32_t reserved_ = 0;
    Point point_;
    long errors_ = 0;
};

TEST_P(FailedCall, GivesAnErrorOrIsOvercomeAndLeavesNothingBehind) {
    if (step_->only_with != nullptr && !(Device::open(options().device).capabilities().*step_->only_with)) {
        GTEST_SKIP() << "the device lacks this feature";
    }
    rehearse();
    const Census start = Census::take();
    long allocations = 0;
    long system_calls = 0;
    for (long nth = 1; nth == 1 || point_.kind != Point::Kind::none; ++nth) {
        try {
            live_through(nth);
        } catch (const std::exception& error) {
            FAIL() << "after call " << nth << ", " << point_.call << ": " << error.what();
        }
        ASSERT_FALSE(HasFailure()) << "after call " << nth << ", " << point_.call;
        ASSERT_TRUE(comes_down_to(start)) << "at the end, after call " << nth << ", " << point_.call;
        allocations += point_.kind == Point::Kind::allocation ? 1 : 0;
        system_calls += point_.kind == Point::Kind::system_call ? 1 : 0;
    }
    std::printf("%s: failed %ld allocations and %ld system calls, which gave %ld errors\n", step_->name, allocations,
                system_calls, errors_);
    EXPECT_GE(allocations, 3);
    EXPECT_GE(errors_, 3);
    const bool in_software = options().device.starts_with("shm") &&
                             (step_->take == &World::create_domain || step_->take == &World::create_srq);
    EXPECT_GE(system_calls, in_software ? 0 : 1);
}

INSTANTIATE_TEST_SUITE_P(, FailedCall, testing::ValuesIn(steps), testing::PrintToStringParamName());

TEST(Census, SeesEachKindOfThingThatAWorldHolds) {
    const Census before = Census::take();
    World world;
    world.open();
    world.create_domain();
    world.allocate();
    const Census after = Census::take();
    EXPECT_GT(after.heap_blocks, before.heap_blocks);
    EXPECT_GT(after.mapped_pages, before.mapped_pages);
    EXPECT_GT(after.descriptors, before.descriptors);
    EXPECT_GT(after.threads, 1);
    EXPECT_EQ(after.device_objects > before.device_objects, !options().device.starts_with("shm"));
}

} // namespace
} // namespace rdmadev::faults
