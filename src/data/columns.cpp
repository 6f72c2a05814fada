#include "data/columns.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "data/text.hpp"

namespace regrad::data {

std::vector<std::string> namesOf(const Columns& columns) {
  std::vector<std::string> names;
  for (const Column& column : columns) {
    names.push_back(column.name.empty() ? std::to_string(column.position + 1) : column.name);
  }
  return names;
}

ColumnChooser::ColumnChooser(const Layout& layout) : all_(layout.columns), isTaken_(all_.size()) {
  const std::vector<std::string> names = namesOf(all_);
  for (size_t i = 0; i < all_.size(); ++i) {
    byName_.emplace(folded(names[i]), i);
    byNumber_.emplace(std::to_string(all_[i].position + 1), i);
  }
}

Columns ColumnChooser::left() const {
  Columns columns;
  for (size_t i = 0; i < all_.size(); ++i) {
    if (!isTaken_[i]) columns.push_back(all_[i]);
  }
  return columns;
}

Columns ColumnChooser::takeAt(std::vector<size_t> indices) {
  std::ranges::sort(indices);
  Columns taken;
  for (const size_t i : indices) {
    if (!isTaken_[i]) taken.push_back(all_[i]);
    isTaken_[i] = true;
  }
  return taken;
}

Columns ColumnChooser::takeIf(FunctionRef<bool(const Column&)> wanted) {
  std::vector<size_t> indices;
  for (size_t i = 0; i < all_.size(); ++i) {
    if (wanted(all_[i])) indices.push_back(i);
  }
  return takeAt(std::move(indices));
}

Columns ColumnChooser::take(const std::vector<std::string>& names) {
  Columns taken;
  for (const std::string& name : names) {
    std::vector<size_t> called;
    for (auto [it, end] = byName_.equal_range(folded(name)); it != end; ++it) {
      called.push_back(it->second);
    }
    Columns found = takeAt(std::move(called));
    if (found.empty() && byNumber_.contains(name)) found = takeAt({byNumber_.at(name)});
    if (found.empty()) {
      fail("it has no column '{}', or not one to spare; its columns are {}{}", name,
           quotedList(namesOf(all_)), didYouMean(name, namesOf(left())));
    }
    if (found.size() > 1) {
      fail("{} and {} have the same name", found[0].describe(), found.back().describe());
    }
    taken.push_back(found[0]);
  }
  return taken;
}

Columns ColumnChooser::takeFamily(const std::string& name) {
  const std::string stem = folded(name);
  std::vector<size_t> family;
  for (auto it = byName_.lower_bound(stem); it != byName_.end() && it->first.starts_with(stem);
       ++it) {
    const bool isNumbered =
        it->first.find_first_not_of("0123456789_.[] ", stem.size()) == std::string::npos;
    if (isNumbered && !all_[it->second].name.empty()) family.push_back(it->second);
  }
  return takeAt(std::move(family));
}

}  // namespace regrad::data
