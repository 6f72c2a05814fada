#pragma once

#include <optional>
#include <string_view>

#include "base/function_ref.hpp"

namespace regrad::system {

/// Gives `sink` as much of `text` as is valid, in another encoding, and returns how many bytes that
/// took. The names are iconv's. Absent where the system does not know one of them.
std::optional<size_t> transcode(std::string_view text, const char* from, const char* to,
                                FunctionRef<void(std::string_view)> sink);

}  // namespace regrad::system
