#pragma once

#include "fit/metrics.hpp"

namespace regrad {

/// Draws the classes that occur, under their names if they have any. A cell is the darker, the
/// greater its share of its true class.
void plotConfusion(const MetricSums::Confusion& confusion, const std::vector<std::string>& classes,
                   const std::filesystem::path& path);

}  // namespace regrad
