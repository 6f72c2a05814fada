#pragma once

#include "regrad/training.hpp"

namespace regrad::cli {

/// Redraws one line of standard error if that is a terminal. Otherwise, writes a line as each
/// epoch ends.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(const Progress& progress);

 private:
  bool live_;
  bool line_is_open_ = false;
  double next_redraw_ = 0;
};

}  // namespace regrad::cli
