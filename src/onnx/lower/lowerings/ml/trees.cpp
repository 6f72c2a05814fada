#include <map>

#include "base/element.hpp"
#include "onnx/lower/lowerings/ml/forest.hpp"
#include "onnx/lower/lowerings/ml/scores.hpp"

// Reads the two ways in which ONNX lists trees. Their scores are steps, with a zero gradient.

namespace regrad::onnx {
namespace {

/// A list of numbers of any kind, which some opsets also allow as a tensor under a longer name.
std::vector<double> numbersOf(const OnnxNode& node, const std::string& name) {
  const std::string given = node.has(name) ? name : name + "_as_tensor";
  const std::vector<float> reals = node.reals(given);
  if (!node.has(given) || node.proto().attribute(given)->type != AttributeType::tensor) {
    return {reals.begin(), reals.end()};
  }
  const Tensor tensor = node.tensor(given);
  std::vector<double> numbers(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) numbers[i] = elementOf<double>(tensor, i);
  return numbers;
}

/// Reads attributes that have an element for each of `count` things.
struct Columns {
  template <class List>
  List checked(const std::string& name, List list) const {
    require(list.size() == count, "attribute '{}' must have {} elements, not {}", name, count,
            list.size());
    return list;
  }
  Ints ints(const std::string& name) const { return checked(name, node.ints(name)); }
  std::vector<double> numbers(const std::string& name) const {
    return checked(name, numbersOf(node, name));
  }
  Ints missingHolds() const {
    const std::string name = "nodes_missing_value_tracks_true";
    return node.ints(name).empty() ? Ints(count) : ints(name);
  }

