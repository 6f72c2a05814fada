#include "generate/probe.hpp"

namespace regrad::generate {

Probe::Probe(const Lengths& lengths, int64_t held, int64_t count)
    : held_(lengths.held.isStatic() ? lengths.held.get() : held),
      count_(lengths.count.isStatic() ? lengths.count.get() : count),
      copy_(graph_, [](const Node& node) -> Replacement {
        constexpr int64_t kAnySize = 3;
        if (node.is(kSymbol)) return node.graph().scalar(kAnySize);
        return std::nullopt;
      }) {
  copy_.makeDimsStatic();
  copy_.substitute(lengths.heldInput, graph_.scalar(held_));
  if (!lengths.count.isStatic()) copy_.substitute(lengths.count.value(), graph_.scalar(count_));
}

std::optional<Tensor> Probe::operator()(Value value) {
  try {
    return evaluate(copy_(value));
  } catch (const Error&) {
    return std::nullopt;
  } catch (const NeedsFeed&) {
    return std::nullopt;
  }
}

std::optional<int64_t> Probe::operator()(Dim dim) {
  if (dim.isStatic()) return dim.get();
  const std::optional<Tensor> size = (*this)(dim.value());
  return size ? std::optional(size->item<int64_t>()) : std::nullopt;
}

std::optional<Ints> Probe::operator()(const Shape& shape) {
  Ints sizes;
  for (const Dim dim : shape) {
    const std::optional<int64_t> size = (*this)(dim);
    if (!size) return std::nullopt;
    sizes.push_back(*size);
  }
  return sizes;
}

ValueMap<bool> independentOfTokens(const std::vector<const Node*>& nodes, const Lengths& lengths) {
  ValueMap<bool> independent;
  for (const Node* node : nodes) {
    const bool is =
        node->is(kInput)
            ? node->output() == lengths.heldInput
            : std::ranges::all_of(node->inputs(), [&](Value x) { return independent.of(x); });
    for (const Value output : node->outputs()) independent[output] = is;
  }
  return independent;
}

}  // namespace regrad::generate
