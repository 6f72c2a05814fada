#include "patterns/held_in_16_bits.hpp"

#include <ranges>

#include "base/forced_paths.hpp"
#include "ops/attention.hpp"
#include "ops/ops.hpp"
#include "ops/recurrence.hpp"
#include "ops/views.hpp"

namespace regrad::rewrites {
namespace {

using namespace ops;

bool isRoundedProduct(const Node& node) {
  return node.has(kMayRound) && (node.is(kMatmul) || node.is(kConv) || node.is(kConvInputGrad) ||
                                 node.is(kConvFilterGrad));
}

bool roundsInput(const Node& node, size_t input) {
  if (!node.has(kMayRound) || node.is(kRecurrence) || node.is(kRecurrenceGrad)) return false;
  // Of attention: q, k, v and the gradient of its result.
  const bool isGradient = node.is(kAttentionGrad) || node.is(kDropoutAttentionGrad);
  return input < 3 || (isGradient && input == 4);
}

/// Whether 16 bits of the input serve as well as 32. Rounding keeps a sign, and the states and
/// gates of a recurrence are mere factors of its gradient.
bool takes16Bits(const Node& node, size_t input) {
  const bool compares = node.op().scalar == Scalar::less || node.op().scalar == Scalar::lessEqual;
  return roundsInput(node, input) || (compares && uniformValue(node.input(1 - input)) == 0.0) ||
         (node.is(kRecurrenceGrad) && node.has(kMayRound) && input >= 4);
}

/// Decides how each tensor reaches its readers in later stages.
class Waiting {
 public:
  enum class Form {
    wide,
    copied,   ///< later stages read a narrow copy
    rounded,  ///< all stages do
    remade,   ///< later stages compute it again from such copies
  };

  Waiting(const Values& results, const std::vector<const Node*>& nodes, const Holding& options)
      : stageOf_(options.stageOf) {
    if (!options.holds) return;
    for (const Value result : results) entries_[result].needsAllDigits = true;
    int64_t products = 0;
    for (const Node* node : nodes | std::views::reverse) {
      noteReads(*node, products);
      products += node->has(kMayRound) ? 1 : 0;
    }
    if (!isWorthIt(nodes)) return;
    for (const Node* node : nodes) {
      for (const Value x : node->outputs()) {
        if (waits(x)) choose(x);
      }
    }
  }

  Form formOf(Value x) const { return entries_.of(x).form; }

 private:
  struct Entry {
    bool needsAllDigits = false;       ///< for some reader
    bool needsAllDigitsLater = false;  ///< for one in a later stage
    /// How many products follow it, and its first reader in a later stage.
    int64_t productsAfter = 0;
    std::optional<int64_t> productsAfterReader;
    Form form = Form::wide;
  };

  void noteReads(const Node& node, int64_t productsAfter) {
    for (const Value x : node.outputs()) entries_[x].productsAfter = productsAfter;
    const bool passesOn = isView(node) || node.is(kConcat);
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      const bool needsAll =
          passesOn ? entries_.of(node.output()).needsAllDigits : !takes16Bits(node, i);
      entries_[node.input(i)].needsAllDigits |= needsAll;
      const Value base = baseOf(node.input(i));
      if (isView(node) || stageOf_(node) <= stageOf_(base.node())) continue;
      entries_[base].needsAllDigitsLater |= needsAll;
      entries_[base].productsAfterReader = productsAfter + (node.has(kMayRound) ? 1 : 0);
    }
  }

  static bool isSizeable(Value x) {
    constexpr int64_t kFewest = 1 << 16;
    return x.node().source() == Node::Source::data && !x.is(kInput) &&
           (x.count() >= kFewest || (isForced(Path::remaking) && x.count() > 1));
  }

  bool isReadLater(Value x) const { return entries_.of(x).productsAfterReader.has_value(); }

  /// What is read again before any other product has run is no burden.
  bool waits(Value x) const {
    const Entry& entry = entries_.of(x);
    return x.dtype() == DType::float32 && isSizeable(x) && isReadLater(x) &&
           (entry.productsAfterReader < entry.productsAfter ||
            stageOf_(x.node()) != Stage::forward);
  }

  /// A step that fits the caches would only pay for the conversions.
  bool isWorthIt(const std::vector<const Node*>& nodes) const {
    constexpr int64_t kFewestInAll = 2 << 20;
    int64_t count = 0;
    for (const Node* node : nodes) {
      for (const Value x : node->outputs()) count += waits(x) ? x.count() : 0;
    }
    return count >= kFewestInAll || (count > 0 && takenByForce(Path::remaking));
  }

  /// A few element-wise nodes, and the sizeable tensors that they start from.
  struct Expression {
    Values inner, leaves;
  };

  void collect(Value x, Expression& expression) const {
    constexpr size_t kMostNodes = 8;
    x = baseOf(x);
    if (!isSizeable(x) || std::ranges::count(expression.inner, x) > 0 ||
        std::ranges::count(expression.leaves, x) > 0) {
      return;
    }
    const bool isHeld = !expression.inner.empty() && isReadLater(x) && formOf(x) != Form::remade;
    if (!x.node().op().scalar || isHeld || expression.inner.size() == kMostNodes)
      return expression.leaves.push_back(x);
    expression.inner.push_back(x);
    for (const Value input : x.node().inputs()) collect(input, expression);
  }

