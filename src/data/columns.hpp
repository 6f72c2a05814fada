#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/function_ref.hpp"
#include "data/layout.hpp"

namespace regrad::data {

using Columns = std::vector<Column>;

/// A column without a name is called by its number.
std::vector<std::string> namesOf(const Columns& columns);

/// Hands out the columns of a table, each once.
class ColumnChooser {
 public:
  explicit ColumnChooser(const Layout& layout);

  Columns left() const;

  Columns takeIf(FunctionRef<bool(const Column&)> wanted);
  /// One for each name, which is a column's in any letter case, or else its number from 1.
  Columns take(const std::vector<std::string>& names);
  /// The same among all columns, taken or not. It takes none.
  Column find(const std::string& name) const;
  bool has(const std::string& name) const;
  bool isLeft(const Column& column) const { return !isTaken_[indexOf(column)]; }
  /// Its place among the table's columns.
  size_t indexOf(const Column& column) const;
  /// Marks columns that are left as taken, and returns them.
  Columns claim(Columns columns);

  /// Those left that have a tensor's name; or else that name with other signs for its underscores,
  /// as exporters make `fare_usd` of "fare/usd".
  Columns called(const std::string& name) const;
  /// Those left that are called `name`, or that with a number after it: x, x1, x_2, x[3].
  Columns family(const std::string& name) const;

 private:
  /// Those of `all_` at these indices that are still left, in the table's order.
  Columns leftAt(std::vector<size_t> indices) const;
  std::vector<size_t> indicesCalled(const std::string& name) const;
  Columns takeAt(std::vector<size_t> indices) { return claim(leftAt(std::move(indices))); }

  const Columns& all_;
  std::vector<bool> isTaken_;
  std::multimap<std::string, size_t> byName_;  ///< folded
  std::multimap<std::string, size_t> byIdentifier_;
  std::map<std::string, size_t> byNumber_;
};

}  // namespace regrad::data
