// SPDX-License-Identifier: BSD-3-Clause
// What starts in a ring's last slots goes on at its start. An access outside the ring meets a guard page.
#include "rig.hpp"

#include <fmt/format.h>

#include <random>

namespace rdmadev::rings {
namespace {

/// Bursts of up to this many, so that the unrolled and the vector loops meet the end at each of their steps.
constexpr std::size_t longest_burst = 20;

/// Posts requests that differ from all that an earlier lap left in the ring, and checks what the device finds.
class Poster {
public:
    Poster(const Family& family, const Shape& shape) : rig(family.make(shape)) {
        std::ranges::generate(payload_, [this] { return static_cast<char>(random_()); });
    }

    [[nodiscard]] Buffer buffer(std::size_t length) {
        return {&payload_[random_() % 4096], static_cast<std::uint32_t>(length),
                static_cast<std::uint32_t>(random_() % (1 << 24))};
    }

    /// Each is too long to be inlined.
    [[nodiscard]] std::vector<Buffer> buffers(std::size_t count) {
        std::vector<Buffer> list(count);
        std::ranges::generate(list, [this] { return buffer(1000 + random_() % 1000); });
        return list;
    }

    [[nodiscard]] Request request(Opcode opcode, const std::vector<Buffer>& list, Flags flags = Flags::none) {
        return {.opcode = opcode,
                .flags = flags,
                .buffers = list,
                .remote = {random_(), static_cast<std::uint32_t>(random_())},
                .context = random_()};
    }

    /// Offers them as `Any`.
    template <class Any = Request>
    void offer_sends(const std::vector<Request>& requests) {
        std::vector<Any> burst;
        for (const Request& each : requests) {
            if constexpr (std::is_same_v<Any, Request>) {
                burst.push_back(each);
            } else if constexpr (std::is_same_v<Any, Send>) {
                burst.push_back({*each.buffers.data, each.context});
            } else {
                burst.push_back({*each.buffers.data, each.remote, each.context});
            }
        }
        require(rig->offer(burst).taken == burst.size(), "a send was refused");
        for (const Request& each : requests) {
            const Work work = found(rig->next_send(), each.buffers, has(each.flags, Flags::inline_data));
            require(work.opcode == each.opcode, "the opcode is wrong");
            require(work.opcode == Opcode::send ||
                        (work.remote.address == each.remote.address && work.remote.key == each.remote.key),
                    "the remote address or key is wrong");
            due_.push_back({each.context, 0});
            if (work.signalled) {
                rig->complete_send(work);
            }
        }
    }

    /// Offers a receive for each list, as `Any`.
    template <class Any>
    void offer_receives(const std::vector<std::vector<Buffer>>& lists) {
        std::vector<Any> burst;
        for (const std::vector<Buffer>& list : lists) {
            if constexpr (std::is_same_v<Any, Receive>) {
                burst.push_back({list[0], random_()});
            } else {
                burst.push_back({list, random_()});
            }
        }
        require(rig->offer(burst).taken == burst.size(), "a receive was refused");
        for (std::size_t index = 0; index != burst.size(); ++index) {
            const auto length = static_cast<std::uint32_t>(lists[index].empty() ? 0 : random_() % 1000);
            due_.push_back({burst[index].context, length});
            rig->complete_receive(found(rig->next_receive(), lists[index], false), length);
        }
    }

    /// One poll must give back all that was offered, in order.
    void collect() {
        std::size_t next = 0;
        for (const Completion& done : rig->poll()) {
            for (const std::uint64_t context : done.contexts()) {
                require(done.ok() && next != due_.size() && due_[next].context == context &&
                            due_[next++].length == done.length,
                        "a completion is wrong");
            }
        }
        require(next == due_.size() && rig->host.failure == Status::success, "a completion is missing");
        due_.clear();
    }

    // These bring a ring to the slot that is `back` before its end.

    void lead_sends_to(std::size_t back) {
        lead(&Rig::send_place, back, [this](std::size_t gap) {
            offer_sends({request(Opcode::send, {buffer(rig->filler(gap))}, Flags::inline_data)});
        });
    }
    void lead_receives_to(std::size_t back) {
        lead(&Rig::receive_place, back, [this](std::size_t gap) { offer_empty_receives(gap); });
    }
    void lead_completions_to(std::size_t back) {
        lead(&Rig::completion_place, back, [this](std::size_t gap) { offer_empty_receives(gap); });
    }

    const std::unique_ptr<Rig> rig;

private:
    struct Due {
        std::uint64_t context;
        std::uint32_t length;
    };

    static Work found(std::optional<Work> work, BufferList posted, bool must_be_inline) {
        require(work.has_value(), "a descriptor was not published");
        if (must_be_inline || !work->inline_data.empty()) {
            std::string message;
            for (const Buffer& piece : posted.view()) {
                message.append(static_cast<const char*>(piece.address), piece.length);
            }
            require(work->buffers.empty() && work->inline_data == message, "the inline data is wrong");
        } else {
            require(work->buffers.size() == posted.count &&
                        (posted.count == 0 ||
                         std::memcmp(work->buffers.data(), posted.data, posted.count * sizeof(Buffer)) == 0),
                    "the list of buffers is wrong");
        }
        return std::move(*work);
    }

    void offer_empty_receives(std::size_t most) {
        offer_receives<ScatterReceive>(std::vector<std::vector<Buffer>>(std::min<std::size_t>(most, rig->shape.depth)));
    }

