// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// Numbers and words, to and from people. What cannot be read throws `Error`.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rdmadev::apps {

/// Bytes: "4096", "64K", "64KiB", "1G". K, M, G and T are powers of 1024.
[[nodiscard]] std::uint64_t parse_size(std::string_view text, std::uint64_t least, std::uint64_t most);

/// "1000", "10k", "5M". k, M, G and T are powers of 1000.
[[nodiscard]] std::uint64_t parse_count(std::string_view text, std::uint64_t least, std::uint64_t most);

/// From 0 to a year, with a fraction if need be.
[[nodiscard]] double parse_seconds(std::string_view text);

/// The index of `word` among `choices`, or else of its lower case. Otherwise the error names the nearest.
[[nodiscard]] std::size_t parse_choice(std::string_view word, const std::vector<std::string>& choices,
                                       std::string_view what);

[[nodiscard]] std::string lower_case(std::string_view text);

/// For quoting what a file or a peer said: control characters become '?', and a long text is cut.
[[nodiscard]] std::string printable(std::string_view text, std::size_t longest = 200);

[[nodiscard]] std::string format_size(std::uint64_t bytes);                 ///< "64 KiB", if that is exact
[[nodiscard]] std::string format_count(std::uint64_t count);                ///< "1,000,000"
[[nodiscard]] std::string format_rate(double value, std::string_view unit); ///< "12.3 MB/s"

} // namespace rdmadev::apps
