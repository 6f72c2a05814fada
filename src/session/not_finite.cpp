#include "session/not_finite.hpp"

#include <unordered_map>

#include "ops/ops.hpp"
#include "ops/updates.hpp"
#include "session/signature.hpp"

namespace regrad::session {
namespace {

enum class Worst { finite, infinity, nan };
using Survey = std::unordered_map<Value, Worst>;

/// The worst element of each floating value that `roots` are computed from.
Survey survey(Engine& engine, const Values& roots, const Given& given) {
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
  const std::vector<Tensor> answers = Stages(engine, plan::Computation{flags}).run(given);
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

std::string describeSource(const Node& node, const Given& given) {
  if (!node.is(kInput)) return "a constant";
  const std::string& name = node.text("name");
  if (const auto fed = nameInFeed(name)) return fmt::format("the input '{}'", *fed);
  if (given.made.contains(name)) return "an item of an input";
  return fmt::format("the weight '{}'", name.substr(name.find(':') + 1));
}

}  // namespace

std::string findCauseOfNotFinite(Engine& engine, const Values& results, const Given& given) {
  Values roots;  // the loss, and then the gradients
  for (const Node* node : nodesBehind(results)) {
    if (node->is(ops::kAllFinite)) roots.push_back(node->input(0));
  }
  if (roots.empty()) return "";
  const Survey worst = survey(engine, roots, given);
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
    return fmt::format("{} holds {}, and {} reads it", describeSource(node, given), what,
                       place ? *place : "the loss");
  }
  const bool isForward = std::ranges::count(nodesBehind({roots[0]}), &node) > 0;
  const char* unnamed = isForward ? "the loss" : "the gradient of the loss";
  return fmt::format("the first {} arose in {}", what, node.origin() ? *node.origin() : unnamed);
}

}  // namespace regrad::session
