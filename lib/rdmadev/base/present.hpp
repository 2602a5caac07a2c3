// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev/error.hpp>

#include <string>

namespace rdmadev::base {

/// What is behind a public handle. `handle` reads like "a Listener".
template <class Pointer>
auto& present(const Pointer& body, const char* handle) {
    if (!body) {
        throw Error(ErrorCode::wrong_state, std::string(handle) + " is empty, or has been moved from",
                    "Use the handle that it moved to.");
    }
    return *body;
}

} // namespace rdmadev::base
