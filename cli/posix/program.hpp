#pragma once

#include <filesystem>

namespace regrad::cli {

/// The path that this program was started by, which may be a link.
std::filesystem::path programAsCalled();

}  // namespace regrad::cli
