#include <fmt/core.h>

#include <algorithm>

#include "regrad/fit.hpp"

namespace regrad {
namespace {

std::string clock(double seconds) {
  const auto whole = static_cast<int64_t>(std::clamp(seconds + 0.5, 0.0, 1e9));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string bar(int64_t done, int64_t all) {
  constexpr int64_t kWidth = 20;
  const int64_t filled = std::clamp<int64_t>(kWidth * done / std::max<int64_t>(all, 1), 0, kWidth);
  return "[" + std::string(filled, '#') + std::string(kWidth - filled, '-') + "]";
}

}  // namespace

std::string detail::progress_line(const Progress& progress, int columns) {
  std::string line = fmt::format("epoch {}/{} ", progress.epoch, progress.epochs);
  if (progress.metrics) {
    line += " " + clock(progress.seconds);
    for (const char* name : {"loss", "accuracy", "val_loss", "val_accuracy"}) {
      const auto found = progress.metrics->find(name);
      if (found != progress.metrics->end()) line += fmt::format("  {} {:.4g}", name, found->second);
    }
  } else {
    const std::string pace = fmt::format("loss {:.4g}  {:.0f} rows/s", progress.loss,
                                         progress.rows / std::max(progress.seconds, 1e-9));
    const double left =
        (progress.epochs - progress.epoch + 1.0) * progress.batches - progress.batch;
    line +=
        progress.batches == 0
            ? fmt::format(" batch {}  {}", progress.batch, pace)
            : fmt::format("{} {}  {} left", bar(progress.batch, progress.batches), pace,
                          clock(progress.seconds * left / std::max<int64_t>(progress.steps, 1)));
  }
  return line.substr(0, std::max(columns, 0));
}

}  // namespace regrad
