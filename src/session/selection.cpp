#include "session/selection.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "onnx/weights.hpp"

namespace regrad::session {
namespace {

class Matcher {
 public:
  explicit Matcher(const onnx::File& file)
      : file_(file), weights_(onnx::defaultWeights(file)), users_(onnx::userNames(file)) {}

  const std::vector<std::string>& defaults() const { return weights_; }

  std::set<std::string> match(const std::vector<std::string>& entries, std::string_view option) {
    std::set<std::string> matched;
    for (const std::string& entry : entries) {
      const std::vector<std::string> names = matchOne(entry);
      if (names.empty()) {
        fail("'{}' in {} matches no weight, and no node that uses one; the weights are {}{}", entry,
             option, quotedList(weights_), didYouMean(entry, weights_));
      }
      matched.insert(names.begin(), names.end());
    }
    return matched;
  }

 private:
  std::vector<std::string> matchOne(const std::string& entry) {
    if (file_.findInitializer(entry) != nullptr) return {entry};
    const auto matches = [&](const std::string& name) {
      return name == entry || fnmatch(entry.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
    };
    std::vector<std::string> names;
    for (const std::string& weight : weights_) {
      if (matches(weight) || std::ranges::any_of(users_[weight], matches)) names.push_back(weight);
    }
    return names;
  }

  const onnx::File& file_;
  std::vector<std::string> weights_;
  std::map<std::string, std::vector<std::string>> users_;
};

}  // namespace

std::vector<std::string> selectWeights(const onnx::File& file,
                                       const std::optional<std::vector<std::string>>& train,
                                       const std::vector<std::string>& freeze) {
  Matcher matcher(file);
  const std::set<std::string> trained = matcher.match(train.value_or(matcher.defaults()), "train");
  const std::set<std::string> frozen = matcher.match(freeze, "freeze");
  const std::vector<std::string> statistics = onnx::runningStatistics(file);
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

}  // namespace regrad::session
