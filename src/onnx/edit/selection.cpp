#include "onnx/edit/selection.hpp"

#include <algorithm>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/system.hpp"
#include "onnx/edit/uses.hpp"
#include "onnx/edit/weights.hpp"

namespace regrad::onnx {
namespace {

/// The tensor under any views, so that a tied copy still answers to its name.
std::string viewed(const File& file, std::string name) {
  for (const NodeProto* node = file.producer(name);
       node != nullptr && onlyRearranges(*node) && !node->inputs.empty();
       node = file.producer(name)) {
    name = node->inputs[0];
  }
  return name;
}

std::set<std::string> matchInitializers(const File& file, const Names& entries,
                                        std::string_view option) {
  if (entries.empty()) return {};
  Names floating;
  for (const TensorInfo& info : file.initializerInfo()) {
    if (isFloat(info.dtype) || std::ranges::count(entries, info.name) > 0)
      floating.push_back(info.name);
  }
  return WeightMatcher(file, floating, "weight").match(entries, option);
}

}  // namespace

bool matchesGlob(const std::string& glob, const std::string& name) {
  return name == glob || system::matchesGlob(glob, name);
}

WeightMatcher::WeightMatcher(const File& file, std::vector<std::string> candidates,
                             std::string kind)
    : file_(file),
      candidates_(std::move(candidates)),
      kind_(std::move(kind)),
      users_(userNames(file)) {}

std::set<std::string> WeightMatcher::find(const std::string& entry) {
  if (std::string name = viewed(file_, entry); std::ranges::count(candidates_, name) > 0)
    return {std::move(name)};
  const auto matches = [&](const std::string& name) { return matchesGlob(entry, name); };
  std::set<std::string> found;
  for (const std::string& weight : candidates_) {
    if (matches(weight) || std::ranges::any_of(users_[weight], matches)) found.insert(weight);
  }
  return found;
}

std::set<std::string> WeightMatcher::match(const std::vector<std::string>& entries,
                                           std::string_view option) {
  std::set<std::string> matched;
  for (const std::string& entry : entries) {
    std::set<std::string> found = find(entry);
    if (found.empty()) {
      fail("'{}' in {} matches no {}, and no node that uses one; the {}s are {}{}", entry, option,
           kind_, kind_, quotedList(candidates_), didYouMean(entry, candidates_));
    }
    matched.merge(found);
  }
  return matched;
}

std::vector<std::string> selectWeights(const File& file,
                                       const std::optional<std::vector<std::string>>& train,
                                       const std::vector<std::string>& freeze) {
  const std::vector<std::string> defaults = defaultWeights(file);
  WeightMatcher matcher(file, defaults, "weight");
  std::set<std::string> trained;
  for (const std::string& entry : train.value_or(defaults)) {
    trained.merge(file.findInitializer(entry) ? std::set{entry} : matcher.match({entry}, "train"));
  }
  const std::set<std::string> frozen = matchInitializers(file, freeze, "freeze");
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

std::vector<std::string> resumedWeights(const File& file,
                                        const std::optional<std::vector<std::string>>& train,
                                        const std::vector<std::string>& freeze,
                                        const std::set<std::string>& held) {
  const Names entries = train.value_or(Names()), statistics = runningStatistics(file);
  const std::set<std::string> wanted = matchInitializers(file, entries, "train");
  const std::set<std::string> frozen = matchInitializers(file, freeze, "freeze");
  Names selected, leftOut;
  for (const TensorInfo& info : file.initializerInfo()) {
    if (!isFloat(info.dtype) || std::ranges::count(statistics, info.name) > 0) continue;
    const bool mayTrain = (!train || wanted.contains(info.name)) && !frozen.contains(info.name);
    if (held.contains(info.name)) {
      require(mayTrain, "the run trained '{}', and the options exclude it", info.name);
      selected.push_back(info.name);
    } else if (mayTrain) {
      require(std::ranges::count(entries, info.name) == 0, "the run did not train '{}'", info.name);
      leftOut.push_back(info.name);
    }
  }
  const Names missed = plainMatrices(file, leftOut);
  require(missed.empty() && !selected.empty(), "the run did not train {}", quotedList(missed));
  return selected;
}

}  // namespace regrad::onnx
