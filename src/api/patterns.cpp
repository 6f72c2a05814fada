#include "regrad/patterns.hpp"

#include "generate/in_place.hpp"
#include "onnx/lower/lower.hpp"
#include "ops/ops.hpp"
#include "patterns/added.hpp"
#include "patterns/fused_loss.hpp"
#include "patterns/held_in_16_bits.hpp"
#include "patterns/narrowing.hpp"
#include "patterns/quantized.hpp"
#include "patterns/tables.hpp"
#include "runtime/compiler.hpp"

namespace regrad {
namespace {

std::vector<PatternInfo> listPatterns() {
  using namespace rewrites;
  std::vector<PatternInfo> list;
  for (const std::vector<Pattern>& table : {algebra(),
                                            convolutions(),
                                            recognition(),
                                            deviations(),
                                            layout(),
                                            pools(),
                                            poolGradients(),
                                            lookups(),
                                            {productsOnCodes(), roundedActivations()},
                                            flatProducts(),
                                            paddedProducts(),
                                            lateWidening(),
                                            {tiledAttention({})},
                                            {sharedHeads({}), maskAsRule({}), expansion({})}}) {
    for (const Pattern& pattern : table) {
      list.push_back({std::string(pattern.name), pattern.use != Pattern::Use::onRequest,
                      pattern.use == Pattern::Use::mandatory, std::string(pattern.summary)});
    }
  }
  list.push_back(
      {std::string(kNarrowingName), true, false,
       "Computes only the position that is read of a tensor, such as a classifier's token"});
  list.push_back(
      {std::string(kFusedLossName), true, false,
       "Computes a cross-entropy with the product before it, and never stores the logits"});
  list.push_back(
      {std::string(kHoldingName), true, false,
       "Stores in 16 bits what waits for the backward pass or the update, in bfloat16 on a CPU"});
  list.push_back({std::string(kFusionName), true, false,
                  "Runs a chain of element-wise ops, and sums of it, in one pass over memory"});
  list.push_back({std::string(kSlabsName), true, false,
                  "Runs several kernels on one slab of a large tensor while that is in cache"});
  list.push_back(
      {std::string(generate::kInPlaceName), true, false,
       "Lets a generator append to its KV cache, and attention read that where it lies"});
  for (const Primitive* op : ops::primitives()) {
    if (op->gradient.rule == nullptr) continue;
    list.push_back(
        {std::string(op->gradient.name), true, true, fmt::format("The gradient of {}", op->name)});
  }
  const std::vector<PatternInfo> lowerings = onnx::loweringPatterns();
  list.insert(list.end(), lowerings.begin(), lowerings.end());
  return list;
}

const PatternInfo& patternNamed(const std::vector<PatternInfo>& all, const std::string& name) {
  const auto found = std::ranges::find(all, name, &PatternInfo::name);
  if (found != all.end()) return *found;
  std::vector<std::string> names;
  names.reserve(all.size());
  for (const PatternInfo& info : all) names.push_back(info.name);
  fail("there is no pattern named '{}'{}", name, didYouMean(name, names));
}

}  // namespace

std::vector<PatternInfo> patterns() {
  static const std::vector<PatternInfo> builtIn = listPatterns();
  std::vector<PatternInfo> all = builtIn;
  for (const Pattern& added : rewrites::added()) {
    all.push_back({std::string(added.name), true, false, std::string(added.summary)});
  }
  return all;
}

Patterns::Patterns(const std::string& level, const PatternChoices& choices) {
  require(level == "minimal" || level == "default" || level == "all",
          "the level of patterns must be 'minimal', 'default' or 'all', not '{}'", level);
  const std::vector<PatternInfo> all = patterns();
  for (const PatternInfo& info : all) {
    enabled_[info.name] = info.mandatory || level == "all" || (level == "default" && info.enabled);
  }
  for (const std::string& name : choices.enable) enabled_[patternNamed(all, name).name] = true;
  for (const std::string& name : choices.disable) {
    require(!patternNamed(all, name).mandatory,
            "the pattern '{}' is mandatory, and cannot be disabled", name);
    require(std::ranges::count(choices.enable, name) == 0,
            "the pattern '{}' is both enabled and disabled", name);
    enabled_[name] = false;
  }
}

bool Patterns::enabled(const std::string& name) const {
  if (const auto found = enabled_.find(name); found != enabled_.end()) return found->second;
  // It was registered after this choice was made.
  std::ignore = patternNamed(patterns(), name);
  return false;
}

}  // namespace regrad
