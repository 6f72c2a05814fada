#pragma once

#include "data/columns.hpp"
#include "data/pieces.hpp"
#include "data/sources.hpp"

namespace regrad::data {

/// The columns of these names, whose `cells` come row by row.
KeptRows keptCells(std::vector<std::string> names, Pieces cells);

/// Collects the text of some columns of a table, which may be more than memory holds.
class KeptColumns {
 public:
  /// It gives `names` the table's own spelling.
  KeptColumns(const Layout& layout, std::vector<std::string>& names);

  void add(const Records& record);
  /// Call it once, last.
  KeptRows finish();

 private:
  std::vector<std::string> names_;
  std::vector<size_t> positions_;
  Pieces::Writer cells_;
};

}  // namespace regrad::data
