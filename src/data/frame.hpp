#pragma once

#include "base/file.hpp"
#include "regrad/dataset.hpp"

namespace regrad::data {

/// Throws unless its columns are vectors of one length.
void checkFrame(const DataFrame& frame);
/// A cell as Python prints it, or "" for NaN. Throws on text that is not UTF-8.
std::string cellOf(const DataFrame::Column& column, int64_t row, char decimal = '.');

/// A frame as comma-separated text under a header, so that one set of rules reads both. Each number
/// has the fewest digits that give it back.
Bytes frameAsCsv(const DataFrame& frame, char decimal);

}  // namespace regrad::data
