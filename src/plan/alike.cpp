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

/// Words are mixed in fours, so that fewer multiplications wait for each other.
uint32_t hashOf(const Ints& words) {
  Hasher hasher;
  const auto turned = [&](size_t i, int bits) { return std::rotl<uint64_t>(words[i], bits); };
  size_t i = 0;
  for (; i + 4 <= words.size(); i += 4) {
    hasher(turned(i, 0) + turned(i + 1, 13) + turned(i + 2, 26) + turned(i + 3, 39));
  }
  for (; i < words.size(); ++i) hasher(words[i]);
  return hasher.hash();
}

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
    const uint32_t hash = hashOf(words);
    const auto matches = [&](const Seen& old) { return old.words == words; };
    if (const Seen* old = seen.find(hash, matches)) {
      first[i] = old->step;
    } else {
      seen.add(hash, {words, i});
    }
  }
  return first;
}

}  // namespace regrad::plan
