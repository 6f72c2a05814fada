#pragma once

#include <string>
#include <variant>

#include "regrad/losses.hpp"

namespace regrad::train {

/// Calls `visit(name, member)` for each option that a term has.
void forEachOption(auto& term, const auto& visit) {
// A macro, so that the name and the member cannot disagree.
#define REGRAD_VISIT(member) \
  if constexpr (requires { options.member; }) visit(std::string(#member), options.member)
  std::visit(
      [&]([[maybe_unused]] auto& options) {
        REGRAD_VISIT(target);
        REGRAD_VISIT(reduction);
        REGRAD_VISIT(axis);
        REGRAD_VISIT(ignore_index);
        REGRAD_VISIT(label_smoothing);
        REGRAD_VISIT(weight);
        REGRAD_VISIT(pos_weight);
        REGRAD_VISIT(delta);
        REGRAD_VISIT(scale);
        REGRAD_VISIT(log_target);
        REGRAD_VISIT(input_lengths);
        REGRAD_VISIT(target_lengths);
        REGRAD_VISIT(blank);
        REGRAD_VISIT(zero_infinity);
        REGRAD_VISIT(batch_first);
      },
      term.options);
#undef REGRAD_VISIT
}

/// The option of that name and type, or null.
template <class T>
T* optionOf(Loss::Term& term, std::string_view name) {
  T* found = nullptr;
  forEachOption(term, [&]<class Member>(const std::string& own, Member& member) {
    if constexpr (std::same_as<Member, T>) found = own == name ? &member : found;
  });
  return found;
}

/// The label that a term leaves out, if it has one.
inline std::optional<int64_t> ignoredBy(Loss::Term term) {
  if (const auto* index = optionOf<int64_t>(term, "ignore_index")) return *index;
  const auto* index = optionOf<std::optional<int64_t>>(term, "ignore_index");
  return index != nullptr ? *index : std::nullopt;
}

/// Has it leave out this one, if it can.
inline void ignoreIndex(Loss::Term& term, int64_t label) {
  if (auto* index = optionOf<int64_t>(term, "ignore_index")) *index = label;
  if (auto* index = optionOf<std::optional<int64_t>>(term, "ignore_index")) *index = label;
}

template <class... Options>
bool isOneOf(const Loss::Term& term) {
  return (std::holds_alternative<Options>(term.options) || ...);
}

}  // namespace regrad::train
