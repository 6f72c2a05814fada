#include "runtime/not_finite.hpp"

#include <unordered_map>

#include "ops/ops.hpp"
#include "ops/updates.hpp"

namespace regrad {
namespace {

enum class Worst { finite, infinity, nan };
using Survey = std::unordered_map<Value, Worst>;

/// The worst element of each floating value that `roots` are computed from.
Survey survey(Runtime& runtime, const Values& roots, const Arguments& arguments) {
  Survey worst;
  Values values, flags;
  const auto ask = [&](Value x) {
    if (!isFloat(x.dtype()) || !worst.emplace(x, Worst::finite).second) return;
    values.push_back(x);
    flags.push_back(ops::allFinite(x));
    flags.push_back(ops::allFinite(ops::select(ops::isNan(x), x, 0)));
  };
  for (const Node* node : nodesBehind(roots)) std::ranges::for_each(node->inputs(), ask);
  std::ranges::for_each(roots, ask);
  const std::vector<Tensor> answers =
      Segments(runtime, plan::Computation{flags}).run(arguments).leaves;
  for (size_t i = 0; i < values.size(); ++i) {
    if (!answers[2 * i].item<bool>()) worst[values[i]] = Worst::infinity;
    if (!answers[2 * i + 1].item<bool>()) worst[values[i]] = Worst::nan;
  }
  return worst;
}

/// The operand most likely to blame, if any is not finite. An infinity may be meant, as in a mask,
/// so a NaN comes first, and then what depends on data.
Value suspectOf(const Node& node, const Survey& worst) {
  const auto blame = [&](Value x) {
    return std::pair(worst.contains(x) ? worst.at(x) : Worst::finite, x.node().source());
  };
  if (node.inputs().empty()) return {};
  const Value suspect = std::ranges::max(node.inputs(), {}, blame);
  return blame(suspect).first == Worst::finite ? Value() : suspect;
}

std::string describeSource(const Node& node) {
  if (!node.is(kInput)) return "a constant";
  const auto [kind, name, index] = InputKey::of(node);
  if (kind == InputKey::Kind::state)
    return fmt::format("the weight '{}'", name.substr(name.find(':') + 1));
  return index.empty() ? fmt::format("the input '{}'", name) : "an item of an input";
}

}  // namespace

std::string findCauseOfNotFinite(Runtime& runtime, const Values& results,
                                 const Arguments& arguments) {
  Values roots;  // the loss, and then the gradients
  for (const Node* node : nodesBehind(results)) {
    if (node->is(ops::kAllFinite)) roots.push_back(node->input(0));
  }
  if (roots.empty()) return "";
  const Survey worst = survey(runtime, roots, arguments);
  const auto root =
      std::ranges::find_if(roots, [&](Value x) { return worst.at(x) != Worst::finite; });
  if (root == roots.end()) return "";

  Value cause = *root;
  Origin place;
  while (const Value suspect = suspectOf(cause.node(), worst)) {
    if (cause.node().origin()) place = cause.node().origin();
    cause = suspect;
  }
  const Node& node = cause.node();
  const char* what = worst.at(cause) == Worst::nan ? "NaN" : "infinity";
  if (node.inputs().empty()) {
    return fmt::format("{} holds {}, and {} reads it", describeSource(node), what,
                       place ? *place : "the loss");
  }
  const bool isForward = std::ranges::count(nodesBehind({roots[0]}), &node) > 0;
  const char* unnamed = isForward ? "the loss" : "the gradient of the loss";
  return fmt::format("the first {} arose in {}", what, node.origin() ? *node.origin() : unnamed);
}

}  // namespace regrad