  void choose(Value x) {
    Expression expression;
    collect(x, expression);
    const Values& leaves = expression.leaves;
    // A copy is good for its own readers alone, and reading more leaves costs more than it saves.
    const auto isExact = [&](Value leaf) {
      return formOf(leaf) == Form::wide || formOf(leaf) == Form::rounded;
    };
    const bool canRemake =
        !leaves.empty() && leaves.size() <= 2 && std::ranges::all_of(leaves, isExact);
    Values unheld = leaves;
    unheld.eraseIf([&](Value leaf) {
      return leaf != x && (isReadLater(leaf) || formOf(leaf) == Form::rounded);
    });
    if (!canRemake || !unheld.empty()) {
      if (!entries_.of(x).needsAllDigitsLater) entries_[x].form = Form::copied;
      if (formOf(x) == Form::copied || !canRemake || unheld.size() > 1 ||
          !isRoundedProduct(unheld[0].node())) {
        return;
      }
      entries_[unheld[0]].form = Form::rounded;
    }
    // What follows from wide tensors alone is the planner's to remake.
    const auto isWide = [&](Value leaf) { return formOf(leaf) == Form::wide; };
    if (std::ranges::all_of(leaves, isWide)) return;
    for (const Value link : expression.inner) entries_[link].form = Form::remade;
  }

  FunctionRef<Stage(const Node&)> stageOf_;
  ValueMap<Entry> entries_;
};

class HoldingWriter {
 public:
  HoldingWriter(Graph& target, const Waiting& waiting, const Holding& options, RuleCounts& counts)
      : target_(target), waiting_(waiting), options_(options), counts_(counts) {}

  void add(const Node& node) {
    target_.within(node, [&] {
      const Values results = rebuilt(node, options_.stageOf(node));
      for (int i = 0; i < std::ssize(results); ++i) {
        twins_[node.output(i)] = results[i];
        const Form form = waiting_.formOf(node.output(i));
        if (form != Form::copied && form != Form::rounded) continue;
        narrow_[node.output(i)] = converted(results[i], DType::bfloat16, kHeld, 1);
        ++counts_[std::string(kHoldingName)];
      }
    });
  }

  /// A result keeps all the digits that its own stage has.
  Value result(Value x) { return read(x, {options_.stageOf(baseOf(x).node())}); }

 private:
  using Form = Waiting::Form;

  struct Reader {
    Stage stage;
    bool isElementwise = false;  ///< and so can widen as it goes
    bool rounds = false;
  };

  static Value converted(Value x, DType to, std::string_view attribute, int64_t value) {
    return make(primitiveOf(Scalar::cast), {x}, {{"to", to}, {attribute, value}});
  }

  /// Equal nodes are one, whose result would be stored for all kinds of readers.
  static Value convertedFor(Reader reader, Value x, DType to) {
    const int64_t kind = 2 * static_cast<int64_t>(reader.stage) + (reader.isElementwise ? 1 : 0);
    return converted(x, to, "reader", kind);
  }

  Value read(Value x, Reader reader) {
    const Node& node = x.node();
    if (isView(node)) {
      reader.isElementwise = false;
      return target_.addLike(node, {read(node.input(0), reader)}, node.dims())[0];
    }
    const bool isLater = reader.stage > options_.stageOf(node);
    const Value narrow = narrow_.of(x);
    if (narrow && (isLater || reader.rounds || waiting_.formOf(x) == Form::rounded))
      return convertedFor(reader, narrow, DType::float32);
    const bool again = isLater && waiting_.formOf(x) == Form::remade;
    const Value wide = again ? rebuilt(node, reader.stage)[0] : twins_.of(x);
    if (!reader.rounds) return wide;
    return convertedFor(reader, convertedFor(reader, wide, DType::bfloat16), DType::float32);
  }

  Values rebuilt(const Node& node, Stage stage) {
    if (node.is(kAllFinite)) {
      const Value x = baseOf(node.input(0));
      if (waiting_.formOf(x) == Form::rounded && x.count() == node.input(0).count())
        return target_.addLike(node, {narrow_.of(x)}, {});
    }
    Values inputs;
    for (const Value x : node.inputs()) {
      const bool rounds = options_.roundsOperands && roundsInput(node, inputs.size());
      inputs.push_back(read(x, {stage, node.op().scalar || node.is(kSum), rounds}));
    }
    return target_.addLike(node, inputs, node.dims());
  }

  Graph& target_;
  const Waiting& waiting_;
  const Holding& options_;
  RuleCounts& counts_;
  ValueMap<Value> twins_, narrow_;
};

}  // namespace

bool hasMixedPrecision(std::span<const Node* const> nodes) {
  return std::ranges::any_of(nodes, [](const Node* node) { return node->has(kMayRound); });
}

Values heldIn16Bits(const Values& results, Graph& target, const Holding& options,
                    RuleCounts& counts) {
  const std::vector<const Node*> nodes = nodesBehind(results);
  const Waiting waiting(results, nodes, options);
  HoldingWriter writer(target, waiting, options, counts);
  // A view is made for each reader, of the form that the reader gets.
  for (const Node* node : nodes) {
    if (!isView(*node)) writer.add(*node);
  }
  Values twins;
  for (const Value result : results) twins.push_back(writer.result(result));
  return twins;
}

}  // namespace regrad::rewrites
