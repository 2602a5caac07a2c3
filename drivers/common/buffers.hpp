// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev/requests.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace rdmadev::common {

/// Copies a list into scatter entries that are laid out as a `Buffer` is, and returns how many it has filled. Empty
/// buffers are left out: some devices read a length of 0 as 2 GiB, and Linux 6.1's siw oopses on one (siw_tx_hdt).
template <class Entry>
[[gnu::always_inline]] inline std::uint32_t copy_buffers(Entry* entries, std::span<const Buffer> buffers) noexcept {
    static_assert(sizeof(Buffer) == sizeof(Entry) && offsetof(Buffer, length) == offsetof(Entry, length) &&
                  offsetof(Buffer, key) == offsetof(Entry, lkey));
    std::uint32_t count = 0;
    for (const Buffer& buffer : buffers) {
        std::memcpy(&entries[count], &buffer, sizeof buffer);
        count += buffer.length != 0 ? 1 : 0;
    }
    return count;
}

} // namespace rdmadev::common
