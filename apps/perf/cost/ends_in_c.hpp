// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "perf/cost/subjects.hpp"

#include <rdmadev/rdmadev.h>

#include <bit>
#include <string>

namespace rdmadev::perf::cost {

/// Both ends of a cell's connections, through the C interface. What dresses it as the C++ one is inline.
class EndsInC {
    using OwnedKeys = verbs::Owned<rdmadev_keys, rdmadev_keys_destroy>;

public:
    struct Cq : verbs::Owned<rdmadev_cq, rdmadev_cq_destroy> {
        std::span<const Completion> poll(std::uint32_t budget = 64) noexcept {
            const rdmadev_completion* first;
            const std::uint32_t count = rdmadev_cq_poll(get(), &first, budget);
            return {reinterpret_cast<const Completion*>(first), count};
        }
    };

    struct Qp : verbs::Owned<rdmadev_qp, rdmadev_qp_destroy> {
        Burst post(std::span<const Send> all) noexcept { return call(rdmadev_qp_send, all); }
        Burst post(std::span<const Write> all) noexcept { return call(rdmadev_qp_write, all); }
        Burst post(std::span<const Receive> all) noexcept { return call(rdmadev_qp_receive, all); }
        Burst post(std::span<const Request> all) noexcept { return call(rdmadev_qp_request, all); }

    private:
        template <class InC, class InCpp>
        Burst call(rdmadev_burst (*burst)(rdmadev_qp*, const InC*, std::uint32_t, bool), std::span<InCpp> all) {
            const auto count = static_cast<std::uint32_t>(all.size());
            return std::bit_cast<Burst>(burst(get(), reinterpret_cast<const InC*>(all.data()), count, true));
        }
    };

    EndsInC(const std::string& device_name, const Cell& cell, Workload& workload) {
        make(device_, rdmadev_device_open, device_name.c_str());
        const std::span from = workload.source(), to = workload.target();
        make(source_, rdmadev_register_memory, device_.get(), from.data(), from.size(), 0U);
        make(target_, rdmadev_register_memory, device_.get(), to.data(), to.size(),
             unsigned{RDMADEV_ACCESS_REMOTE_READ | RDMADEV_ACCESS_REMOTE_WRITE});
        rdmadev_remote remote;
        check(rdmadev_keys_remote(target_.get(), to.data(), 1, &remote));
        workload.build({key_of(source_, from.data()), key_of(target_, to.data()), remote.key});

        sender_cq = create_cq(cell.qps * cell.depth());
        target_cq = create_cq(cell.qps * (cell.depth() + 1));
        verbs::Owned<rdmadev_listener, rdmadev_listener_destroy> listener;
        make(listener, rdmadev_listener_create, device_.get(), (std::string(simulated_host) + ":0").c_str(), nullptr);
        for (std::uint32_t index = 0; index < cell.qps; ++index) {
            senders.push_back(create_qp(sender_cq, cell.depth(), 0, cell.max_inline()));
            targets.push_back(create_qp(target_cq, 1, cell.depth(), 0));
            connect(senders.back().get(), targets.back().get(), listener.get());
        }
    }

private:
    static int check(int result) {
        if (result < 0) {
            fail_round(rdmadev_last_error());
        }
        return result;
    }

    template <class Owner, class Create, class... Arguments>
    static void make(Owner& owner, Create create, Arguments... arguments) {
        typename Owner::pointer made = nullptr;
        check(create(arguments..., &made));
        owner.reset(made);
    }

    static std::uint32_t key_of(const OwnedKeys& keys, const void* address) {
        rdmadev_buffer buffer;
        check(rdmadev_keys_buffer(keys.get(), address, 1, &buffer));
        return buffer.key;
    }

    [[nodiscard]] Cq create_cq(std::uint32_t depth) const {
        rdmadev_cq_config config = rdmadev_cq_defaults();
        config.depth = depth;
        Cq cq;
        make(cq, rdmadev_cq_create, device_.get(), &config);
        return cq;
    }

    [[nodiscard]] Qp create_qp(const Cq& cq, std::uint32_t sends, std::uint32_t receives,
                               std::uint32_t max_inline) const {
        rdmadev_qp_config config = rdmadev_qp_defaults();
        config.send_depth = sends;
        config.receive_depth = receives;
        config.max_inline = max_inline;
        Qp qp;
        make(qp, rdmadev_qp_create, device_.get(), cq.get(), &config);
        return qp;
    }

    static void connect(rdmadev_qp* sender, rdmadev_qp* target, rdmadev_listener* listener) {
        rdmadev_connect_options patient = rdmadev_connect_defaults();
        patient.timeout_ms = static_cast<std::uint32_t>(connect_patience.count());
        check(rdmadev_connect(sender, rdmadev_listener_address(listener), &patient));
        rdmadev_connect_request* request = nullptr;
        if (check(rdmadev_listener_next(listener, patient.timeout_ms, &request)) == 0) {
            fail_round("a connection never came");
        }
        check(rdmadev_accept(target, request, &patient));
        check(rdmadev_qp_wait(sender));
        check(rdmadev_qp_wait(target));
    }

    verbs::Owned<rdmadev_device, rdmadev_device_close> device_;
    OwnedKeys source_;
    OwnedKeys target_;

public:
    // After the keys, since they must go first.
    Cq sender_cq;
    Cq target_cq;
    std::vector<Qp> senders;
    std::vector<Qp> targets;
};

} // namespace rdmadev::perf::cost
