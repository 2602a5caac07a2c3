// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// Builds the ends of a run and connects them, with blocking calls, before any lcore polls.

#include "testpmd/end.hpp"

#include <rdmadev/cm.hpp>

#include <memory>
#include <optional>

namespace rdmadev::testpmd {

/// What this process holds of a run: one end, or both.
struct Ends {
    std::unique_ptr<CaptureReader> input;
    std::unique_ptr<End> initiator;
    std::unique_ptr<End> responder;
};

class Meeting {
public:
    /// Starts listening, if `wiring` says so.
    Meeting(const Device& device, Wiring wiring);

    [[nodiscard]] const Wiring& wiring() const noexcept { return wiring_; }

    /// Empty if a stop signal came first. What a listener throws as `connection_failed` concerns only that connector.
    [[nodiscard]] std::optional<Ends> arrange(const Settings& settings);

    /// Later connectors find nobody here.
    void stop_listening() { listener_.reset(); }

private:
    void check(const Settings& settings) const;
    void join_here(End& initiator, End& responder) const;
    [[nodiscard]] std::unique_ptr<End> call(const Plan& plan, CaptureReader* input) const;
    [[nodiscard]] std::unique_ptr<End> answer(const Settings& settings);

    const Device& device_;
    Wiring wiring_;
    std::optional<Listener> listener_;
};

} // namespace rdmadev::testpmd
