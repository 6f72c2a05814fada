#pragma once

#include <array>
#include <string>
#include <vector>

#include "data/csv.hpp"
#include "regrad/dataset.hpp"

namespace regrad::data {

struct Column {
  size_t position = 0;  ///< in a record, from 0
  std::string name{};   ///< "" without a header
  bool holds_numbers = false;
  bool holds_fractions = false;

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
  bool is_frame = false;  ///< every record of its body is a row

  /// Whether a record of the body is a comment, or the header again, as where files were joined.
  bool isAside(const Records& record) const;
};

/// Throws where a line could be either the header or a row.
Layout findLayout(Records records, const DatasetOptions& options, std::vector<std::string>& notes);
/// Of records that are known to be a header and then rows.
Layout frameLayout(Records records);

/// The names that mark a column as the one to predict.
constexpr std::array<std::string_view, 3> kTargetNames = {"target", "label", "class"};

}  // namespace regrad::data
