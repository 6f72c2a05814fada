#include "progress_bar.hpp"

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "system.hpp"

namespace regrad::cli {
namespace {

constexpr double kRedrawSeconds = 0.1;
constexpr int kLogColumns = 120;
constexpr const char* kEraseLine = "\r\x1b[K";

bool canRedraw() {
  const char* terminal = std::getenv("TERM");
  return terminalColumns() && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

/// Some terminals wrap as soon as the last column is written.
int columns() { return terminalColumns().value_or(kLogColumns + 1) - 1; }

}  // namespace

ProgressBar::ProgressBar() : live_(canRedraw()) {}

ProgressBar::~ProgressBar() {
  if (line_is_open_) std::fputs("\n", stderr);
}

void ProgressBar::show(const Progress& progress) {
  const bool epoch_ended = progress.metrics.has_value();
  const bool redraw_is_due = live_ && progress.seconds >= next_redraw_;
  if (!epoch_ended && !redraw_is_due) return;
  next_redraw_ = progress.seconds + kRedrawSeconds;
  line_is_open_ = !epoch_ended;
  std::fprintf(stderr, "%s%s%s", live_ ? kEraseLine : "",
               detail::progress_line(progress, columns()).c_str(), epoch_ended ? "\n" : "");
}

}  // namespace regrad::cli
