#include "losses_and_optimizers.hpp"

#include <algorithm>
#include <cctype>

namespace regrad::cli {
namespace {

auto defaultsOf(const auto& all, const std::string& flag) {
  return std::ranges::find(all, flag, [](const auto& kind) { return kind.flag; })->defaults;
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
  for (const auto& loss : detail::named_losses()) names += (names.empty() ? "" : ", ") + loss.flag;
  return names;
}

std::optional<std::string> knownLoss(const std::string& name) {
  for (const auto& loss : detail::named_losses()) {
    if (!loss.flag.empty() && bare(loss.flag) == bare(name)) return loss.flag;
  }
  return std::nullopt;
}

Loss lossOf(const std::string& name, const std::string& prediction, const std::string& target,
            const TrainCall& call) {
  Loss::Term term{prediction, defaultsOf(detail::named_losses(), name)};
  std::visit(
      [&](auto& options) {
        if constexpr (requires { options.target; }) options.target = target;
        if constexpr (requires { options.batch_first; }) options.batch_first = true;
        if constexpr (requires { options.ignore_index; }) {
          options.ignore_index = call.ignore_index.value_or(options.ignore_index);
        } else if (call.ignore_index) {
          throw WrongCall("--ignore-index needs cross_entropy or nll, not " + name);
        }
      },
      term.options);
  if (call.label_smoothing) {
    auto* options = std::get_if<CrossEntropyOptions>(&term.options);
    if (options == nullptr) throw WrongCall("--label-smoothing needs cross_entropy, not " + name);
    options->label_smoothing = *call.label_smoothing;
  }
  return Loss(std::move(term));
}

std::vector<std::string> optimizerNames() {
  std::vector<std::string> names;
  for (const auto& optimizer : detail::named_optimizers()) names.push_back(optimizer.flag);
  return names;
}

Optimizer optimizerOf(const OptimizerCall& call, int64_t updates) {
  Optimizer optimizer = defaultsOf(detail::named_optimizers(), call.name);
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
