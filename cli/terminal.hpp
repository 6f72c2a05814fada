#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "regrad/fit.hpp"

// Text for people. Names come from files, so everything here escapes what a terminal would obey.

namespace regrad::cli {

/// `text`, with \xNN for each byte of a control character, a change of writing direction or
/// anything that is not UTF-8.
std::string harmless(std::string_view text);

/// Writes lines to standard error.
void note(std::string_view message);
void warn(const std::vector<std::string>& warnings);

/// One that draws on standard error.
detail::ProgressBar progressBar();

using Row = std::vector<std::string>;
/// Writes aligned columns to standard output.
void printTable(const std::vector<Row>& rows, std::string_view indent = "");

std::string shapeText(const std::vector<std::int64_t>& shape);
/// "'a', 'b'", or "none".
std::string quotedNames(const std::vector<std::string>& names);
std::vector<std::string> namesOf(const std::vector<TensorInfo>& infos);

}  // namespace regrad::cli
