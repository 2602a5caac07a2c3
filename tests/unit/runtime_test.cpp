// SPDX-License-Identifier: BSD-3-Clause
#include "rdmadev/support/interrupts.hpp"
#include "runtime/eal_options.hpp"
#include "runtime/topology.hpp"

#include <rdmadev/memory.hpp>
#include <rdmadev/runtime.hpp>

#include <gmock/gmock.h>
#include <rte_eal.h>
#include <rte_launch.h>
#include <rte_lcore.h>
#include <sched.h>

#include <numeric>
#include <thread>

namespace rdmadev {
namespace {

using runtime::Topology;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;
using Words = std::vector<std::string>;
using Numbers = std::vector<unsigned>;

// Two nodes of two cores, numbered as Linux does: CPU N and CPU N + 4 are siblings.
constexpr const char* two_sockets = "pack:2 [numa] core:2 pu:2(indexes=0,4,1,5,2,6,3,7)";

Numbers up_to(unsigned count) {
    Numbers numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0);
    return numbers;
}

TEST(Topology, ChoosesOneCpuForEachCore) {
    EXPECT_THAT(Topology(two_sockets).choose(up_to(8), 1, 128), ElementsAre(0, 1, 2, 3));
    EXPECT_THAT(Topology("core:2 pu:2").choose(up_to(4), 1, 128), ElementsAre(0, 2));
    EXPECT_THAT(Topology(two_sockets).choose(Numbers{1, 5, 6}, 1, 128), ElementsAre(1, 6));
}

TEST(Topology, UsesSiblingsAndThenSharesCpusWhenCoresRunOut) {
    EXPECT_THAT(Topology("core:2 pu:2").choose(up_to(4), 3, 128), ElementsAre(0, 1, 2));
    EXPECT_THAT(Topology("core:2 pu:2").choose(up_to(4), 6, 128), ElementsAre(0, 1, 2, 3, 0, 2));
    EXPECT_THAT(Topology("pu:1").choose(up_to(1), 3, 128), ElementsAre(0, 0, 0));
}

TEST(Topology, SpreadsOverNodesWhenThereAreMoreCoresThanLcores) {
    const Numbers chosen = Topology("pack:2 [numa] core:128 pu:1").choose(up_to(256), 1, 128);
    ASSERT_EQ(chosen.size(), 128);
    EXPECT_EQ(chosen[63], 63);
    EXPECT_EQ(chosen[64], 128);
}

TEST(Topology, RanksNearCoresThenFarCoresThenSiblings) {
    const Topology::Ranking ranking = Topology(two_sockets).rank(up_to(8), 1, 0);
    EXPECT_THAT(ranking.order, ElementsAre(2, 3, 4, 1, 6, 7, 5, 0));
    EXPECT_EQ(ranking.ideal, 2);
}

TEST(Topology, CountsEveryCoreAsNearADeviceWithNoNodeOrNoLcore) {
    EXPECT_EQ(Topology(two_sockets).rank(up_to(8), -1, 0).ideal, 4);
    EXPECT_EQ(Topology(two_sockets).rank(Numbers{0, 1}, 1, 0).ideal, 2);
}

TEST(Topology, RanksASharedCpuBehindASibling) {
    EXPECT_THAT(Topology(two_sockets).rank(Numbers{0, 0, 4, 2}, 0, 99).order, ElementsAre(0, 3, 2, 1));
}

TEST(CpuLists, ReadAndWriteAsTheKernelDoes) {
    EXPECT_THAT(support::parse_cpus("0-2,5,7-8"), ElementsAre(0, 1, 2, 5, 7, 8));
    EXPECT_EQ(support::format_cpus(Numbers{0, 1, 2, 5, 7, 8}), "0-2,5,7-8");
    EXPECT_THAT(support::parse_cpus(""), ElementsAre());
    EXPECT_THAT(support::parse_cpus("x,3"), ElementsAre(3));
}

runtime::EalPlan plan(const Words& user, const std::string& obstacle = "none are free") {
    return runtime::plan_eal(user, Numbers{2, 300}, 64 << 20, [&](std::size_t) { return obstacle; });
}

TEST(EalOptions, UseHugepagesWhereTheyCanBeHad) {
    const runtime::EalPlan chosen = plan({}, "");
    EXPECT_THAT(chosen.options, testing::IsSupersetOf({"--in-memory", "--no-pci", "--lcores=0@2,1@300"}));
    EXPECT_THAT(chosen.options, Not(Contains("--no-huge")));
    EXPECT_EQ(chosen.fallback, "");
}

TEST(EalOptions, FallBackAndSayWhy) {
    EXPECT_THAT(plan({}).options, testing::IsSupersetOf({"--no-huge", "--no-shconf", "-m512"}));
    EXPECT_EQ(plan({}).fallback, "none are free");
    EXPECT_EQ(plan({"--no-huge"}).fallback, "");
}

TEST(EalOptions, OfTheUserWin) {
    for (const Words& cores : {Words{"-l", "1"}, {"-l1"}, {"-c", "0x2"}, {"--lcores=0@1"}, {"--lcor", "0@1"}}) {
        EXPECT_THAT(plan(cores).options, Not(Contains("--lcores=0@2,1@300")));
    }
    EXPECT_THAT(plan({"-m", "64"}).options, Not(Contains("-m512")));
    EXPECT_THAT(plan({"-a", "0000:01:00.0"}).options, Not(Contains("--no-pci")));
    EXPECT_THAT(plan({"--socket-mem", "64"}).options, Not(Contains("--no-huge")));
    EXPECT_THAT(plan({"--proc-type=primary"}, "").options, Not(Contains("--in-memory")));
    EXPECT_THAT(plan({"--log-level=debug"}).options, Not(Contains(StartsWith("--log-level=lib"))));
    EXPECT_THAT(plan({"--no-huge"}).options, Contains("--no-huge").Times(1));
}

TEST(EalOptions, AskForAsManyHugepagesAsTheUserDoes) {
    std::size_t asked = 0;
    (void)runtime::plan_eal(Words{"-m", "4096"}, Numbers{0}, 1, [&](std::size_t bytes) { return asked = bytes, ""; });
    EXPECT_EQ(asked, std::size_t{4} << 30);
    EXPECT_THAT(support::hugepage_obstacle(std::size_t{1} << 46), HasSubstr("fewer than"));
}

TEST(CommandLine, SplitsAtTheFirstDoubleDash) {
    const std::array argv{"app", "-l", "0", "--", "-i", "--", "x"};
    const CommandLine both(argv.size(), argv.data());
    EXPECT_THAT(both.eal_options, ElementsAre("-l", "0"));
    EXPECT_THAT(both.options, ElementsAre("-i", "--", "x"));
    const CommandLine own(3, argv.data());
    EXPECT_THAT(own.eal_options, testing::IsEmpty());
    EXPECT_THAT(own.options, ElementsAre("-l", "0"));
}

/// A process starts the EAL once, so each of these tests has its own. `output` is a pattern for all that it prints.
void in_new_process(const std::function<void()>& body, const char* output = "^([^\n]*without hugepages[^\n]*\n)?$") {
    const auto run = [&] {
        dup2(STDERR_FILENO, STDOUT_FILENO);
        body();
        const testing::TestResult& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
        for (int part = 0; part < result.total_part_count(); ++part) {
            std::printf("line %d: %s\n", result.GetTestPartResult(part).line_number(),
                        result.GetTestPartResult(part).message());
        }
        std::fflush(stdout);
        _exit(result.Failed() ? 1 : 0);
    };
    EXPECT_EXIT(run(), testing::ExitedWithCode(0), output);
}

CommandLine with_eal(Words options) {
    CommandLine command_line;
    command_line.eal_options = std::move(options);
    return command_line;
}

std::string error_of(const std::function<void()>& call) {
    try {
        call();
    } catch (const Error& error) {
        return error.what();
    }
    return "no error";
}

void use_one_cpu() {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
}

TEST(RuntimeDeathTest, RunsWorkOnPinnedLcoresAndPrintsAtMostOneLine) {
    in_new_process([] {
        Runtime runtime;
        std::atomic<unsigned> ran = 0;
        runtime.on_workers_near(Device::open("shm0"), [&](Lcore& lcore) {
            const cpu_set_t cpus = rte_lcore_cpuset(lcore.id());
            EXPECT_EQ(lcore.id(), rte_lcore_id());
            EXPECT_EQ(CPU_COUNT(&cpus), 1);
            EXPECT_TRUE(CPU_ISSET(sched_getcpu(), &cpus));
            ran += lcore.index() + 1;
        });
        EXPECT_EQ(ran, rte_lcore_count() * (rte_lcore_count() + 1) / 2);
        EXPECT_THAT(error_of([] { Runtime second; }), HasSubstr("attach"));
    });
}

TEST(RuntimeDeathTest, SaysWhenItDoesWithoutHugepages) {
    if (support::hugepage_obstacle(std::size_t{64} << 20).empty()) {
        GTEST_SKIP() << "this machine has free hugepages";
    }
    in_new_process([] { EXPECT_FALSE(Runtime().has_hugepages()); }, "^[^\n]*without hugepages[^\n]*\n$");
}

TEST(RuntimeDeathTest, TakesTurnsWithMoreLcoresThanCpus) {
    in_new_process([] {
        use_one_cpu();
        Runtime runtime({}, {.min_lcores = 3});
        const Device device = Device::open("shm0");
        std::atomic<unsigned> turn = 0;
        runtime.on_workers_near(device, 3, [&](Lcore& lcore) {
            for (unsigned now = 0; (now = turn) < 30; lcore.end_turn(false)) {
                turn += now % lcore.count() == lcore.index() ? 1 : 0;
            }
        });
        EXPECT_EQ(turn, 30);
        EXPECT_THAT(error_of([&] { runtime.on_workers_near(device, 4, [](Lcore&) {}); }), HasSubstr("the EAL has 3"));
        EXPECT_THAT(error_of([&] { runtime.on_lcores(Numbers{7}, [](Lcore&) {}); }), HasSubstr("no lcore 7"));
        EXPECT_THAT(error_of([&] { runtime.on_lcores(Numbers{1, 1}, [](Lcore&) {}); }), HasSubstr("twice"));
        std::thread([&] {
            EXPECT_THAT(error_of([&] { runtime.on_lcores(Numbers{1}, [](Lcore&) {}); }), HasSubstr("main lcore"));
        }).join();
    });
}

void poll_while_running(Lcore& lcore) {
    while (lcore.running()) {
        lcore.end_turn(false);
    }
}

TEST(RuntimeDeathTest, AnExceptionEndsItsLaunchAndStopEndsThemAll) {
    in_new_process([] {
        Runtime runtime({}, {.min_lcores = 3});
        const auto one_throws = [](Lcore& lcore) {
            if (lcore.id() == 2) {
                throw Error(ErrorCode::system, "from lcore 2", "");
            }
            poll_while_running(lcore);
        };
        EXPECT_THAT(error_of([&] { runtime.on_lcores(up_to(3), one_throws); }), HasSubstr("from lcore 2"));
        runtime.on_lcores(up_to(3), [&](Lcore& lcore) {
            if (lcore.id() == 1) {
                EXPECT_TRUE(lcore.running());
                runtime.stop();
            }
            poll_while_running(lcore);
        });
        runtime.on_lcores(up_to(1), [](Lcore& lcore) { EXPECT_FALSE(lcore.running()); });
    });
}

TEST(RuntimeDeathTest, AttachesToARunningEalAndLeavesItRunning) {
    in_new_process([] {
        EXPECT_THAT(error_of([] { (void)Runtime::attach(); }), HasSubstr("no running EAL"));
        const Runtime owner({}, {.min_lcores = 2});
        (void)Runtime::attach();
        Runtime guest = Runtime::attach();
        EXPECT_TRUE(Pool::of_mbufs(Device::open("shm0"), {.count = 8}));

        std::atomic<bool> release = false;
        const auto hold = [](void* flag) { return static_cast<std::atomic<bool>*>(flag)->wait(false), 0; };
        ASSERT_EQ(rte_eal_remote_launch(hold, &release, 1), 0);
        EXPECT_THAT(error_of([&] { guest.on_lcores(Numbers{1}, [](Lcore&) {}); }), HasSubstr("lcore 1 is busy"));
        release = true;
        release.notify_all();
        rte_eal_wait_lcore(1);
    });
}

TEST(RuntimeDeathTest, RefusesWorkOnceMovedFrom) {
    in_new_process([] {
        const auto first = std::make_unique<Runtime>();
        const Runtime second = std::move(*first);
        const Device device = Device::open("shm0");
        const Runtime::Work nothing = [](Lcore&) {};
        first->stop();
        EXPECT_THAT(error_of([&] { (void)first->lcores_near(device); }), HasSubstr("moved from"));
        EXPECT_THAT(error_of([&] { first->on_lcores(Numbers{0}, nothing); }), HasSubstr("moved from"));
        EXPECT_THAT(error_of([&] { first->on_workers_near(device, nothing); }), HasSubstr("moved from"));
    });
}

TEST(RuntimeDeathTest, KeepsTheHeapForAPoolThatOutlivesIt) {
    in_new_process([] {
        const Device device = Device::open("shm0");
        EXPECT_THAT(error_of([&] { (void)Pool::of_mbufs(device); }), HasSubstr("Create a Runtime"));
        std::optional<Runtime> runtime(std::in_place);
        const Pool pool = Pool::of_mbufs(device, {.count = 8});
        runtime.reset();
        EXPECT_EQ(*reinterpret_cast<const char*>(pool.mempool()), 'r'); // its name, in the heap
    });
}

TEST(RuntimeDeathTest, ABadEalOptionIsAnErrorOfTwoLinesAndPrintsNothing) {
    const std::vector<std::pair<Words, std::string>> cases{{{"--no-hugee"}, "Did you mean '--no-huge'"},
                                                           {{"-l", "x"}, "invalid core list"},
                                                           {{"stray"}, "'stray' is not an EAL option"}};
    for (const auto& each : cases) {
        const auto start = [&] {
            const std::string error = error_of([&] { const Runtime runtime(with_eal(each.first)); });
            EXPECT_THAT(error, HasSubstr(each.second));
            EXPECT_EQ(std::count(error.begin(), error.end(), '\n'), 1) << error;
            EXPECT_THAT(error_of([] { (void)Runtime::attach(); }), HasSubstr("no running EAL"));
        };
        in_new_process(start, "^$");
    }
}

} // namespace
} // namespace rdmadev