  const OnnxNode& node;
  size_t count;
};

Forest::Test testNamed(std::string_view name) {
  constexpr std::string_view kNames[] = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                         "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  const auto* found = std::ranges::find(kNames, name);
  if (found == std::end(kNames)) fail("'{}' is not a mode of a tree's node", printable(name));
  return static_cast<Forest::Test>(found - kNames);
}

/// Splits and leaves are in one list, each with the number of its tree and its own number there. A
/// tree's root is listed first. The attributes that list the votes begin with `votes`.
Forest numberedForest(const OnnxNode& node, const std::string& votes, int64_t targets) {
  const Ints trees = node.ints("nodes_treeids");
  const Columns nodes{node, trees.size()};
  const Ints ids = nodes.ints("nodes_nodeids"), features = nodes.ints("nodes_featureids");
  const Ints yes = nodes.ints("nodes_truenodeids"), no = nodes.ints("nodes_falsenodeids");
  const Ints missing = nodes.missingHolds();
  const Names modes = nodes.checked("nodes_modes", node.texts("nodes_modes"));
  const std::vector<double> thresholds = nodes.numbers("nodes_values");

  Forest forest{.targets = targets};
  std::map<int64_t, std::unordered_map<int64_t, int64_t>> links;
  int64_t splits = 0, leaves = 0;
  for (size_t i = 0; i < trees.size(); ++i) {
    const int64_t link = modes[i] == "LEAF" ? ~leaves++ : splits++;
    if (!links.contains(trees[i])) forest.roots.push_back(link);
    require(links[trees[i]].emplace(ids[i], link).second, "tree {} has two nodes {}", trees[i],
            ids[i]);
  }
  const auto linkTo = [&](int64_t tree, int64_t id) {
    const auto found = links[tree].find(id);
    require(found != links[tree].end(), "tree {} has no node {}", tree, id);
    return found->second;
  };
  for (size_t i = 0; i < trees.size(); ++i) {
    if (modes[i] == "LEAF") continue;
    forest.splits.push_back({thresholds[i],
                             features[i],
                             {linkTo(trees[i], no[i]), linkTo(trees[i], yes[i])},
                             testNamed(modes[i]),
                             missing[i] != 0});
  }

  const Ints voters = node.ints(votes + "_nodeids");
  const Columns ballots{node, voters.size()};
  const Ints voterTrees = ballots.ints(votes + "_treeids"), chosen = ballots.ints(votes + "_ids");
  const std::vector<double> weights = ballots.numbers(votes + "_weights");
  forest.leaves.resize(leaves);
  for (size_t i = 0; i < voters.size(); ++i) {
    // Old converters also gave weights to splits, which count for nothing.
    const int64_t link = linkTo(voterTrees[i], voters[i]);
    if (link < 0) forest.leaves[~link].push_back({chosen[i], weights[i]});
  }
  return forest;
}

/// The sets of TreeEnsemble's membership tests, each of which ends in NaN.
std::vector<std::vector<double>> setsOf(const OnnxNode& node) {
  std::vector<std::vector<double>> sets(1);
  for (const double member : numbersOf(node, "membership_values")) {
    if (std::isnan(member)) {
      sets.emplace_back();
    } else {
      sets.back().push_back(member);
    }
  }
  for (std::vector<double>& set : sets) std::ranges::sort(set);
  if (sets.back().empty()) sets.pop_back();
  return sets;
}

/// Splits and leaves have a list each, and links are positions in those.
Forest linkedForest(const OnnxNode& node) {
  const Ints features = node.ints("nodes_featureids");
  const Columns nodes{node, features.size()};
  const auto linksOf = [&](const std::string& side) {
    Ints links = nodes.ints("nodes_" + side + "nodeids");
    for (size_t i = 0; const int64_t isLeaf : nodes.ints("nodes_" + side + "leafs")) {
      require(links[i] >= 0, "a tree refers to node {}", links[i]);
      if (isLeaf != 0) links[i] = ~links[i];
      ++i;
    }
    return links;
  };
  const Ints yes = linksOf("true"), no = linksOf("false"), missing = nodes.missingHolds();
  const std::vector<double> modes = nodes.numbers("nodes_modes");
  const std::vector<double> thresholds = nodes.numbers("nodes_splits");

  Forest forest{.roots = node.ints("tree_roots"), .sets = setsOf(node)};
  for (size_t i = 0, set = 0; i < features.size(); ++i) {
    require(modes[i] >= 0 && modes[i] <= 6, "{} is not a mode of a tree's node", modes[i]);
    const auto test = static_cast<Forest::Test>(static_cast<int>(modes[i]));
    const bool hasSet = test == Forest::Test::member;
    require(!hasSet || set < forest.sets.size(), "membership_values has too few sets");
    forest.splits.push_back({hasSet ? static_cast<double>(set++) : thresholds[i],
                             features[i],
                             {no[i], yes[i]},
                             test,
                             missing[i] != 0});
  }
  const Ints chosen = node.ints("leaf_targetids");
  for (size_t i = 0; const double weight : Columns{node, chosen.size()}.numbers("leaf_weights")) {
    forest.leaves.push_back({{chosen[i++], weight}});
  }
  forest.targets = node.integer("n_targets", 1);
  return forest;
}

Value scoresOf(const OnnxNode& node, Forest forest) {
  forest.validate();
  const Value x = featureRows(node);
  int64_t features = 0;
  for (const Forest::Split& split : forest.splits) features = std::max(features, split.feature);
  const HostResult result{x.dtype(), {x.dim(0), forest.targets}};
  const auto predict = [trees = std::make_shared<const Forest>(std::move(forest)),
                        features](const std::vector<Tensor>& operands) {
    const int64_t given = operands[0].shape()[1];
    require(features < given, "a tree tests feature {}, but the input has {}", features, given);
    return std::vector{trees->predict(operands[0])};
  };
  return hostCall("trees", {x}, {result}, predict)[0];
}

Value withBase(Value scores, const std::vector<double>& base) {
  if (base.empty()) return scores;
  const Value row = cast(scores.graph().constant(listOf(base)), scores.dtype());
  return scores + (base.size() == 1 ? row : expectShape(row, {scores.dim(1)}, "'base_values'"));
}

Value ensemble(const OnnxNode& node) {
  const int64_t aggregate = node.integer("aggregate_function", 1);
  const int64_t transform = node.integer("post_transform");
  require(aggregate >= 0 && aggregate <= 3, "aggregate_function cannot be {}", aggregate);
  require(transform >= 0 && transform <= 4, "post_transform cannot be {}", transform);
  Forest forest = linkedForest(node);
  forest.aggregate = static_cast<Forest::Aggregate>(aggregate);
  return cast(transformed(scoresOf(node, std::move(forest)), static_cast<Transform>(transform)),
              node.input(0).dtype());
}

Value regressor(const OnnxNode& node) {
  using enum Forest::Aggregate;
  Forest forest = numberedForest(node, "target", node.integer("n_targets", 1));
  forest.aggregate = std::array{sum, average, min, max}.at(
      node.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"}));
  const Value scores = scoresOf(node, std::move(forest));
  return finalScores(node, withBase(scores, numbersOf(node, "base_values")));
}

/// Where there are two classes and all votes name one, they score the second: as its probability
/// if none is negative and no transform follows, and else as its margin.
Values classifier(const OnnxNode& node) {
  const Value labels = classLabels(node, "classlabels_int64s");
  const int64_t classes = labels.dim(0).get();
  Value scores = scoresOf(node, numberedForest(node, "class", classes));
  std::vector<double> base = numbersOf(node, "base_values");
  const Ints chosen = node.ints("class_ids");
  if (classes == 2 && !chosen.empty() && std::ranges::min(chosen) == std::ranges::max(chosen)) {
    if (base.size() == 2) base = {base[chosen[0]]};
    const Value second = withBase(sliceAxis(scores, 1, chosen[0], 1), base);
    const bool isProbability = transformOf(node) == Transform::none &&
                               std::ranges::min(numbersOf(node, "class_weights")) >= 0;
    scores = isProbability ? concat({1 - second, second}, 1) : bothSides(second);
  } else {
    scores = withBase(scores, base);
  }
  return {bestLabels(labels, scores), finalScores(node, scores)};
}

constexpr Op kOps[] = {
    {"ai.onnx.ml.TreeEnsemble", 5, ensemble, "floats",
     "aggregate_function:int post_transform:int n_targets:int tree_roots:ints! "
     "nodes_featureids:ints! nodes_modes:tensor! nodes_splits:tensor! nodes_hitrates:tensor "
     "nodes_truenodeids:ints! nodes_trueleafs:ints! nodes_falsenodeids:ints! "
     "nodes_falseleafs:ints! nodes_missing_value_tracks_true:ints membership_values:tensor "
     "leaf_targetids:ints! leaf_weights:tensor!"},
    {"ai.onnx.ml.TreeEnsembleRegressor", 1, regressor, kFeatures,
     "nodes_treeids:ints nodes_nodeids:ints nodes_featureids:ints nodes_modes:strings "
     "nodes_values:floats nodes_hitrates:floats nodes_truenodeids:ints nodes_falsenodeids:ints "
     "nodes_missing_value_tracks_true:ints base_values:floats post_transform:string "
     "nodes_values_as_tensor:tensor@3 nodes_hitrates_as_tensor:tensor@3 "
     "base_values_as_tensor:tensor@3 target_treeids:ints target_nodeids:ints target_ids:ints "
     "target_weights:floats target_weights_as_tensor:tensor@3 n_targets:int "
     "aggregate_function:string"},
    {"ai.onnx.ml.TreeEnsembleClassifier", 1, classifier, "T -> 2 | T: float32 float64 index",
     "nodes_treeids:ints nodes_nodeids:ints nodes_featureids:ints nodes_modes:strings "
     "nodes_values:floats nodes_hitrates:floats nodes_truenodeids:ints nodes_falsenodeids:ints "
     "nodes_missing_value_tracks_true:ints base_values:floats post_transform:string "
     "nodes_values_as_tensor:tensor@3 nodes_hitrates_as_tensor:tensor@3 "
     "base_values_as_tensor:tensor@3 class_treeids:ints class_nodeids:ints class_ids:ints "
     "class_weights:floats class_weights_as_tensor:tensor@3 classlabels_int64s:ints "
     "classlabels_strings:strings"},
};

}  // namespace

OpTable treeOps() { return kOps; }

}  // namespace regrad::onnx
