#pragma once

#include <vector>

#include "data/columns.hpp"

// Which columns of a table feed which input, and which are to be predicted.

namespace regrad::data {

/// The columns that make one array.
struct ColumnGroup {
  TensorInfo info;
  Columns columns{};
  enum class Role { input, target, weights } role = Role::input;
};

/// One for each target, then one for each input, and perhaps one for the weights of the rows. It
/// notes in `info` what it has decided.
std::vector<ColumnGroup> groupColumns(const Layout& layout, const DatasetOptions& options,
                                      DatasetInfo& info);

}  // namespace regrad::data
