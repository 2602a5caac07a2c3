// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// Commands as people type and save them, cut into lines and words.

#include <string>
#include <string_view>
#include <vector>

namespace rdmadev::testpmd {

/// The lines of a text file of up to 1 MiB: with any line ends, in UTF-8 or, behind a byte-order mark, UTF-16.
[[nodiscard]] std::vector<std::string> read_lines(const std::string& path);

/// The words of a line, up to one that starts with '#'. Double quotes keep spaces in a word.
[[nodiscard]] std::vector<std::string> split_words(std::string_view line);

} // namespace rdmadev::testpmd
