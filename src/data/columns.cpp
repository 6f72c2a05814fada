#include "data/columns.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "data/text.hpp"

namespace regrad::data {
namespace {

std::string asIdentifier(const std::string& name) {
  std::string identifier = folded(name);
  const auto isSign = [](unsigned char c) {
    return c < 0x80 && (c < 'a' || c > 'z') && (c < '0' || c > '9');
  };
  std::ranges::replace_if(identifier, isSign, '_');
  return identifier.erase(0, identifier.find_first_not_of('_'));
}

std::vector<size_t> indicesUnder(const std::multimap<std::string, size_t>& index,
                                 const std::string& key) {
  std::vector<size_t> indices;
  for (auto [it, end] = index.equal_range(key); it != end; ++it) indices.push_back(it->second);
  return indices;
}

}  // namespace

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
    if (!all_[i].name.empty()) byIdentifier_.emplace(asIdentifier(names[i]), i);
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

Columns ColumnChooser::leftAt(std::vector<size_t> indices) const {
  std::ranges::sort(indices);
  Columns columns;
  for (const size_t i : indices) {
    if (!isTaken_[i]) columns.push_back(all_[i]);
  }
  return columns;
}

size_t ColumnChooser::indexOf(const Column& column) const {
  return std::ranges::lower_bound(all_, column.position, {}, &Column::position) - all_.begin();
}

Columns ColumnChooser::claim(Columns columns) {
  for (const Column& column : columns) isTaken_[indexOf(column)] = true;
  return columns;
}

Columns ColumnChooser::takeIf(FunctionRef<bool(const Column&)> wanted) {
  std::vector<size_t> indices;
  for (size_t i = 0; i < all_.size(); ++i) {
    if (wanted(all_[i])) indices.push_back(i);
  }
  return takeAt(std::move(indices));
}

std::vector<size_t> ColumnChooser::indicesCalled(const std::string& name) const {
  std::vector<size_t> found = indicesUnder(byName_, folded(name));
  if (found.empty() && byNumber_.contains(name)) found = {byNumber_.at(name)};
  return found;
}

bool ColumnChooser::has(const std::string& name) const { return byName_.contains(folded(name)); }

Column ColumnChooser::find(const std::string& name) const {
  const std::vector<size_t> found = indicesCalled(name);
  if (found.empty()) {
    fail("it has no column '{}'; its columns are {}{}", name, quotedList(namesOf(all_)),
         didYouMean(name, namesOf(left())));
  }
  if (found.size() > 1)
    fail("{} and {} have the same name", all_[found[0]].describe(), all_[found.back()].describe());
  return all_[found[0]];
}

Columns ColumnChooser::take(const std::vector<std::string>& names) {
  Columns taken;
  for (const std::string& name : names) {
    const Columns left = leftAt(indicesCalled(name));
    const Column column = left.size() == 1 ? left[0] : find(name);
    if (!isLeft(column))
      fail("{} is named for two uses, so it has none to spare", column.describe());
    taken.push_back(claim({column})[0]);
  }
  return taken;
}

Columns ColumnChooser::called(const std::string& name) const {
  Columns found = leftAt(indicesUnder(byIdentifier_, asIdentifier(name)));
  const auto exact = std::ranges::find(found, name, &Column::name);
  if (std::ranges::count(found, name, &Column::name) == 1) return {*exact};
  return found;
}

Columns ColumnChooser::family(const std::string& name) const {
  const std::string stem = folded(name);
  std::vector<size_t> members;
  for (auto it = byName_.lower_bound(stem); it != byName_.end() && it->first.starts_with(stem);
       ++it) {
    const bool isNumbered =
        it->first.find_first_not_of("0123456789_.[] ", stem.size()) == std::string::npos;
    if (isNumbered && !all_[it->second].name.empty()) members.push_back(it->second);
  }
  return leftAt(std::move(members));
}

}  // namespace regrad::data
