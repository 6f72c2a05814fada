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

std::string progressLine(const Progress& progress) {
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
  return line;
}

}  // namespace

void detail::ProgressBar::show(const Progress& progress) {
  constexpr double kRedrawSeconds = 0.1;
  constexpr int kLogColumns = 120, kUsualColumns = 80;
  const char* kind = is_terminal ? std::getenv("TERM") : "dumb";
  const bool redraws = kind == nullptr || std::string_view(kind) != "dumb";
  if (!progress.metrics && (!redraws || progress.seconds < next_redraw)) return;
  next_redraw = progress.seconds + kRedrawSeconds;
  line_is_open = !progress.metrics;
  // Some terminals wrap as soon as the last column is written.
  const std::optional<int> width = columns();
  const int room = width ? (*width > 0 ? *width : kUsualColumns) - 1 : kLogColumns;
  write((redraws ? "\r\x1b[K" : "") + progressLine(progress).substr(0, room) +
        (line_is_open ? "" : "\n"));
}

void detail::ProgressBar::close() {
  if (std::exchange(line_is_open, false)) write("\n");
}

}  // namespace regrad
