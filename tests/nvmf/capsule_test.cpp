// SPDX-License-Identifier: BSD-3-Clause
// A host that sends whatever it likes to a real target, over shm or the NIC that NVMF_TEST_DEVICE names. Statuses and
// offsets are numbers from the specification, so that the target's own constants cannot agree with themselves.
#include "nvmf/host/association.hpp"
#include "nvmf/target/server.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <filesystem>
#include <thread>

namespace rdmadev::nvmf {
namespace {

constexpr std::uint32_t disk_blocks = 8192;
constexpr std::uint32_t file_id = 1;
constexpr std::uint32_t ram_id = 2;
constexpr std::uint32_t read_only_id = 3;
constexpr std::uint32_t depth = 32;
const std::string disk_nqn = "nqn.2025-01.com.example:disk";
const std::string other_host = "nqn.2025-01.com.example:other";

unsigned status_of(const Response& response) {
    return response.status >> 1 & 0x7ff;
}

std::string error_of(const std::function<void()>& action) {
    try {
        action();
    } catch (const Error& error) {
        return std::string(error.cause());
    }
    return "no error";
}

class Target : public testing::Test {
protected:
    Target() {
        server_.emplace(Settings{.listen = host.address,
                                 .nqn = disk_nqn,
                                 .allowed_hosts = {host.host_nqn, other_host},
                                 .max_connections = 8,
                                 .queue_depth = depth,
                                 .io_queues = 7,
                                 .buffer_memory = 2 << 20,
                                 .namespaces = {{.file = path, .size = disk_blocks * 512},
                                                {.ram = disk_blocks * 512},
                                                {.ram = 4096, .read_only = true}}},
                        device, 1, [this](std::string_view line) {
                            const std::lock_guard lock(log_mutex_);
                            log_ += line;
                        });
        host.address = server_->address();
        worker_ = std::jthread([this] {
            server_->worker(0).run([this](bool) {
                ++turns;
                do {
                    std::this_thread::yield();
                } while (paused);
            });
        });
        listener_ = std::jthread([this](const std::stop_token& stop) {
            while (!stop.stop_requested()) {
                server_->attend();
            }
            server_->stop();
        });
        association.emplace(device, host);
        io = association->open_queue(1, depth, 1 << 20);
    }
    ~Target() override {
        paused = false;
        unlink(path.c_str());
    }

    Command transfer(std::uint8_t code, std::uint32_t nsid, std::uint32_t first, std::uint32_t blocks) const {
        return {.opcode = code, .nsid = nsid, .sgl = io->keyed(0, blocks * 512), .word10 = first, .word12 = blocks - 1};
    }

    void fill(std::uint32_t nsid, std::uint32_t first, std::uint32_t blocks, char letter) {
        std::memset(io->data().data(), letter, blocks * 512);
        ASSERT_EQ(status_of(io->execute(transfer(1, nsid, first, blocks))), 0U);
    }

    /// A letter for each block, with '0' for zeros and '?' for a mixture.
    std::string letters(std::uint32_t nsid, std::uint32_t first, std::uint32_t blocks) {
        std::memset(io->data().data(), '!', blocks * 512);
        EXPECT_EQ(status_of(io->execute(transfer(2, nsid, first, blocks))), 0U);
        std::string found;
        for (std::uint32_t block = 0; block < blocks; ++block) {
            const std::string_view bytes(reinterpret_cast<const char*>(&io->data()[block * 512]), 512);
            found += bytes.find_first_not_of(bytes[0]) != std::string::npos ? '?' : bytes[0] == 0 ? '0' : bytes[0];
        }
        return found;
    }

    Response log_page(std::uint32_t which, std::uint32_t bytes, std::uint32_t offset = 0) {
        HostQueue& admin = association->admin();
        return admin.execute(
            {.opcode = 2, .sgl = admin.keyed(0, bytes), .word10 = which | (bytes / 4 - 1) << 16, .word12 = offset});
    }

    [[nodiscard]] bool logged(std::string_view words) {
        const std::lock_guard lock(log_mutex_);
        return log_.find(words) != std::string::npos;
    }

    HostQueue bare_queue(std::uint32_t id) { return {device, host.address, HostQueue::request_for(id, depth), 4096}; }

    static void expect_ended(HostQueue& queue) {
        EXPECT_THROW(for (;;)(void) queue.next_response(), Error);
        EXPECT_THROW((void)queue.poll(), Error) << "it only timed out";
    }