    template <class Step>
    void lead(Place (Rig::*place)() const, std::size_t back, const Step& step) {
        const auto gap = [&] { return (*rig.*place)().gap_to(back); };
        for (std::size_t steps = 0; gap() != 0; ++steps) {
            require(steps < 10'000, "the ring does not come round");
            step(gap());
            collect();
        }
    }

    std::mt19937_64 random_{1};
    std::array<char, 8192> payload_{};
    std::vector<Due> due_;
};

/// Runs `post` from the last slot, the one before, and so on, until what it posts ends before the ring does.
template <class Post>
void from_each_last_send_slot(Poster& poster, const Post& post) {
    for (std::size_t back = 1; back <= poster.rig->send_place().slots; ++back) {
        poster.lead_sends_to(back);
        post();
        poster.collect();
        if (const Place place = poster.rig->send_place(); place.next > place.slots - back) {
            break;
        }
    }
}

template <class Typed>
void post_typed_burst(Poster& poster, std::size_t count, std::size_t length) {
    std::vector<std::vector<Buffer>> lists(count);
    std::vector<Request> burst;
    for (std::vector<Buffer>& list : lists) {
        list = {poster.buffer(length)};
        burst.push_back(poster.request(driver::opcode_of<Typed>, list));
    }
    poster.offer_sends<Typed>(burst);
}

// The tests of sends have an SRQ, because pvrdma's receive ring would lie where the guard should.

TEST_P(Rings, InlineDataOfEveryLengthGoesOnAtTheStart) {
    const std::uint32_t most = GetParam().max_inline;
    Poster poster(GetParam(), {.max_buffers = 3, .max_inline = most, .shared = true});
    for (std::uint32_t length = 0; length <= most; ++length) {
        SCOPED_TRACE(length);
        from_each_last_send_slot(poster, [&] {
            poster.offer_sends({poster.request(Opcode::send, {poster.buffer(length)}, Flags::inline_data)});
        });
        from_each_last_send_slot(poster, [&] {
            const std::vector pieces{poster.buffer(length / 3), poster.buffer(length / 2),
                                     poster.buffer(length - length / 3 - length / 2)};
            poster.offer_sends({poster.request(Opcode::write, pieces, Flags::inline_data)});
        });
        for (const auto post : {post_typed_burst<Send>, post_typed_burst<Write>}) {
            from_each_last_send_slot(poster, [&] { post(poster, 1, std::max(length, 1U)); });
        }
    }
}

TEST_P(Rings, GatherListsOfEveryLengthGoOnAtTheStart) {
    for (const Edge edge : {Edge::end, Edge::start}) {
        const Family& family = GetParam();
        Poster poster(family, {32, family.max_buffers, family.max_inline, true, edge});
        for (std::uint32_t count = 0; count <= family.max_buffers; ++count) {
            SCOPED_TRACE(count);
            for (const Opcode opcode : {Opcode::send, Opcode::write}) {
                from_each_last_send_slot(poster, [&] {
                    poster.offer_sends({poster.request(opcode, poster.buffers(count)),
                                        poster.request(Opcode::read, poster.buffers(1))});
                });
            }
        }
    }
}

TEST_P(Rings, TypedBurstsGoOnAtTheStart) {
    Poster poster(GetParam(), {.depth = 32, .max_inline = std::min(GetParam().max_inline, 28U), .shared = true});
    for (const std::size_t count : {std::size_t{1}, std::size_t{2}, longest_burst}) {
        for (const std::size_t length : {16, 27, 1000}) {
            SCOPED_TRACE(fmt::format("{} of {} bytes", count, length));
            for (const auto post : {post_typed_burst<Send>, post_typed_burst<Write>, post_typed_burst<Read>}) {
                from_each_last_send_slot(poster, [&] { post(poster, count, length); });
            }
        }
    }
}

TEST_P(Rings, ReceivesOfEveryLengthGoOnAtTheStart) {
    for (const std::uint32_t most : {1U, GetParam().max_buffers}) {
        for (const auto& [shared, edge] : {std::pair(false, Edge::end), {false, Edge::start}, {true, Edge::end}}) {
            Poster poster(GetParam(), {32, most, 0, shared, edge});
            for (std::size_t back = 1; back <= longest_burst; ++back) {
                SCOPED_TRACE(fmt::format("{} before the end of {}", back, shared ? "an SRQ" : "an RQ"));
                for (std::uint32_t count = 0; count <= most && back <= most + 1; ++count) {
                    poster.lead_receives_to(back);
                    poster.offer_receives<ScatterReceive>({poster.buffers(count), poster.buffers(most)});
                    poster.collect();
                }
                for (const std::size_t count : {back, longest_burst + 1}) {
                    poster.lead_receives_to(back);
                    std::vector<std::vector<Buffer>> lists(count);
                    std::ranges::generate(lists, [&] { return poster.buffers(1); });
                    poster.offer_receives<Receive>(lists);
                    poster.collect();
                }
            }
        }
    }
}

TEST_P(Rings, RunsOfCqesAreReadUpToTheEndAndOnFromTheStart) {
    for (const Edge edge : {Edge::end, Edge::start}) {
        Poster poster(GetParam(), {.depth = 32, .edge = edge});
        const std::vector<Buffer> list = poster.buffers(1);
        for (std::size_t back = 1; back <= 10; ++back) {
            for (const std::size_t count : {back, back + 1, longest_burst}) {
                SCOPED_TRACE(fmt::format("{} from {} before the end", count, back));
                poster.lead_completions_to(back);
                poster.offer_receives<Receive>(std::vector(count, list));
                poster.collect();

                poster.lead_completions_to(back);
                std::vector<Request> sends(count);
                std::ranges::generate(sends, [&] { return poster.request(Opcode::send, list, Flags::signal); });
                poster.offer_sends(sends);
                poster.collect();
                ASSERT_TRUE(poster.rig->poll().empty());
            }
        }
    }
}

} // namespace
} // namespace rdmadev::rings
