// SPDX-License-Identifier: BSD-3-Clause
// It takes the conformance suite's options, so that it can run on any device.
#include "options.hpp"

#include <rdmadev/cm.hpp>
#include <rdmadev/memory.hpp>
#include <rdmadev/runtime.hpp>

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <rte_malloc.h>
#include <rte_mbuf.h>
#include <sys/mman.h>

#include <random>
#include <thread>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations" // rte_pktmbuf_pool_create_extbuf, in DPDK 22.11

namespace rdmadev {
namespace {

using conformance::options;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Mempool = std::unique_ptr<rte_mempool, void (*)(rte_mempool*)>;

constexpr std::size_t page = 4096;
constexpr std::size_t mebibyte = 1 << 20;

class Mapping {
public:
    explicit Mapping(std::size_t size)
        : size_(size), start_(static_cast<char*>(mmap(nullptr, size, PROT_READ | PROT_WRITE,
                                                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {}
    Mapping(const Mapping&) = delete;
    Mapping& operator=(const Mapping&) = delete;
    ~Mapping() { munmap(start_, size_); }

    [[nodiscard]] char* at(std::size_t offset) const { return start_ + offset; }

private:
    std::size_t size_;
    char* start_;
};

Mempool own(rte_mempool* pool) {
    return {pool, rte_mempool_free};
}

Mempool plain_pool(const char* name) {
    return own(rte_pktmbuf_pool_create(name, 63, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY));
}

Mempool pool_on(const std::vector<std::span<char>>& chunks, unsigned object_size) {
    Mempool pool = own(
        rte_mempool_create_empty("chunks", 1 << 16, object_size, 0, 0, SOCKET_ID_ANY, RTE_MEMPOOL_F_NO_IOVA_CONTIG));
    for (const std::span<char> chunk : chunks) {
        EXPECT_GT(rte_mempool_populate_iova(pool.get(), chunk.data(), RTE_BAD_IOVA, chunk.size(), nullptr, nullptr), 0);
    }
    return pool;
}

rte_mbuf* mbuf_with(rte_mempool* pool, std::string_view text) {
    rte_mbuf* mbuf = rte_pktmbuf_alloc(pool);
    text.copy(rte_pktmbuf_append(mbuf, static_cast<std::uint16_t>(text.size())), text.size());
    return mbuf;
}

rte_mbuf* chain_of(std::initializer_list<rte_mbuf*> segments) {
    for (rte_mbuf* segment : std::span(segments).subspan(1)) {
        rte_pktmbuf_chain(*segments.begin(), segment);
    }
    return *segments.begin();
}

std::string text_of(const rte_mbuf* chain) {
    std::string text;
    for (const rte_mbuf* segment = chain; segment != nullptr; segment = segment->next) {
        text.append(rte_pktmbuf_mtod(segment, const char*), segment->data_len);
    }
    EXPECT_EQ(text.size(), chain->pkt_len);
    return text;
}

/// Two connected QPs on one CQ.
struct Link {
    Link() {
        Listener listener(device, options().fabric == Fabric::shared_memory ? fmt::format("memory-test-{}", getpid())
                                                                            : options().host + ":0");
        connect(sender, listener.address());
        listener.wait(std::chrono::seconds(20)).value().accept(receiver);
        sender.wait();
        receiver.wait();
    }

    /// Polls until `count` requests are back, frees what was sent, and returns what was received.
    std::vector<std::string> finish(std::size_t count) {
        std::vector<std::string> messages;
        const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
        for (; count != 0 && std::chrono::steady_clock::now() < deadline; std::this_thread::yield()) {
            for (const Completion& done : cq.poll()) {
                EXPECT_TRUE(done.ok()) << to_string(done.status);
                if (done.kind == Kind::receive && done.ok()) {
                    messages.push_back(text_of(received_mbuf(done)));
                }
                for (const std::uint64_t context : done.contexts()) {
                    rte_pktmbuf_free(mbuf_of(context));
                    --count;
                }
            }
        }
        EXPECT_EQ(count, 0);
        return messages;
    }

    /// Sends `chain` into `target`, and returns what arrived.
    std::string carry(const MemoryKeys& keys, rte_mbuf* chain, rte_mbuf* target) {
        MbufRequests requests(keys, {.max_segments = 4});
        EXPECT_EQ(receiver.post(requests.scatter_receives({&target, 1})).taken, 1) << requests.refusal();
        EXPECT_EQ(sender.post(requests.requests({&chain, 1})).taken, 1) << requests.refusal();
        return finish(2).at(0);
    }

    Device device = Device::open(options().device);
    CompletionQueue cq = device.create_cq();
    QueuePair sender = device.create_qp({.cq = cq, .max_gather = 4});
    QueuePair receiver = device.create_qp({.cq = cq, .max_scatter = 4});
};

class Memory : public testing::Test {
protected:
    static void SetUpTestSuite() {
        // Unless a region comes first, DPDK's mlx5 plug-in turns on libibverbs' fork protection, which reads
        // /proc/self/smaps for each of the hundreds here.
        (void)Device::open(options().device).domain().allocate(1);
        runtime.emplace();
    }
    static void TearDownTestSuite() { runtime.reset(); }

    [[nodiscard]] const Domain& domain() const { return link.device.domain(); }
    [[nodiscard]] MemoryKeys external(char* start, std::size_t size) const {
        return MemoryKeys(domain().register_memory(start, size));
    }

    /// Changes the byte, and has the device carry it with the key that covers it.
    void expect_sendable(const MemoryKeys& keys, char* byte) {
        *byte = static_cast<char>('a' + sent++ % 26);
        rte_mbuf* target = rte_pktmbuf_alloc(inboxes.mempool());
        ASSERT_EQ(link.receiver.post(MbufRequests(inboxes.keys()).receives({&target, 1})).taken, 1);
        const Send send{keys.buffer(byte, 1).value()};
        ASSERT_EQ(link.sender.post(std::span(&send, 1)).taken, 1);
        EXPECT_THAT(link.finish(2), testing::ElementsAre(std::string(1, *byte)));
    }

    static inline std::optional<Runtime> runtime;
    Link link;
    Pool inboxes = Pool::of_mbufs(link.device, {.count = 1});
    unsigned sent = 0;
};

TEST_F(Memory, FindsTheRightKeyAtEveryEdgeAndNoneAcrossOne) {
    const Mapping memory(5 * page);
    MemoryKeys keys;
    std::vector<std::uint32_t> key;
    for (const std::size_t first_page : {3, 0, 1}) {
        Region region = domain().register_memory(memory.at(first_page * page), page);
        key.push_back(region.buffer(0, 1).key);
        keys.add(MemoryKeys(std::move(region)));
    }
    const auto key_at = [&](std::size_t offset, std::uint32_t length) {
        const std::optional<Buffer> buffer = keys.buffer(memory.at(offset), length);
        return buffer ? std::int64_t{buffer->key} : -1;
    };
    EXPECT_EQ(key_at(0, page), key[1]);
    EXPECT_EQ(key_at(page - 1, 1), key[1]);
    EXPECT_EQ(key_at(page, 1), key[2]);
    EXPECT_EQ(key_at(2 * page - 1, 1), key[2]);
    EXPECT_EQ(key_at(4 * page - 1, 1), key[0]);
    EXPECT_EQ(key_at(page - 1, 2), -1);
    EXPECT_EQ(key_at(2 * page, 1), -1);
    EXPECT_EQ(key_at(3 * page - 1, 1), -1);
    EXPECT_EQ(key_at(4 * page, 1), -1);
    EXPECT_EQ(key_at(3 * page, UINT32_MAX), -1);
    EXPECT_FALSE(keys.buffer(nullptr, 1));
    for (const std::size_t first_page : {0, 1, 3}) {
        expect_sendable(keys, memory.at(first_page * page));
        expect_sendable(keys, memory.at(first_page * page + page - 1));
    }
}

TEST_F(Memory, AgreesWithAPlainSearchWhenRegionsOverlap) {
    const Mapping memory(2048);
    std::mt19937 random(21);
    MemoryKeys keys;
    std::map<std::uint32_t, std::pair<std::size_t, std::size_t>> ranges;
    for (int made = 0; made < 24; ++made) {
        const std::size_t start = random() % 1024;
        Region region = domain().register_memory(memory.at(start), 1 + random() % 120);
        ranges[region.buffer(0, 1).key] = {start, start + region.size()};
        keys.add(MemoryKeys(std::move(region)));
    }
    for (std::size_t start = 0; start < 1200; ++start) {
        const auto length = static_cast<std::uint32_t>(random() % 64);
        const auto holds = [&](const auto& one) {
            return one.second.first <= start && start + length <= one.second.second;
        };
        const std::optional<Buffer> found = keys.buffer(memory.at(start), length);
        ASSERT_EQ(found.has_value(), std::any_of(ranges.begin(), ranges.end(), holds)) << start << "+" << length;
        ASSERT_TRUE(!found || holds(*ranges.find(found->key)));
    }
}

TEST_F(Memory, CoversAChunkThatCrossesAHugepageAndNothingBesideIt) {
    const Mapping memory(6 * mebibyte);
    char* aligned = RTE_PTR_ALIGN_CEIL(memory.at(0), 2 * mebibyte);
    char* chunk = aligned + 3 * mebibyte / 2;
    const Mempool pool = pool_on({{chunk, mebibyte}}, 2048);
    const MemoryKeys keys = register_pool(domain(), pool.get());
    EXPECT_TRUE(keys.buffer(chunk, mebibyte));
    EXPECT_FALSE(keys.buffer(chunk - 1, 1));
    EXPECT_FALSE(keys.buffer(chunk + mebibyte, 1));
    expect_sendable(keys, chunk);
    expect_sendable(keys, chunk + mebibyte - 1);
}

TEST_F(Memory, RegistersAPoolOf513PiecesAndJoinsThoseThatTouch) {
    const Mapping memory(513 * 3 * page);
    std::vector<std::span<char>> chunks;
    for (std::size_t piece = 0; piece < 513; ++piece) {
        chunks.emplace_back(memory.at((piece * 3 + 1) * page), page);
        chunks.emplace_back(memory.at(piece * 3 * page), page);
    }
    const Mempool pool = pool_on(chunks, 2048);
    const MemoryKeys keys = register_pool(domain(), pool.get());
    for (std::size_t piece = 0; piece < 513; ++piece) {
        ASSERT_TRUE(keys.buffer(memory.at(piece * 3 * page), 2 * page));
        ASSERT_FALSE(keys.buffer(memory.at((piece * 3 + 2) * page), 1));
        expect_sendable(keys, memory.at((piece * 3 + 2) * page - 1));
    }
}

TEST_F(Memory, ReachesTheLastByteOfAFiveGibibytePoolOrNamesTheLimit) {
    constexpr std::size_t size = 5120 * mebibyte;
    const Mapping memory(size);
    const Mempool pool = pool_on({{memory.at(0), size}}, 64 * mebibyte);
    if (const std::uint64_t limit = link.device.capabilities().max_region_size; limit < size) {
        EXPECT_THAT([&] { (void)register_pool(domain(), pool.get()); },
                    ThrowsMessage<Error>(HasSubstr(std::to_string(limit))));
    } else {
        expect_sendable(register_pool(domain(), pool.get()), memory.at(size - 1));
    }
}

TEST_F(Memory, NamesTheLimitThatAPoolIsPast) {
    const std::uint64_t limit = link.device.capabilities().max_region_size;
    if (limit == UINT64_MAX) {
        GTEST_SKIP() << "the device takes a region of any size";
    }
    const Mapping memory(page);
    const Mempool pool = pool_on({{memory.at(0), page}}, 2048);
    STAILQ_FIRST(&pool->mem_list)->len = limit + 1; // no machine has the memory for a real one
    EXPECT_THAT([&] { (void)register_pool(domain(), pool.get()); },
                ThrowsMessage<Error>(testing::AllOf(HasSubstr("mempool 'chunks'"), HasSubstr(std::to_string(limit)))));
    EXPECT_THAT([&] { (void)register_pool(domain(), pool_on({}, 64).get()); },
                ThrowsMessage<Error>(HasSubstr("mempool")));
}

TEST_F(Memory, ReceivesIntoPinnedExternalBuffers) {
    const Mapping memory(16 * page);
    const std::array<rte_pktmbuf_extmem, 2> areas{
        {{memory.at(0), RTE_BAD_IOVA, 4 * page, 2048}, {memory.at(8 * page), RTE_BAD_IOVA, 4 * page, 2048}}};
    const Mempool pool = own(rte_pktmbuf_pool_create_extbuf("pinned", 16, 0, 0, 2000, SOCKET_ID_ANY, areas.data(), 2));
    const MemoryKeys keys = register_pool(domain(), pool.get());
    EXPECT_TRUE(keys.buffer(memory.at(0), 4 * page - 48) && keys.buffer(memory.at(8 * page), 4 * page - 48));
    EXPECT_FALSE(keys.buffer(memory.at(6 * page), 1));
    for (int round = 0; round < 8; ++round) {
        rte_mbuf* target = rte_pktmbuf_alloc(pool.get());
        EXPECT_FALSE(keys.buffer(target, 1));
        EXPECT_EQ(link.carry(keys, mbuf_with(pool.get(), "pinned"), target), "pinned");
    }
}

TEST_F(Memory, RegistersAPoolInAnExternalHeap) {
    const Mapping memory(4 * mebibyte);
    ASSERT_EQ(rte_malloc_heap_create("outside"), 0);
    ASSERT_EQ(rte_malloc_heap_memory_add("outside", memory.at(0), 4 * mebibyte, nullptr, 0, page), 0);
    {
        const Mempool pool =
            own(rte_pktmbuf_pool_create("heap", 63, 0, 0, 2048, rte_malloc_heap_get_socket("outside")));
        ASSERT_TRUE(pool);
        const MemoryKeys keys = register_pool(domain(), pool.get());
        EXPECT_EQ(link.carry(keys, mbuf_with(pool.get(), "heap"), rte_pktmbuf_alloc(pool.get())), "heap");
    }
    EXPECT_EQ(rte_malloc_heap_memory_remove("outside", memory.at(0), 4 * mebibyte), 0);
    EXPECT_EQ(rte_malloc_heap_destroy("outside"), 0);
}

TEST_F(Memory, KeysFollowTheDataOfDirectIndirectAndAttachedSegments) {
    const Mempool pool = plain_pool("data");
    const Mempool headers = plain_pool("unregistered");
    const Mapping outside(page);
    std::string_view("attached").copy(outside.at(0), 8);
    rte_mbuf_ext_shared_info sharing{.free_cb = [](void*, void*) {}};
    rte_mbuf_ext_refcnt_set(&sharing, 1);
    rte_mbuf* attached = rte_pktmbuf_alloc(headers.get());
    rte_pktmbuf_attach_extbuf(attached, outside.at(0), RTE_BAD_IOVA, 8, &sharing);
    rte_pktmbuf_append(attached, 8);
    rte_mbuf* original = mbuf_with(pool.get(), "indirect ");
    rte_mbuf* chain = chain_of({mbuf_with(pool.get(), "direct "), rte_pktmbuf_alloc(headers.get()),
                                rte_pktmbuf_clone(original, headers.get()), attached});

    MemoryKeys keys = register_pool(domain(), pool.get());
    MbufRequests early(keys, {.max_segments = 3});
    EXPECT_TRUE(early.requests({&chain, 1}).empty());
    EXPECT_THAT(early.refusal(), HasSubstr(fmt::format("8 bytes at {}", static_cast<void*>(outside.at(0)))));
    EXPECT_TRUE(early.receives({&original, 1}).empty());
    EXPECT_THAT(early.refusal(), HasSubstr("shares its data"));

    keys.add(external(outside.at(0), page));
    EXPECT_EQ(link.carry(keys, chain, rte_pktmbuf_alloc(pool.get())), "direct indirect attached");
    rte_pktmbuf_free(original);
    EXPECT_TRUE(rte_mempool_full(pool.get()) && rte_mempool_full(headers.get()));
}

TEST_F(Memory, ABurstStopsAtTheMbufThatItCannotTake) {
    const Pool pool = Pool::of_mbufs(link.device, {.count = 16});
    const auto one = [&] { return mbuf_with(pool.mempool(), "x"); };
    const std::array mbufs{one(), one(), chain_of({one(), one(), one()}), one()};
    MbufRequests requests(pool.keys(), {.burst = 3, .max_segments = 2});
    EXPECT_EQ(requests.sends(mbufs).size(), 2);
    EXPECT_THAT(requests.refusal(), HasSubstr("chain of 3 segments"));
    EXPECT_EQ(requests.requests(mbufs).size(), 2);
    EXPECT_THAT(requests.refusal(), HasSubstr("max_segments is 2"));
    EXPECT_EQ(requests.writes(mbufs, std::array<Remote, 1>{}).size(), 1);
    EXPECT_THAT(requests.refusal(), HasSubstr("1 targets for 4 mbufs"));
    const std::vector<rte_mbuf*> many(5, mbufs[0]);
    EXPECT_EQ(requests.sends(many).size(), 3);
    EXPECT_STREQ(requests.refusal(), "");
}

TEST_F(Memory, ScattersAMessageAndFreesTheSegmentsThatItDidNotReach) {
    const Pool large = Pool::of_mbufs(link.device, {.count = 1});
    const Pool small = Pool::of_mbufs(link.device, {.count = 3, .size = 8});
    MemoryKeys keys = large.keys();
    keys.add(small.keys());
    for (std::size_t length = 0; length <= 24; ++length) {
        const std::string text = std::string("abcdefghijklmnopqrstuvwx").substr(0, length);
        const auto empty = [&] { return rte_pktmbuf_alloc(small.mempool()); };
        EXPECT_EQ(link.carry(keys, mbuf_with(large.mempool(), text), chain_of({empty(), empty(), empty()})), text);
        ASSERT_TRUE(rte_mempool_full(small.mempool()));
    }
}

TEST_F(Memory, PeersWriteToTheDataOfAPoolAndCannotReachItsHeaders) {
    for (const Sharing sharing : {Sharing::private_memory, Sharing::shareable}) {
        const Pool source = Pool::of_mbufs(link.device, {.count = 7, .private_size = 8, .sharing = sharing});
        const Pool open = Pool::of_mbufs(link.device, {.count = 7, .access = Access::remote_write, .sharing = sharing});
        rte_mbuf* target = mbuf_with(open.mempool(), ".....");
        rte_mbuf* written = mbuf_with(source.mempool(), "wrote");
        EXPECT_FALSE(open.keys().remote(target, 1));
        const Remote remote = open.keys().remote(rte_pktmbuf_mtod(target, void*), 5).value();
        ASSERT_EQ(link.sender.post(MbufRequests(source.keys()).writes({&written, 1}, {&remote, 1})).taken, 1);
        link.finish(1);
        expect_sendable(source.keys(), rte_pktmbuf_mtod(written, char*)); // on iWARP, only that shows the WRITE done
        EXPECT_EQ(text_of(target), "wrote");
    }
}

TEST_F(Memory, APoolOfBuffersHoldsEachOfThemWhole) {
    for (const std::uint32_t size : {1, 64, 4097, 1 << 20}) {
        const Pool pool = Pool::of_buffers(link.device, {.count = 5, .size = size});
        std::array<void*, 5> buffers{};
        ASSERT_EQ(rte_mempool_generic_get(pool.mempool(), buffers.data(), 5, nullptr), 0);
        for (const void* buffer : buffers) {
            EXPECT_TRUE(pool.keys().buffer(buffer, size));
        }
    }
}

TEST_F(Memory, RefusesAPoolThatCannotBe) {
    const auto refusal = [&](const PoolConfig& config, const char* text) {
        EXPECT_THAT([&] { (void)Pool::of_mbufs(link.device, config); }, ThrowsMessage<Error>(HasSubstr(text)));
    };
    refusal({.count = 0}, "count");
    refusal({.size = 65536}, "65407");
    refusal({.private_size = 3}, "multiple of 8");
    EXPECT_THAT([&] { (void)Pool::of_buffers(link.device, {.access = Access::remote_write}); },
                ThrowsMessage<Error>(HasSubstr("corrupt")));
}

TEST_F(Memory, RefusesToDeregisterAPoolWhileAReceiveHoldsItsMbuf) {
    const Mempool pool = plain_pool("busy");
    MemoryKeys keys = register_pool(domain(), pool.get());
    rte_mbuf* target = rte_pktmbuf_alloc(pool.get());
    rte_mbuf* message = mbuf_with(pool.get(), "late");
    ASSERT_EQ(link.receiver.post(MbufRequests(keys).receives({&target, 1})).taken, 1);
    EXPECT_THROW(keys.deregister(), Error);
    ASSERT_EQ(link.sender.post(MbufRequests(keys).sends({&message, 1})).taken, 1);
    EXPECT_THAT(link.finish(2), testing::ElementsAre("late"));
    keys.deregister();
    EXPECT_FALSE(keys.buffer(rte_pktmbuf_mtod(message, char*), 1));
}

TEST_F(Memory, TwoDevicesShareAPoolAndCloseInEitherOrder) {
    struct Port {
        explicit Port(rte_mempool* pool) : keys(register_pool(link.device.domain(), pool)) {}
        Link link;
        MemoryKeys keys;
    };
    for (const int first : {0, 1}) {
        const Mempool pool = plain_pool("shared");
        std::array ports{std::make_unique<Port>(pool.get()), std::make_unique<Port>(pool.get())};
        ports[first].reset();
        EXPECT_TRUE(plain_pool("another"));
        Port& left = *ports[1 - first];
        EXPECT_EQ(left.link.carry(left.keys, mbuf_with(pool.get(), "alive"), rte_pktmbuf_alloc(pool.get())), "alive");
        ports[1 - first].reset();
        EXPECT_TRUE(plain_pool("another"));
    }
}

} // namespace

int conformance::serve_as_peer() {
    return EXIT_FAILURE; // no test here has one
}

} // namespace rdmadev