    const char* nic = std::getenv("NVMF_TEST_DEVICE");
    Device device = Device::open(nic != nullptr ? nic : "shm0");
    std::string unique_name = "nvmf-test-" + std::to_string(getpid());
    HostSettings host{.address = nic != nullptr ? "127.0.0.1:0" : unique_name, .subsystem_nqn = disk_nqn};
    std::string path = testing::TempDir() + unique_name;
    std::atomic<std::uint64_t> turns = 0;
    std::atomic<bool> paused = false; ///< holds the target's lcore between two turns

private:
    std::mutex log_mutex_;
    std::string log_;
    std::optional<Server> server_;
    std::jthread worker_;
    std::jthread listener_;

protected:
    std::optional<Association> association;
    std::unique_ptr<HostQueue> io;
};

TEST_F(Target, NamesWhatIsWrongWithAnIoCommand) {
    const Sgl block = io->keyed(0, 512);
    const std::array<std::byte, 512> data{};
    const std::vector<std::pair<Command, unsigned>> cases{
        {{.opcode = 0x7e, .nsid = 1}, 0x01},
        {{.opcode = 0x7f, .nsid = 4}, 0x01},
        {{.opcode = 2, .flags = 0x00, .nsid = 1, .sgl = block}, 0x02},
        {{.opcode = 2, .flags = 0x41, .nsid = 1, .sgl = block}, 0x02},
        {transfer(2, 1, 0, 2049), 0x02},
        {transfer(2, 0, 0, 1), 0x0b},
        {transfer(2, 4, 0, 1), 0x0b},
        {transfer(2, 0xffffffff, 0, 1), 0x0b},
        {{.opcode = 0, .nsid = 4}, 0x0b},
        {transfer(2, 1, disk_blocks - 1, 1), 0x00},
        {transfer(2, 1, disk_blocks - 1, 2), 0x80},
        {transfer(8, 2, disk_blocks, 1), 0x80},
        {{.opcode = 1, .nsid = 2, .sgl = io->keyed(0, 1024), .word10 = ~0U, .word11 = ~0U, .word12 = 1}, 0x80},
        {{.opcode = 2, .nsid = 1, .sgl = io->keyed(0, 511)}, 0x0f},
        {{.opcode = 2, .nsid = 1, .sgl = Sgl::of_memory(~0ULL, 512, block.key())}, 0x0f},
        {{.opcode = 1, .nsid = 1, .sgl = Sgl::of_capsule(1, 512)}, 0x0f},
        {{.opcode = 1, .nsid = 1, .sgl = Sgl::of_capsule(0, 511)}, 0x0f},
        {{.opcode = 1, .nsid = 1, .sgl = Sgl::of_capsule(~0ULL, 512)}, 0x16},
        {{.opcode = 2, .nsid = 1, .sgl = Sgl::of_capsule(0, 512)}, 0x11},
        {{.opcode = 1, .nsid = 1, .sgl = {0, 512 | 0x20ULL << 56}}, 0x11},
        {transfer(1, read_only_id, 0, 1), 0x20},
        {transfer(8, read_only_id, 0, 1), 0x20},
        {{.opcode = 9, .nsid = read_only_id, .sgl = block, .word11 = 4}, 0x20},
        {{.opcode = 0x7f, .nsid = 1, .sgl = io->keyed(0, 1024)}, 0x0c},
    };
    for (std::size_t number = 0; number < cases.size(); ++number) {
        Command command = cases[number].first;
        command.id = static_cast<std::uint16_t>(number);
        const Response response = io->execute(command, data);
        EXPECT_EQ(status_of(response), cases[number].second) << "case " << number;
        EXPECT_EQ(response.command_id, number);
        EXPECT_EQ(response.queue_id, 1);
        EXPECT_EQ(response.queue_head, (number + 2) % depth);
    }
}

TEST_F(Target, NamesWhatIsWrongWithAnAdminCommand) {
    HostQueue& admin = association->admin();
    const Sgl page = admin.keyed(0, 4096);
    const std::vector<std::pair<Command, unsigned>> cases{
        {{.opcode = 0x80}, 0x01},
        {{.opcode = 6, .sgl = page, .word10 = 0x55}, 0x02},
        {{.opcode = 6, .nsid = 4, .sgl = page}, 0x0b},
        {{.opcode = 6, .sgl = admin.keyed(0, 4095), .word10 = 1}, 0x0f},
        {{.opcode = 2, .sgl = page, .word10 = 0x70}, 0x109},
        {{.opcode = 2, .sgl = page, .word10 = 0xffff0002, .word11 = 0xffff}, 0x02},
        {{.opcode = 2, .sgl = page, .word10 = 2, .word12 = 516}, 0x02},
        {{.opcode = 0x0a, .word10 = 0x7e}, 0x02},
        {{.opcode = 9, .word10 = 0x80000006}, 0x10d},
        {{.opcode = 9, .word10 = 7, .word11 = 0xffff}, 0x02},
        {{.opcode = 9, .word10 = 7}, 0x0c},
        {{.opcode = 0x7f, .nsid = 4, .word11 = 0}, 0x02},
        {{.opcode = 0x7f, .nsid = 0, .word11 = 0x1c}, 0x02},
    };
    for (std::size_t number = 0; number < cases.size(); ++number) {
        EXPECT_EQ(status_of(admin.execute(cases[number].first)), cases[number].second) << "case " << number;
    }
}

TEST_F(Target, EndsOnlyTheConnectionThatBreaksTheTransport) {
    const Command read = transfer(2, file_id, 0, 1);
    const std::vector<std::function<void(HostQueue&)>> offences{
        [&](HostQueue& queue) { queue.add(bytes_of(read).first(63)); },
        [&](HostQueue& queue) { queue.add({}); },
        [&](HostQueue& queue) { queue.add(bytes_of(read), std::array<std::byte, 4097>{}); },
        [&](HostQueue& queue) {
            queue.add(bytes_of(Command{.opcode = 1, .nsid = file_id, .sgl = Sgl::of_memory(4096, 512, 0x12345678)}));
        },
        [&](HostQueue& queue) {
            while (queue.room() != 0) { // the flushes wait for the disk, so these pile up
                queue.add(bytes_of(Command{.opcode = 0, .nsid = 0xffffffff}));
            }
        },
    };
    fill(file_id, 0, 1, 'a');
    std::uint32_t id = 1;
    for (const auto& offend : offences) {
        const auto queue = association->open_queue(++id, 16, 4096);
        offend(*queue);
        expect_ended(*queue);
        EXPECT_EQ(letters(file_id, 0, 1), "a");
    }
}

TEST_F(Target, AFloodEndsNoOtherConnection) {
    // Far more capsules than all of the lcore's receives, from a host that asked for a short queue.
    constexpr std::uint32_t flood = 2048;
    const Region memory = device.domain().allocate(sizeof(Command));
    const std::vector<Send> capsules(flood, {memory.buffer(0, sizeof(Command))});
    const QueueRequest request = HostQueue::request_for(2, depth);
    fill(ram_id, 0, 1, 'a');
    for (int round = 0; round < 3; ++round) {
        CompletionQueue cq = device.create_cq({.depth = flood});
        QueuePair qp = device.create_qp({.cq = cq, .send_depth = flood, .receive_depth = 0});
        connect(qp, host.address, {.private_data = bytes_of(request), .timeout = HostQueue::patience});
        qp.wait();
        paused = true; // as an lcore is when it has much else to do
        ASSERT_EQ(qp.post(capsules).taken, flood);
        io->add(bytes_of(transfer(2, ram_id, 0, 1)));
        io->submit();
        cq.wait(std::chrono::milliseconds(100));
        paused = false;
        EXPECT_EQ(status_of(io->next_response()), 0U);
        const auto deadline = Clock::now() + HostQueue::patience;
        while (qp.state() != State::closed && Clock::now() < deadline) {
            (void)cq.poll();
            std::this_thread::yield();
        }
        EXPECT_EQ(qp.state(), State::closed);
    }
    EXPECT_EQ(letters(ram_id, 0, 1), "a");
}

TEST_F(Target, FetchesALargeWriteAtAReadDepthOfOne) {
    HostQueue modest(device, host.address, HostQueue::request_for(2, depth), 1 << 20, {.read_depth = 1});
    ASSERT_EQ(status_of(send_connect(modest, host, 2, depth, association->controller_id())), 0U);
    std::memset(modest.data().data(), 'm', 1 << 20);
    // Clearing 2 MiB takes the target 8 turns. The write's 16 READs outlast that only if they go one at a time.
    modest.add(bytes_of(Command{.opcode = 8, .id = 1, .nsid = ram_id, .word10 = 4096, .word12 = 4095}));
    modest.add(
        bytes_of(Command{.opcode = 1, .id = 2, .nsid = ram_id, .sgl = modest.keyed(0, 1 << 20), .word12 = 2047}));
    modest.submit();
    std::vector<unsigned> answered;
    for (const auto deadline = Clock::now() + HostQueue::patience; answered.size() < 2 && Clock::now() < deadline;) {
        for (const Response& response : modest.poll()) {
            answered.push_back(response.command_id);
        }
        std::this_thread::yield();
    }
    EXPECT_EQ(answered, (std::vector{1U, 2U}));
    EXPECT_EQ(letters(ram_id, 0, 2048), std::string(2048, 'm'));
}

TEST_F(Target, NoAbandonedCommandOvertakesTheNextConnection) {
    // Each of these clears the namespace 256 times over, which takes many turns.
    std::array<DatasetRange, 256> ranges{};
    ranges.fill({0, disk_blocks, 0});
    const Command clear{.opcode = 9, .nsid = ram_id, .sgl = Sgl::of_capsule(0, 4096), .word10 = 255, .word11 = 4};
    io->add(bytes_of(clear), bytes_of(ranges));
    io->add(bytes_of(clear), bytes_of(ranges));
    std::unique_ptr<HostQueue> next = association->open_queue(2, depth, 1 << 20);
    ASSERT_EQ(status_of(io->execute({.opcode = 0, .nsid = ram_id})), 0U) << "they have begun";
    io->add({});
    expect_ended(*io);

    io = std::move(next);
    fill(ram_id, 0, 2048, 'n');
    const auto deadline = Clock::now() + HostQueue::patience;
    while (!logged("shorter than a command") && Clock::now() < deadline) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    EXPECT_EQ(letters(ram_id, 0, 2048), std::string(2048, 'n'));
}

TEST_F(Target, RejectsAQueuePastItsLimits) {
    const auto refusal = [&](const QueueRequest& request) {
        return error_of([&] { const HostQueue queue(device, host.address, request, 4096); });
    };
    const auto says = [](const std::string& text, const char* part) { return text.find(part) != std::string::npos; };
    EXPECT_PRED2(says, refusal({.format = 1}), "not NVMe over Fabrics");
    EXPECT_PRED2(says, refusal(HostQueue::request_for(8, depth)), "io_queues");
    EXPECT_PRED2(says, refusal(HostQueue::request_for(2, depth + 1)), "queue_depth");
    EXPECT_PRED2(says, refusal({.receive_depth = 4, .send_depth_less_one = 7}), "fewer receives");
    std::vector<HostQueue> rest;
    while (rest.size() < 6) {
        rest.push_back(bare_queue(0));
    }
    EXPECT_PRED2(says, refusal(HostQueue::request_for(0, depth)), "max_connections");
}

TEST_F(Target, ChecksEveryFieldOfAConnect) {
    const std::uint16_t ours = association->controller_id();
    HostQueue admin = bare_queue(0);
    HostQueue second = bare_queue(2);
    HostQueue twin = bare_queue(1);
    const auto as = [&](const std::string& subsystem, const std::string& name) {
        return HostSettings{.subsystem_nqn = subsystem, .host_nqn = name};
    };
    const auto invalid = [](const Response& response) { return status_of(response) == 0x182 ? response.result : 0; };
    EXPECT_EQ(status_of(admin.execute({.opcode = 0x18})), 0x0cU);
    EXPECT_EQ(status_of(admin.execute({.opcode = 0x7f, .nsid = 1, .sgl = admin.keyed(0, 1024), .word10 = 1})), 0x180U);
    EXPECT_EQ(status_of(send_connect(admin, as(disk_nqn, "nqn.stranger"), 0, depth, 0xffff)), 0x184U);
    EXPECT_EQ(invalid(send_connect(admin, as("nqn.wrong", other_host), 0, depth, 0xffff)), 0x10100U);
    EXPECT_EQ(invalid(send_connect(admin, as(disk_nqn, std::string(256, 'x')), 0, depth, 0xffff)), 0x10200U);
    EXPECT_EQ(invalid(send_connect(admin, host, 1, depth, 0xffff)), 42U);
    EXPECT_EQ(invalid(send_connect(admin, host, 0, depth + 1, 0xffff)), 44U);
    EXPECT_EQ(invalid(send_connect(admin, host, 0, depth, ours)), 0x10010U);
    EXPECT_EQ(invalid(send_connect(second, host, 2, depth, 0x4242)), 0x10010U);
    EXPECT_EQ(invalid(send_connect(second, as(disk_nqn, other_host), 2, depth, ours)), 0x10200U);
    EXPECT_EQ(status_of(send_connect(twin, host, 1, depth, ours)), 0x0cU);

    const Response connected = send_connect(admin, host, 0, depth, 0xffff);
    ASSERT_EQ(status_of(connected), 0U);
    EXPECT_EQ(status_of(admin.execute({.opcode = 0x18})), 0x0cU) << "it is not enabled yet";
    EXPECT_EQ(status_of(send_connect(second, host, 2, depth, static_cast<std::uint16_t>(connected.result))), 0x0cU);
}

TEST_F(Target, ShowsTheSubsystemOnlyToAllowedHosts) {
    for (const auto& [name, entries] : {std::pair{other_host, 1U}, {"nqn.stranger", 0U}}) {
        Association discovery(device, {host.address, "nqn.2014-08.org.nvmexpress.discovery", name});
        HostQueue& admin = discovery.admin();
        ASSERT_EQ(status_of(admin.execute({.opcode = 2, .sgl = admin.keyed(0, 2048), .word10 = 511 << 16 | 0x70})), 0U);
        EXPECT_EQ(load<std::uint64_t>(admin.data(), 8), entries);
        EXPECT_EQ(reinterpret_cast<const char*>(&admin.data()[1280]), entries != 0 ? disk_nqn : "");
    }
}

TEST_F(Target, ZeroesAndDeallocatesExactlyWhatWasNamed) {
    for (const std::uint32_t nsid : {file_id, ram_id}) {
        fill(nsid, 0, 2048, 'a');
        EXPECT_EQ(status_of(io->execute({.opcode = 8, .nsid = nsid, .word10 = 1, .word12 = 1 | 1 << 30})), 0U);
        EXPECT_EQ(status_of(io->execute({.opcode = 8, .nsid = nsid, .word10 = 5, .word12 = 1 << 25})), 0U);
        std::array<DatasetRange, 3> ranges{{{0, 2, 7}, {0, 0, 0}, {0, 1, disk_blocks}}};
        const Command deallocate{.opcode = 9, .nsid = nsid, .sgl = Sgl::of_capsule(0, 48), .word10 = 2, .word11 = 4};
        EXPECT_EQ(status_of(io->execute(deallocate, bytes_of(ranges))), 0x80U);
        EXPECT_EQ(letters(nsid, 0, 12), "a00aa0aaaaaa");
        ranges[2] = {0, 2036, 11};
        EXPECT_EQ(status_of(io->execute(deallocate, bytes_of(ranges))), 0U);
        EXPECT_EQ(letters(nsid, 0, 2048), std::string("a00aa0a00aa").append(2036, '0').append("a"));
    }
    struct stat status {};
    ASSERT_EQ(stat(path.c_str(), &status), 0);
    EXPECT_EQ(status.st_size, disk_blocks * 512);
    EXPECT_LT(status.st_blocks, 1024) << "the file has no hole";
}

TEST_F(Target, ServesOthersWhileOneHostTakesNoData) {
    Association other(device, {host.address, disk_nqn, other_host});
    std::vector<std::unique_ptr<HostQueue>> stalled;
    for (std::uint32_t queue = 1; queue <= 4; ++queue) {
        stalled.push_back(other.open_queue(queue, depth, 1 << 20));
    }
    for (const auto& queue : stalled) {
        for (std::uint16_t id = 0; id < 4; ++id) {
            queue->add(
                bytes_of(Command{.opcode = 2, .id = id, .nsid = 1, .sgl = queue->keyed(0, 1 << 20), .word12 = 2047}));
        }
        queue->submit();
    }
    fill(file_id, 0, 2048, 'b');
    EXPECT_EQ(letters(file_id, 0, 2048), std::string(2048, 'b'));
    EXPECT_FALSE(logged("ended")) << "we were served only once it was cut off";
}

TEST_F(Target, SleepsWhileItsHostsAreIdle) {
    EXPECT_EQ(letters(file_id, 0, 1), "0");
    // Asleep, it makes a few turns a second. It must reach that, and an lcore that is merely starved makes none.
    std::uint64_t made = 0;
    for (int tries = 0; tries < 100 && (made == 0 || made > 20); ++tries) {
        const std::uint64_t before = turns;
        std::this_thread::sleep_for(std::chrono::milliseconds(300));
        made = turns - before;
    }
    EXPECT_TRUE(made != 0 && made <= 20) << made;
    EXPECT_EQ(letters(file_id, 0, 1), "0");
}

TEST_F(Target, AnnouncesAResizedFileThroughAHeldRequest) {
    HostQueue& admin = association->admin();
    ASSERT_EQ(status_of(admin.execute({.opcode = 9, .word10 = 0x0b, .word11 = 0x100})), 0U);
    for (std::uint16_t id = 1; id <= 4; ++id) {
        admin.add(bytes_of(Command{.opcode = 0x0c, .id = id}));
    }
    const Response fifth = admin.execute({.opcode = 0x0c, .id = 5});
    EXPECT_EQ(fifth.command_id, 5);
    EXPECT_EQ(status_of(fifth), 0x105U);

    ASSERT_EQ(truncate(path.c_str(), 2 * disk_blocks * 512), 0);
    EXPECT_EQ(admin.next_response().result, 0x040002U);
    EXPECT_EQ(status_of(log_page(4, 4096, 2)), 2U); // a refusal must not empty the log
    ASSERT_EQ(status_of(log_page(4, 4096)), 0U);
    EXPECT_EQ(load<std::uint64_t>(admin.data()), file_id);
    EXPECT_EQ(load<std::uint64_t>(association->identify(0, file_id)), 2 * disk_blocks);
    EXPECT_EQ(letters(file_id, 2 * disk_blocks - 1, 1), "0");
}

TEST_F(Target, LogsAFailedFlushOfAllWithoutBlamingANamespaceThatDoesNotExist) {
    const Descriptor broken(open("/dev/null", O_RDWR)); // it fails every sync
    for (const auto& link : std::filesystem::directory_iterator("/proc/self/fd")) {
        if (std::error_code gone; std::filesystem::equivalent(link, path, gone)) {
            ASSERT_GE(dup2(broken.get(), std::stoi(link.path().filename())), 0);
        }
    }
    EXPECT_EQ(status_of(io->execute({.opcode = 0, .nsid = 0xffffffff})), 0x280U);
    const auto deadline = Clock::now() + HostQueue::patience;
    while (!logged("Write Fault") && Clock::now() < deadline) {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    EXPECT_TRUE(logged("a flush of all namespaces failed: Write Fault"));
}

TEST_F(Target, CountsTrafficInTheHealthLogAndLeaksNothingPastIt) {
    fill(file_id, 0, 1001, 'c');
    EXPECT_EQ(letters(ram_id, 0, 1), "0");
    ASSERT_EQ(status_of(log_page(2, 4096, 32)), 0U);
    const auto log = association->admin().data();
    EXPECT_EQ((load<std::array<std::uint64_t, 8>>(log)), (std::array<std::uint64_t, 8>{1, 0, 2, 0, 1, 0, 1, 0}));
    EXPECT_EQ(std::count(log.begin() + 64, log.end(), std::byte{}), 4096 - 64);
}

TEST_F(Target, EndsAControllerWhoseKeepAliveRunsOut) {
    ASSERT_EQ(status_of(association->admin().execute({.opcode = 9, .word10 = 0x0f, .word11 = 100})), 0U);
    expect_ended(association->admin());
    expect_ended(*io);
}

TEST_F(Target, DropsIoQueuesOnAResetAndStartsAfresh) {
    HostQueue& admin = association->admin();
    ASSERT_EQ(status_of(admin.execute({.opcode = 9, .word10 = 6, .word11 = 0})), 0U);
    EXPECT_EQ(admin.execute({.opcode = 0x0a, .word10 = 6}).result, 0U);
    association->configure(0);
    expect_ended(*io);
    association->configure(1);
    EXPECT_EQ(admin.execute({.opcode = 0x0a, .word10 = 6}).result, 1U);
    io = association->open_queue(2, depth, 4096);
    EXPECT_EQ(letters(ram_id, 0, 1), "0");
    association->configure(0x4001);
    EXPECT_EQ(admin.execute({.opcode = 0x7f, .nsid = 4, .word11 = 0x1c}).result, 9U);
}

} // namespace
} // namespace rdmadev::nvmf
