#pragma once

#include "data/columns.hpp"
#include "data/sources.hpp"
#include "data/spool.hpp"

namespace regrad::data {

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
  Spool text_;  ///< of all cells, row by row
  Spool ends_;  ///< of each, as uint64
};

}  // namespace regrad::data
