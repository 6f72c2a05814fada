#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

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

/// The loss first, and those of validation after the others.
std::string metricsLine(const Metrics& metrics) {
  std::vector<std::pair<std::string, double>> all(metrics.begin(), metrics.end());
  std::ranges::stable_sort(all, {}, [](const auto& entry) {
    return std::pair(entry.first.starts_with("val_"), !entry.first.ends_with("loss"));
  });
  std::string line;
  for (const auto& [name, value] : all) line += fmt::format("  {} {:.4g}", name, value);
  return line;
}

std::string progressLine(const Progress& progress) {
  const bool trains = progress.epochs > 0;
  const std::string epoch =
      trains ? fmt::format("epoch {}/{} ", progress.epoch, progress.epochs) : "";
  if (progress.metrics)
    return epoch + " " + clock(progress.seconds) + metricsLine(*progress.metrics);
  const std::string pace =
      (trains ? fmt::format("loss {:.4g}  ", progress.loss) : "") +
      fmt::format("{:.0f} rows/s", progress.rows / std::max(progress.seconds, 1e-9));
  if (progress.batches == 0) return fmt::format("{} batch {}  {}", epoch, progress.batch, pace);
  const double left = (progress.epochs - progress.epoch + 1.0) * progress.batches - progress.batch;
  return fmt::format("{}{} {}  {} left", epoch, bar(progress.batch, progress.batches), pace,
                     clock(progress.seconds * left / std::max<int64_t>(progress.steps, 1)));
}

}  // namespace

void detail::ProgressBar::show(const Progress& progress) {
  constexpr double kRedrawSeconds = 0.1;
  constexpr int kUsualColumns = 80;
  const char* kind = is_terminal ? std::getenv("TERM") : "dumb";
  const bool redraws = kind == nullptr || std::string_view(kind) != "dumb";
  // A short pass shows no bar.
  if (progress.epochs == 0 && progress.seconds < kRedrawSeconds) return;
  if (!progress.metrics && (!redraws || progress.seconds < next_redraw)) return;
  next_redraw = progress.seconds + kRedrawSeconds;
  line_is_open = !progress.metrics;
  // Some terminals wrap as soon as the last column is written. A line that stays may wrap.
  const int width = columns().value_or(0);
  const size_t room = line_is_open ? (width > 0 ? width : kUsualColumns) - 1 : std::string::npos;
  write((redraws ? "\r\x1b[K" : "") + progressLine(progress).substr(0, room) +
        (line_is_open ? "" : "\n"));
}

void detail::ProgressBar::close() {
  if (std::exchange(line_is_open, false)) write("\n");
}

}  // namespace regrad
