#pragma once

#include <vector>

#include "data/columns.hpp"

// Which columns of a table feed which input, and which are to be predicted.

namespace regrad::data {

/// The columns that make one array.
struct ColumnGroup {
  TensorInfo info;
  Columns columns{};
  bool is_target = false;
};

/// One for each target, and then one for each input. It adds to the notes and columns of `info`.
std::vector<ColumnGroup> groupColumns(const Layout& layout, const DatasetOptions& options,
                                      DatasetInfo& info);

}  // namespace regrad::data
