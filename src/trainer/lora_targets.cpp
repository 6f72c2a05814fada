#include "trainer/lora_targets.hpp"

#include <cmath>

#include "model/sources/layout.hpp"
#include "model/sources/settings.hpp"
#include "onnx/edit/module_paths.hpp"
#include "onnx/edit/selection.hpp"

namespace regrad {
namespace {

using onnx::Adapter;
using onnx::Module;

void requireValid(const LoRA& lora, const std::vector<Module>& modules) {
  const auto check = [](int64_t rank, double alpha) {
    require(rank >= 1, "the rank of lora must be at least 1, not {}", rank);
    require(alpha > 0 && std::isfinite(alpha), "the alpha of lora must be above 0, not {}", alpha);
  };
  const auto requireModule = [&](const std::string& name, std::string_view option) {
    const auto isNamed = [&](const Module& module) { return onnx::namesModule(name, module.path); };
    require(std::ranges::any_of(modules, isNamed), "'{}' in {} names no module", name, option);
  };
  check(lora.rank, lora.alpha);
  for (const auto& [name, rank] : lora.rank_pattern) {
    requireModule(name, "rank_pattern");
    check(rank, lora.alpha);
  }
  for (const auto& [name, alpha] : lora.alpha_pattern) {
    requireModule(name, "alpha_pattern");
    check(lora.rank, alpha);
  }
  require(lora.dropout >= 0 && lora.dropout < 1,
          "the dropout of lora must be at least 0 and below 1, not {}", lora.dropout);
}

/// The value for the longest of the pattern's names that the module answers to.
template <class T>
T patternValue(const std::map<std::string, T>& pattern, const std::string& path, T value) {
  size_t longest = 0;
  for (const auto& [name, own] : pattern) {
    if (name.size() <= longest || !onnx::namesModule(name, path)) continue;
    longest = name.size();
    value = own;
  }
  return value;
}

Adapter sizedFor(const std::string& path, const LoRA& lora, Adapter adapter) {
  adapter.rank = patternValue(lora.rank_pattern, path, lora.rank);
  adapter.scale = patternValue(lora.alpha_pattern, path, lora.alpha) / adapter.rank;
  return adapter;
}

/// A module also answers to the name that its factors have.
bool isTarget(const std::string& target, const Module& module) {
  if (target == kAllLinear) return !module.isHead && module.pieces[0].taps.empty();
  return onnx::namesModule(target, module.path) ||
         std::ranges::count(module.pieces, target, &Adapter::name) > 0;
}

/// The names of the adapters that the targets ask for. A target that names weights means those.
std::set<std::string> targetedNames(const onnx::File& file, const std::vector<Adapter>& whole,
                                    const std::vector<Module>& modules, const LoRA& lora) {
  std::vector<std::string> weights(whole.size()), endings;
  std::ranges::transform(whole, weights.begin(), &Adapter::weight);
  for (const Module& module : modules) {
    const std::string ending = module.path.substr(module.path.rfind('.') + 1);
    if (!ending.empty() && std::ranges::count(endings, ending) == 0) endings.push_back(ending);
  }
  onnx::WeightMatcher matcher(file, weights, "adaptable weight");
  std::set<std::string> names;
  for (const std::string& target : lora.targets) {
    std::set<std::string> found = matcher.find(target);
    const bool namesWeights = !found.empty();
    for (const Module& module : modules) {
      if (namesWeights || !isTarget(target, module)) continue;
      for (const Adapter& piece : module.pieces) found.insert(piece.name());
    }
    if (found.empty()) {
      fail(
          "'{}' in the targets of lora matches no module, no adaptable weight, and no node that "
          "uses one; {}the adaptable weights are {}{}",
          target, endings.empty() ? "" : "the modules end in " + quotedList(endings) + ", and ",
          quotedList(weights, endings.empty() ? 12 : 3),
          didYouMean(target, target.find_first_of("./:") == std::string::npos && !endings.empty()
                                 ? endings
                                 : weights));
    }
    names.merge(found);
  }
  return names;
}

}  // namespace

bool isLeftOpen(const LoRA& lora) {
  return lora == LoRA{.targets = lora.targets, .dropout = lora.dropout} &&
         (lora.targets.empty() || lora.targets == std::vector<std::string>{kAllLinear});
}

onnx::Architecture architectureOf(const onnx::File& file) {
  const std::optional<Provenance> provenance = provenanceOf(file);
  try {
    const Settings settings = provenance ? settingsIn(provenance->layout.folder) : Settings();
    return {settings.modelType, settings.hasEncoder};
  } catch (const Error&) {
    return {};  // settings that cannot be read tell nothing
  }
}

std::vector<Adapter> chooseAdapters(const onnx::File& file, const LoRA& lora,
                                    const StoredChoice* stored) {
  const std::vector<Adapter> whole = onnx::possibleAdapters(file);
  const std::vector<Module> modules = onnx::layoutOf(file, architectureOf(file)).modules;
  requireValid(lora, modules);
  std::set<std::string> names = targetedNames(file, whole, modules, lora);
  for (const Adapter& adapter : whole) {
    if (lora.targets.empty() && adapter.taps.empty()) names.insert(adapter.name());
    if (stored && !adapter.isPlain && !stored->variables.contains(adapter.nameOfA()))
      names.erase(adapter.name());
  }
  std::vector<Adapter> adapters;
  const auto take = [&](const Adapter& adapter, const std::string& path) {
    if (names.erase(adapter.name()) > 0) adapters.push_back(sizedFor(path, lora, adapter));
  };
  for (const Adapter& adapter : whole) {
    for (const Module& module : modules) {
      for (const Adapter& piece : onnx::adaptersOf(adapter.weight, module.pieces))
        take(piece, module.path);
    }
    take(adapter, "");
  }
  require(!adapters.empty(),
          "lora finds no matrix product by a weight; name any Conv in its targets");
  return adapters;
}

}  // namespace regrad
