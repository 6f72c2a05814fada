#pragma once

#include <vector>

#include "data/layout.hpp"

// Whether the first line of a table is its header or its first row.

namespace regrad::data {

/// How many records at the top of a file show what its columns hold.
constexpr int kSampledRecords = 200;

struct FirstLine {
  enum class Kind { header, row, unclear };
  Kind kind;
  size_t doubt = 0;  ///< the position of a cell that makes it unclear
};

/// Of the record that `first` is at, from the records below it.
FirstLine judgeFirstLine(const Records& first, const std::vector<Column>& columns,
                         const DatasetOptions& options);

bool namesTheTarget(const Records& record, const DatasetOptions& options);

/// How many of a record's words turn up again below it, in their own columns of words.
size_t recurringWords(const Records& record, const std::vector<Column>& columns);

/// The number in a cell, before the table's decimal mark is known; or else NaN.
double roughNumber(std::string_view cell);

}  // namespace regrad::data
