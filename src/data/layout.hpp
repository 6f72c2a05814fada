#pragma once

#include <string>
#include <vector>

#include "data/csv.hpp"
#include "regrad/dataset.hpp"

namespace regrad::data {

struct Column {
  size_t position = 0;  ///< in a record, from 0
  std::string name{};   ///< "" without a header
  bool holds_numbers = false;

  /// "column 3 ('width')".
  std::string describe() const;
  /// Its name in any letter case, or its number from 1.
  bool isCalled(std::string_view given) const;
};

/// Where the table is in a file, which may have a title above it and empty columns beside it.
struct Layout {
  Records body;  ///< its next record is the first row
  std::vector<Column> columns{};
  bool has_header = false;
};

Layout findLayout(Records records, const DatasetOptions& options, std::vector<std::string>& notes);

}  // namespace regrad::data
