#include "plan/alike.hpp"

#include "base/interned.hpp"

namespace regrad::plan {
namespace {

/// Writes a step as numbers, which are equal just where steps are alike.
class Describer {
 public:
  explicit Describer(const Plan& plan) : plan_(plan) {}

  const Ints& describe(const Step& step) {
    words_.clear();
    add(step.kind, step.nodes.size(), step.inputs.size(), step.outputs.size());
    for (const Node* node : step.nodes) {
      addAddress(&node->form());
      for (const Value input : node->inputs()) addSource(step, input);
    }
    for (const Placed& input : step.inputs) addOperand(step, input);
    for (const Placed& output : step.outputs) addOperand(step, output);
    return words_;
  }

 private:
  enum class Source { node, literal, input };

  template <class... Words>
  void add(Words... words) {
    (words_.push_back(static_cast<int64_t>(words)), ...);
  }
  void addAddress(const void* address) { add(reinterpret_cast<intptr_t>(address)); }

  void addSource(const Step& step, Value value) {
    const auto maker = std::ranges::find(step.nodes, &value.node());
    if (maker != step.nodes.end())
      return add(Source::node, maker - step.nodes.begin(), value.index());
    if (isLiteral(value)) return add(Source::literal, value.number());
    // A single node takes its inputs in order, and they may be many.
    if (step.kind == Step::Kind::node && step.nodes.size() == 1) return add(Source::input);
    add(Source::input, std::ranges::find(step.inputs, value, &Placed::value) - step.inputs.begin());
  }

  void addOperand(const Step& step, const Placed& at) {
    addSource(step, at.value);
    addAddress(&at.value.type());
    add(at.used, plan_.buffers[at.buffer].kind == Buffer::Kind::constant);
    for (const int64_t stride : at.layout.strides) add(stride);
  }

  const Plan& plan_;
  Ints words_;
};

}  // namespace

std::vector<size_t> firstAlike(const Plan& plan) {
  struct Seen {
    Ints words;
    size_t step;
  };
  Interned<Seen> seen;
  Describer describer(plan);
  std::vector<size_t> first(plan.steps.size());
  for (size_t i = 0; i < first.size(); ++i) {
    first[i] = i;
    if (plan.steps[i].slabs) continue;
    const Ints& words = describer.describe(plan.steps[i]);
    Hasher hasher;
    for (const int64_t word : words) hasher(word);
    const auto matches = [&](const Seen& old) { return old.words == words; };
    if (const Seen* old = seen.find(hasher.hash(), matches)) {
      first[i] = old->step;
    } else {
      seen.add(hasher.hash(), {words, i});
    }
  }
  return first;
}

}  // namespace regrad::plan
