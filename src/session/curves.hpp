#pragma once

#include <filesystem>

#include "session/run_record.hpp"

namespace regrad::session {

/// Draws the run's loss, and its accuracy where it has one, as an SVG file.
void plotCurves(const RunRecord& record, const std::filesystem::path& path);

}  // namespace regrad::session
