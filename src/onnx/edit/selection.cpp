#include "onnx/edit/selection.hpp"

#include <algorithm>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/system.hpp"
#include "onnx/edit/weights.hpp"

namespace regrad::onnx {

bool matchesGlob(const std::string& glob, const std::string& name) {
  return name == glob || system::matchesGlob(glob, name);
}

WeightMatcher::WeightMatcher(const File& file, std::vector<std::string> candidates,
                             std::string kind)
    : candidates_(std::move(candidates)), kind_(std::move(kind)), users_(userNames(file)) {}

std::set<std::string> WeightMatcher::match(const std::vector<std::string>& entries,
                                           std::string_view option) {
  std::set<std::string> matched;
  for (const std::string& entry : entries) {
    if (std::ranges::count(candidates_, entry) > 0) {
      matched.insert(entry);
      continue;
    }
    const auto matches = [&](const std::string& name) { return matchesGlob(entry, name); };
    bool found = false;
    for (const std::string& weight : candidates_) {
      if (!matches(weight) && std::ranges::none_of(users_[weight], matches)) continue;
      matched.insert(weight);
      found = true;
    }
    if (!found) {
      fail("'{}' in {} matches no {}, and no node that uses one; the {}s are {}{}", entry, option,
           kind_, kind_, quotedList(candidates_), didYouMean(entry, candidates_));
    }
  }
  return matched;
}

std::vector<std::string> selectWeights(const File& file,
                                       const std::optional<std::vector<std::string>>& train,
                                       const std::vector<std::string>& freeze) {
  const std::vector<std::string> defaults = defaultWeights(file);
  WeightMatcher matcher(file, defaults, "weight");
  const auto named = [&](const std::vector<std::string>& entries, std::string_view option) {
    std::set<std::string> names;
    for (const std::string& entry : entries) {
      names.merge(file.findInitializer(entry) ? std::set{entry} : matcher.match({entry}, option));
    }
    return names;
  };
  const std::set<std::string> trained = named(train.value_or(defaults), "train");
  const std::set<std::string> frozen = named(freeze, "freeze");
  const std::vector<std::string> statistics = runningStatistics(file);
  std::vector<std::string> selected;
  for (const TensorInfo& info : file.initializerInfo()) {
    if (!trained.contains(info.name) || frozen.contains(info.name)) continue;
    require(isFloat(info.dtype), "'{}' holds {}, and only floating weights can be trained",
            info.name, dtype_name(info.dtype));
    require(std::ranges::count(statistics, info.name) == 0,
            "'{}' is a running statistic, which follows the data and is not trained", info.name);
    selected.push_back(info.name);
  }
  require(!selected.empty(), "there is nothing to train: {}",
          !trained.empty() ? "every weight is frozen"
          : train          ? "the list of weights to train is empty"
                  : "no initializer of the model looks like a weight; name some with train=");
  return selected;
}

}  // namespace regrad::onnx
