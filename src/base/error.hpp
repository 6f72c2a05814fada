#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <vector>

#include "regrad/error.hpp"

namespace regrad {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::vformat(format, fmt::make_format_args(args...)));
}

/// The arguments are evaluated even when `holds`: where they are costly, use `if` and `fail`.
template <class... Args>
void require(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) throw Error(fmt::vformat(format, fmt::make_format_args(args...)));
}

/// "'a', 'b', 'c'", cut short after `most` names.
std::string quotedList(const std::vector<std::string>& names, size_t most = 12);

/// "; did you mean 'x'?" with the candidates nearest to `name`, or "" where none is near.
std::string didYouMean(std::string_view name, const std::vector<std::string>& candidates);

}  // namespace regrad
