#pragma once

#include <filesystem>

#include "fit/run_record.hpp"

namespace regrad {

/// Draws the run's loss, and its accuracy where it has one, as an SVG file.
void plotCurves(const RunRecord& record, const std::filesystem::path& path);

}  // namespace regrad
