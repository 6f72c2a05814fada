#pragma once

#include <string>

#include "regrad/data.hpp"

// Results as lines of text, one for each row. Each function throws unless all have as many rows.

namespace regrad::data {

/// An array with several values in a row has the columns y_0, y_1 and so on. A spreadsheet takes
/// no cell for a formula.
std::string csvHeader(const NamedTensors& results, char separator);
std::string csvLines(const NamedTensors& results, char separator);

/// NaN and infinities are null.
std::string jsonLines(const NamedTensors& results);

}  // namespace regrad::data
