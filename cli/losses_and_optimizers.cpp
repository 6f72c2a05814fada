#include "losses_and_optimizers.hpp"

#include <algorithm>
#include <cctype>

namespace regrad::cli {
namespace {

auto defaultsOf(const auto& all, const std::string& flag) {
  return std::ranges::find(all, flag, [](const auto& kind) { return kind.flag; })->defaults;
}

std::string flagOf(const Loss::Term& term) {
  const auto indexOf = [](const auto& kind) { return kind.defaults.index(); };
  const std::string& flag =
      std::ranges::find(detail::named_losses(), term.options.index(), indexOf)->flag;
  return flag.empty() ? "the mean" : flag;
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

std::optional<Loss> lossNamed(const std::string& name, const Model& model,
                              std::optional<int64_t> ignore_index) {
  const auto& all = detail::named_losses();
  const auto kind = std::ranges::find(all, bare(name), [](const auto& k) { return bare(k.flag); });
  if (kind == all.end() || kind->flag.empty()) return std::nullopt;
  Loss::Term term{"", kind->defaults};
  const auto adapt = [&](auto& options) {
    if constexpr (requires { options.target; }) options.target = detail::free_target_name(model);
    if constexpr (requires { options.batch_first; }) options.batch_first = true;
  };
  std::visit(adapt, term.options);
  return adjusted(Loss(std::move(term)), ignore_index, std::nullopt);
}

Loss adjusted(const Loss& loss, std::optional<int64_t> ignore_index,
              std::optional<double> label_smoothing) {
  Loss whole;
  for (Loss::Term term : loss.terms()) {
    const auto adjust = [&](auto& options) {
      if constexpr (requires { options.ignore_index; }) {
        if (ignore_index) options.ignore_index = int64_t{*ignore_index};
      } else if (ignore_index) {
        throw WrongCall("--ignore-index needs cross_entropy, nll or bce_with_logits, not " +
                        flagOf(term));
      }
      if constexpr (requires { options.label_smoothing; }) {
        if (label_smoothing) options.label_smoothing = *label_smoothing;
      } else if (label_smoothing) {
        throw WrongCall("--label-smoothing needs cross_entropy, not " + flagOf(term));
      }
    };
    std::visit(adjust, term.options);
    whole = std::move(whole) + Loss(std::move(term));
  }
  return whole;
}

std::string describe(const Loss& loss) {
  std::string text;
  for (const Loss::Term& term : loss.terms())
    text += (text.empty() ? "" : " plus ") + flagOf(term) + " of '" + term.tensor + "'";
  return text;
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
    if constexpr (requires { settings.weight_decay; }) {
      settings.weight_decay = call.weight_decay.value_or(settings.weight_decay);
    } else if (call.weight_decay.value_or(0) != 0) {
      throw WrongCall("--optimizer " + call.name + " has no --weight-decay");
    }
    if constexpr (requires { settings.momentum; }) {
      settings.momentum = call.momentum.value_or(settings.momentum);
    } else if (call.momentum) {
      throw WrongCall("--momentum needs --optimizer sgd, rmsprop or muon");
    }
    if constexpr (requires { settings.line_search_fn; }) {
      if (call.line_search != "none") settings.line_search_fn = "strong_wolfe";
    } else if (call.line_search) {
      throw WrongCall("--line-search needs --optimizer lbfgs");
    }
  };
  std::visit(configure, optimizer);
  return optimizer;
}

}  // namespace regrad::cli
