#include "recipe.hpp"

#include <algorithm>
#include <cctype>

namespace regrad::cli {
namespace {

using Criterion = decltype(Loss::Term::options);

std::vector<std::pair<std::string, Criterion>> losses() {
  return {{"cross_entropy", CrossEntropyOptions{}},
          {"mse", MSEOptions{}},
          {"l1", L1Options{}},
          {"huber", HuberOptions{}},
          {"nll", NLLOptions{}},
          {"bce_with_logits", BCEWithLogitsOptions{}},
          {"kl_div", KLDivOptions{}},
          {"ctc", CTCOptions{.batch_first = true}}};
}

std::vector<std::pair<std::string, Optimizer>> optimizers() {
  return {{"adamw", AdamW{}},     {"sgd", SGD{}},         {"adam", Adam{}},
          {"adamax", Adamax{}},   {"adagrad", Adagrad{}}, {"adadelta", Adadelta{}},
          {"rmsprop", RMSprop{}}, {"muon", Muon{}},       {"lamb", LAMB{}}};
}

template <class T>
T entryOf(const std::vector<std::pair<std::string, T>>& table, const std::string& name) {
  return std::ranges::find(table, name, &std::pair<std::string, T>::first)->second;
}

std::string bare(std::string name) {
  std::erase_if(name, [](char c) { return c == '_' || c == '-'; });
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return name == "bce" ? "bcewithlogits" : name;
}

LearningRate scheduled(const OptimizerCall& call, double lr, int64_t updates) {
  if (call.schedule == "cosine") return Cosine(lr, updates, {.warmup = call.warmup});
  if (call.schedule == "linear") return Linear(lr, updates, {.warmup = call.warmup});
  if (call.schedule == "one-cycle") {
    if (call.warmup > 0) throw WrongCall("--schedule one-cycle has its own warm-up; drop --warmup");
    return OneCycle(lr, updates);
  }
  const LearningRate rate = call.schedule == "step" ? Step(lr, (updates + 2) / 3) : lr;
  return call.warmup > 0 ? Warmup(rate, call.warmup) : rate;
}

}  // namespace

std::string lossNames() {
  std::string names;
  for (const auto& [name, options] : losses()) names += (names.empty() ? "" : ", ") + name;
  return names;
}

std::optional<std::string> knownLoss(const std::string& name) {
  for (const auto& [known, options] : losses()) {
    if (bare(known) == bare(name)) return known;
  }
  return std::nullopt;
}

Loss lossOf(const std::string& name, const std::string& prediction, const std::string& target,
            std::optional<double> label_smoothing) {
  Loss::Term term{prediction, entryOf(losses(), name)};
  std::visit(
      [&](auto& options) {
        if constexpr (requires { options.target; }) options.target = target;
      },
      term.options);
  if (label_smoothing) {
    auto* options = std::get_if<CrossEntropyOptions>(&term.options);
    if (options == nullptr) throw WrongCall("--label-smoothing needs cross_entropy, not " + name);
    options->label_smoothing = *label_smoothing;
  }
  return Loss(std::move(term));
}

std::vector<std::string> optimizerNames() {
  std::vector<std::string> names;
  for (const auto& [name, optimizer] : optimizers()) names.push_back(name);
  return names;
}

Optimizer optimizerOf(const OptimizerCall& call, int64_t updates) {
  Optimizer optimizer = entryOf(optimizers(), call.name);
  const auto configure = [&](auto& settings) {
    settings.lr = scheduled(call, call.lr.value_or(settings.lr(0)), updates);
    settings.weight_decay = call.weight_decay.value_or(settings.weight_decay);
    if constexpr (requires { settings.momentum; }) {
      settings.momentum = call.momentum.value_or(settings.momentum);
    } else if (call.momentum) {
      throw WrongCall("--momentum needs --optimizer sgd, rmsprop or muon");
    }
  };
  std::visit(configure, optimizer);
  return optimizer;
}

}  // namespace regrad::cli
