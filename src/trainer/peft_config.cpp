#include "trainer/peft_config.hpp"

#include <re2/re2.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.hpp"
#include "base/file.hpp"
#include "onnx/format/message.hpp"

namespace regrad {
namespace {

using OrderedJson = nlohmann::ordered_json;

// PEFT keeps gaining variants, so this lists what is harmless. A number or a string is a parameter
// of some variant, and what switches one on is true, a list or an object.
void requirePlainLora(const OrderedJson& config) {
  static const std::set<std::string> kUnderstood = {
      "target_modules",  "exclude_modules",   "layers_to_transform", "layers_pattern",
      "modules_to_save", "rank_pattern",      "alpha_pattern",       "use_rslora",
      "fan_in_fan_out",  "init_lora_weights", "eva_config",          "ensure_weight_tying",
      "inference_mode",  "auto_mapping",      "runtime_config",      "velora_config"};
  const auto type = config.value("peft_type", OrderedJson());
  require(type == "LORA", "its peft_type is {}, and only LORA is supported", type.dump());
  for (const auto& [key, value] : config.items()) {
    require(
        kUnderstood.contains(key) || (value != true && (!value.is_structured() || value.empty())),
        "it sets {}, which is not supported; merge the adapter in PEFT, and export that model",
        key);
  }
  const auto start = config.value("init_lora_weights", OrderedJson(true));
  require(
      !start.is_string() || start == "gaussian" || start == "eva" || start == "orthogonal",
      "its init_lora_weights is {}, which may change the model's own weights; have PEFT convert "
      "it to a plain LoRA as it saves",
      start.dump());
}

std::vector<std::pair<std::string, double>> patternsIn(const OrderedJson& config, const char* key) {
  std::vector<std::pair<std::string, double>> patterns;
  const OrderedJson entries = config.value(key, OrderedJson());
  for (const auto& [pattern, value] : entries.items()) {
    require(RE2(pattern, RE2::Quiet).ok(), "its {} has '{}', which is no regular expression of RE2",
            key, pattern);
    patterns.emplace_back(R"((.*\.)?()" + pattern + ")", value.get<double>());
  }
  return patterns;
}

}  // namespace

PeftConfig::PeftConfig(const std::filesystem::path& path) {
  const Bytes bytes = readFile(path);
  try {
    const OrderedJson config = OrderedJson::parse(onnx::asChars(bytes));
    requirePlainLora(config);
    // The defaults are those of PEFT's LoraConfig.
    rank_ = config.value("r", 8.0);
    alpha_ = config.value("lora_alpha", 8.0);
    dropout_ = config.value("lora_dropout", 0.0);
    isRankStabilised_ = config.value("use_rslora", false);
    ranks_ = patternsIn(config, "rank_pattern");
    alphas_ = patternsIn(config, "alpha_pattern");
  } catch (const OrderedJson::exception& error) {
    fail("its {} is damaged: {}", path.filename().string(), error.what());
  }
}

LoRA PeftConfig::of(const std::string& module) const {
  const auto valueIn = [&](const Patterns& patterns, double otherwise) {
    for (const auto& [pattern, value] : patterns) {
      if (!module.empty() && RE2::FullMatch(module, pattern)) return value;
    }
    return otherwise;
  };
  const double rank = valueIn(ranks_, rank_), alpha = valueIn(alphas_, alpha_);
  // rsLoRA divides by the root of the rank.
  return {.rank = std::llround(rank),
          .alpha = isRankStabilised_ ? alpha * std::sqrt(rank) : alpha,
          .dropout = dropout_};
}

}  // namespace regrad
