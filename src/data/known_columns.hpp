#pragma once

#include "data/columns.hpp"

namespace regrad::data {

/// Where a table has the columns of the one that the model was trained on.
struct KnownColumns {
  Columns features;  ///< none where that is not known
  Columns target;
  /// Those that the header lacks.
  std::vector<std::string> missing_features, missing_target;
};

/// By their names where both tables have a header, and otherwise by their places. Throws where
/// that can be done in two ways.
KnownColumns findKnownColumns(const Layout& layout, const ColumnChooser& chooser,
                              const DatasetOptions& options);

}  // namespace regrad::data
