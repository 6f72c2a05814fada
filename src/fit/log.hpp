#pragma once

#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>

#include "base/error.hpp"
#include "regrad/fit.hpp"

namespace regrad {

/// A file of JSON lines.
class Log {
 public:
  explicit Log(const std::filesystem::path& path) : path_(path), stream_(path, std::ios::app) {
    check();
  }

  void add(int64_t epoch, int64_t step, const Metrics& numbers) {
    std::string line = fmt::format(R"({{"epoch": {}, "step": {})", epoch, step);
    for (const auto& [name, value] : numbers) {
      line += fmt::format(R"(, "{}": {})", name,
                          std::isfinite(value) ? fmt::format("{}", value) : "null");
    }
    stream_ << line << "}\n" << std::flush;
    check();
  }

 private:
  void check() const {
    if (!stream_) fail("cannot write the log '{}': {}", path_.string(), std::strerror(errno));
  }

  std::filesystem::path path_;
  std::ofstream stream_;
};

}  // namespace regrad
