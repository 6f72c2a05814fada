#include "data/known_columns.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.hpp"

namespace regrad::data {
namespace {

using Places = std::vector<size_t>;

KnownColumns byNames(const Preprocessing::Table& known, const ColumnChooser& chooser) {
  KnownColumns found;
  const auto seek = [&](const Places& places, Columns& columns, std::vector<std::string>& missing) {
    for (const size_t place : places) {
      const std::string& name = known.names[place];
      chooser.has(name) ? columns.push_back(chooser.find(name)) : missing.push_back(name);
    }
    if (!missing.empty()) columns.clear();
  };
  seek(known.features, found.features, found.missing_features);
  seek(known.target, found.target, found.missing_target);
  return found;
}

/// `present` lists the known places that `columns` are, in order.
KnownColumns byPlaces(const Preprocessing::Table& known, const Places& present,
                      const Columns& columns) {
  const auto seek = [&](const Places& places) {
    Columns found;
    for (const size_t place : places) {
      const auto at = std::ranges::lower_bound(present, place);
      if (at != present.end() && *at == place) found.push_back(columns[at - present.begin()]);
    }
    return found;
  };
  return {seek(known.features), seek(known.target)};
}

/// The known table, with or without its unused columns, and perhaps without its target.
std::set<Places> likelyForms(const Preprocessing::Table& known, bool needs_target) {
  Places all(known.names.size()), used = known.features;
  std::iota(all.begin(), all.end(), 0);
  used.insert(used.end(), known.target.begin(), known.target.end());
  std::ranges::sort(used);
  std::set<Places> forms = {all, used};
  if (needs_target) return forms;
  for (Places form : {all, used}) {
    std::erase_if(form, [&](size_t place) { return std::ranges::count(known.target, place) > 0; });
    forms.insert(std::move(form));
  }
  return forms;
}

}  // namespace

KnownColumns findKnownColumns(const Layout& layout, const ColumnChooser& chooser,
                              const DatasetOptions& options) {
  if (!options.known.table) return {};
  const Preprocessing::Table& known = *options.known.table;
  const bool have_names = known.has_header && layout.has_header;
  // Two columns of the very same table may share a name.
  if (have_names && namesOf(layout.columns) != known.names) return byNames(known, chooser);
  const Columns columns = have_names ? layout.columns : chooser.left();
  std::set<Places> forms = likelyForms(known, !options.targets.empty());
  std::erase_if(forms, [&](const Places& form) { return form.size() != columns.size(); });
  require(forms.size() <= 1 || !options.table.columns.empty(),
          "it has fewer columns than the table that the model was trained on, and with no header "
          "to go by, it may lack the target or others; list the features with columns= or "
          "--columns");
  return forms.size() == 1 ? byPlaces(known, *forms.begin(), columns) : KnownColumns();
}

}  // namespace regrad::data
