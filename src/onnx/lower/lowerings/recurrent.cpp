#include <array>
#include <functional>

#include "onnx/lower/lowerings/activations.hpp"
#include "onnx/lower/lowerings/padding.hpp"
#include "onnx/lower/lowerings/quantized/codes.hpp"
#include "ops/recurrence.hpp"
#include "ops/scan.hpp"

namespace regrad::onnx {
namespace {

/// Between the node's layout of an input or a state, and the one with the batch second.
Value swapLayout(const OnnxNode& node, Value v) {
  return node.flag("layout") ? transpose(v, {1, 0, 2}) : v;
}

using Activation = std::function<Value(Value)>;

/// Hands out activation_alpha or activation_beta, in order, to the activations that take one.
class Coefficients {
 public:
  explicit Coefficients(std::vector<float> values) : values_(std::move(values)) {}
  double next(float otherwise) { return used_ < values_.size() ? values_[used_++] : otherwise; }

 private:
  std::vector<float> values_;
  size_t used_ = 0;
};

Activation activationNamed(std::string name, Coefficients& alphas, Coefficients& betas) {
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (name == "sigmoid") return sigmoid;
  if (name == "tanh") return ops::tanh;
  if (name == "relu") return relu;
  if (name == "softsign") return softsign;
  if (name == "softplus") return softplus;
  if (name == "elu") return [a = alphas.next(1)](Value x) { return elu(x, a); };
  if (name == "leakyrelu") return [a = alphas.next(0.01F)](Value x) { return leakyRelu(x, a); };
  if (name == "thresholdedrelu") {
    return [a = alphas.next(1)](Value x) { return thresholdedRelu(x, a); };
  }
  if (name == "hardsigmoid") {
    return [a = alphas.next(0.2F), b = betas.next(0.5F)](Value x) { return hardSigmoid(x, a, b); };
  }
  if (name == "affine") {
    return [a = alphas.next(1), b = betas.next(0)](Value x) { return a * x + b; };
  }
  if (name == "scaledtanh") {
    return [a = alphas.next(1), b = betas.next(1)](Value x) { return a * tanh(b * x); };
  }
  fail("'{}' is not an activation", printable(name));
}

/// A matrix of floats; or of codes, which meet an operand that is quantised by its own range.
struct Weights {
  Value matrix;
  Value scale{}, zero{};

  Value after(Value x) const {
    if (!scale) return matmul(x, matrix);
    const DynamicCodes codes = quantizeByRange(x);
    return realMatmul(codes, {matrix, perColumn(zero, matrix)}) *
           (codes.scale * perColumn(scale, matrix));
  }
};

/// The weights and activations of one direction.
struct Layer {
  const OnnxNode& node;
  Dim hidden;
  Weights inputWeights;      ///< [input, gates x hidden]
  Weights recurrentWeights;  ///< [hidden, gates x hidden]
  Value inputBias;           ///< [gates x hidden]; these three may be absent
  Value recurrentBias;
  Value peepholes;
  std::span<const Activation> activations;

  /// `count` gates, from gate `first` on, of a tensor that has all of them along its last axis.
  Value gate(Value all, int64_t first, int64_t count = 1) const {
    return all ? sliceAxis(all, -1, hidden * first, hidden * count) : all;
  }
  Value activate(size_t which, Value x) const {
    const double limit = node.real("clip");
    return activations[which](node.has("clip") ? clamp(x, -limit, limit) : x);
  }
};

Value plus(Value x, Value optional) { return optional ? x + optional : x; }

/// What tells the three ops apart.
struct Cell {
  int64_t gates;
  int64_t states;
  Names activations;
  /// Whether the recurrent bias can join the input projection, outside the time loop.
  bool mergesBiases;
  /// From the projected input [batch, gates x hidden] and the states, the next states; h first.
  Values (*step)(const Layer&, Value projected, const Values& state);
};

Values rnnStep(const Layer& layer, Value projected, const Values& state) {
  return {layer.activate(0, projected + layer.recurrentWeights.after(state[0]))};
}

Values gruStep(const Layer& layer, Value projected, const Values& state) {
  const Value h = state[0], r = layer.recurrentWeights.matrix;
  const bool resetsLast = layer.node.flag("linear_before_reset");
  // Where the reset gate applies last, one product serves all three gates.
  const Value recurrent =
      resetsLast ? plus(matmul(h, r), layer.recurrentBias) : matmul(h, layer.gate(r, 0, 2));
  const Value update = layer.activate(0, layer.gate(projected, 0) + layer.gate(recurrent, 0));
  const Value reset = layer.activate(0, layer.gate(projected, 1) + layer.gate(recurrent, 1));
  const Value memory =
      resetsLast ? reset * layer.gate(recurrent, 2) : matmul(reset * h, layer.gate(r, 2));
  const Value candidate = layer.activate(1, layer.gate(projected, 2) + memory);
  return {candidate + update * (h - candidate)};
}

Values lstmStep(const Layer& layer, Value projected, const Values& state) {
  enum Gate { in, out, forget, candidate };
  const Value gates = projected + layer.recurrentWeights.after(state[0]);
  const auto open = [&](Gate which, Value c) {
    const Value sum = layer.gate(gates, which);
    return layer.activate(0, layer.peepholes ? sum + layer.gate(layer.peepholes, which) * c : sum);
  };
  const Value i = open(in, state[1]);
  const Value f = layer.node.flag("input_forget") ? 1 - i : open(forget, state[1]);
  const Value c = f * state[1] + i * layer.activate(1, layer.gate(gates, candidate));
  return {open(out, c) * layer.activations[2](c), c};
}

/// Runs a Cell over time, in one or both directions. Within it, time is the first axis.
class Recurrence {
 public:
  Recurrence(const OnnxNode& node, Cell cell)
      : node_(node),
        cell_(std::move(cell)),
        direction_{node.choice("direction", {"forward", "reverse", "bidirectional"})},
        directions_(direction_ == Direction::both ? 2 : 1) {
    requireRank("X", node.input(kX), 3, 3);
    requireRank("R", node.input(kR), 3, 3);
    x_ = swapLayout(node_, node.input(kX));
    hidden_ = node.has("hidden_size") ? node.integer("hidden_size")
                                      : node.input(kR).dim(isQuantized() ? 1 : 2);
    readInputs();
    readActivations();
  }

  /// Y, then the last value of each state.
  Values run() const {
    std::vector<Values> parts(1 + cell_.states);
    for (int64_t d = 0; d < directions_; ++d) {
      const Values results = !isUsual()          ? runAsLoop(d)
                             : inputs_[kLengths] ? runRagged(d)
                                                 : runFused(d);
      // Exporters go on to put the directions beside the units, and the two transposes then cancel.
      parts[0].push_back(unsqueeze(results[0], {2}));
      for (size_t i = 1; i < parts.size(); ++i) parts[i].push_back(results[i]);
    }
    Values outputs = {
        transpose(concat(parts[0], 2), node_.flag("layout") ? Ints{1, 0, 2, 3} : Ints{0, 2, 1, 3})};
    for (size_t i = 1; i < parts.size(); ++i)
      outputs.push_back(swapLayout(node_, concat(parts[i], 0)));
    return outputs;
  }

 private:
  enum class Direction { forward, reverse, both };
  enum Input {
    kX,
    kW,
    kR,
    kBias,
    kLengths,
    kFirstState,
    kPeepholes = 7,
    kScaleOfW,
    kScaleOfR = 10
  };

  bool isQuantized() const { return static_cast<bool>(node_.input(kScaleOfW)); }

  void readInputs() {
    const auto expect = [&](int64_t i, std::string_view what, const Shape& shape) {
      inputs_.at(i) = requireShape(what, node_.input(i), shape);
    };
    const Dim width = hidden_ * cell_.gates;
    const Dim batch = x_.dim(1);
    const Shape state = node_.flag("layout") ? Shape{batch, directions_, hidden_}
                                             : Shape{directions_, batch, hidden_};
    const auto stack = [&](Dim depth) {
      return isQuantized() ? Shape{directions_, depth, width} : Shape{directions_, width, depth};
    };
    expect(kW, "W", stack(x_.dim(2)));
    expect(kR, "R", stack(hidden_));
    expect(kBias, "B", {directions_, width * 2});
    expect(kLengths, "sequence_lens", {batch});
    expect(kFirstState, "initial_h", state);
    expect(kFirstState + 1, "initial_c", state);
    expect(kPeepholes, "P", {directions_, hidden_ * 3});
  }

  void readActivations() {
    const Names given = node_.texts("activations");
    const size_t count = cell_.activations.size() * directions_;
    require(given.empty() || given.size() >= count, "it has {} activations, but needs {}",
            given.size(), count);
    Coefficients alphas(node_.reals("activation_alpha"));
    Coefficients betas(node_.reals("activation_beta"));
    for (size_t i = 0; i < count; ++i) {
      const std::string& usual = cell_.activations[i % cell_.activations.size()];
      activations_.push_back(activationNamed(given.empty() ? usual : given[i], alphas, betas));
    }
  }

  static Value ofDirection(Value all, int64_t d) {
    return all ? squeeze(sliceAxis(all, 0, d, 1), {0}) : all;
  }

  Weights weightsOf(Input matrix, Input scale, int64_t d) const {
    const Value own = ofDirection(inputs_.at(matrix), d);
    if (!isQuantized()) return {transposeMatrix(own)};
    return {own, ofDirection(node_.input(scale), d), ofDirection(node_.input(scale + 1), d)};
  }

  Layer layerOf(int64_t d) const {
    const size_t count = cell_.activations.size();
    Layer layer{.node = node_,
                .hidden = hidden_,
                .inputWeights = weightsOf(kW, kScaleOfW, d),
                .recurrentWeights = weightsOf(kR, kScaleOfR, d),
                .peepholes = ofDirection(inputs_[kPeepholes], d),
                .activations = std::span(activations_).subspan(d * count, count)};
    const Value biases = ofDirection(inputs_[kBias], d);
    layer.inputBias = layer.gate(biases, 0, cell_.gates);
    layer.recurrentBias = layer.gate(biases, cell_.gates, cell_.gates);
    if (biases && cell_.mergesBiases) {
      layer.inputBias = layer.inputBias + std::exchange(layer.recurrentBias, {});
    }
    return layer;
  }

  Values initialState(int64_t d) const {
    Values state;
    for (int64_t i = 0; i < cell_.states; ++i) {
      const Value given = inputs_.at(kFirstState + i);
      state.push_back(given ? ofDirection(swapLayout(node_, given), d)
                            : full(node_.graph(), {x_.dim(1), hidden_}, 0, x_.dtype()));
    }
    return state;
  }

  /// int64[1, batch, 1]
  Value lengths() const {
    const Value given = cast(checkedPadding(inputs_[kLengths]), DType::int64);
    const Value valid = (given >= 0) & (given <= node_.graph().scalar(x_.dim(0)));
    return unsqueeze(check(given, valid, "the sequence length {} is out of range"), {0, 2});
  }
  Value times() const { return iota(node_.graph(), x_.dim(0), 0, 3); }

  bool isBackward(int64_t d) const { return direction_ == Direction::reverse || d == 1; }

  bool isUsual() const {
    const Names given = node_.texts("activations");
    for (size_t i = 0; i < given.size(); ++i) {
      if (given[i] != cell_.activations[i % cell_.activations.size()]) return false;
    }
    return (cell_.gates == 4 || node_.flag("linear_before_reset")) && !node_.has("clip") &&
           !node_.flag("input_forget") && !inputs_[kPeepholes] && !isQuantized();
  }

  Sequences fused(int64_t d, Value x, bool reversed) const {
    const Layer layer = layerOf(d);
    Value bias =
        layer.inputBias ? layer.inputBias : full(node_.graph(), {hidden_ * 4}, 0, x_.dtype());
    if (const Value own = layer.recurrentBias) {
      bias = concat(
          {layer.gate(bias, 0, 2) + layer.gate(own, 0, 2), layer.gate(bias, 2), layer.gate(own, 2)},
          0);
    }
    const Values state = initialState(d);
    return recurrence(layer.inputWeights.after(x), ofDirection(inputs_[kR], d), bias, state[0],
                      state.size() > 1 ? state[1] : Value(), reversed);
  }

  // Each of these gives Y as [time, batch, hidden], and the last states as [1, batch, hidden].

  Values runFused(int64_t d) const {
    const auto [h, c] = fused(d, x_, isBackward(d));
    const auto last = [&](Value all) {
      return sliceAxis(all, 0, isBackward(d) ? 0 : x_.dim(0) - 1, 1);
    };
    return c ? Values{h, last(h), last(c)} : Values{h, last(h)};
  }

  /// Every sample runs on through zeros past its end, where nothing reads it. For the reverse
  /// direction, each is turned within its own length.
  Values runRagged(int64_t d) const {
    const Value ends = lengths(), isWithin = times() < ends;
    const auto inOrder = [&](Value x) {
      if (isBackward(d)) x = gather(x, select(isWithin, ends - 1 - times(), times()), 0);
      return select(isWithin, x, 0);
    };
    const auto [h, c] = fused(d, inOrder(x_), false);
    Values results = {inOrder(h)};
    for (const Value first : initialState(d)) {
      const Value last = gather(results.size() == 1 ? h : c, maximum(ends - 1, 0), 0);
      results.push_back(select(ends > 0, last, first));
    }
    return results;
  }

  /// Past the end of its sequence a sample keeps its state and outputs zeros, which serves the
  /// reverse direction as well.
  Values runAsLoop(int64_t d) const {
    const Layer layer = layerOf(d);
    const auto inOrder = [&](Value x) { return isBackward(d) ? reverse(x, 0) : x; };
    ScanOperands operands{initialState(d),
                          {inOrder(plus(layer.inputWeights.after(x_), layer.inputBias))}};
    if (inputs_[kLengths]) operands.walked.push_back(inOrder(times() < lengths()));
    const Values all = scan(node_.graph(), x_.dim(0), operands, [&](const ScanOperands& now) {
      Values next = cell_.step(layer, now.walked[0], now.state);
      next.push_back(Value(next[0]));
      for (size_t i = 0; inputs_[kLengths] && i < next.size(); ++i)
        next[i] = select(now.walked[1], next[i], i < now.state.size() ? Operand(now.state[i]) : 0);
      return next;
    });
    Values results = {inOrder(all.back())};
    for (const Value last : std::span(all).first(cell_.states))
      results.push_back(unsqueeze(last, {0}));
    return results;
  }

  const OnnxNode& node_;
  Cell cell_;
  Direction direction_;
  int64_t directions_;
  Value x_;
  std::array<Value, kPeepholes + 1> inputs_;  ///< All but X, with their shapes checked.
  Dim hidden_;
  std::vector<Activation> activations_;
};

Values rnn(const OnnxNode& node) { return Recurrence(node, {1, 1, {"Tanh"}, true, rnnStep}).run(); }

Values gru(const OnnxNode& node) {
  const bool mergesBiases = !node.flag("linear_before_reset");
  return Recurrence(node, {3, 1, {"Sigmoid", "Tanh"}, mergesBiases, gruStep}).run();
}

Values lstm(const OnnxNode& node) {
  return Recurrence(node, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, true, lstmStep}).run();
}

constexpr Op kOps[] = {
    {"RNN", 1, rnn, "T T T T? int32? T? -> 2 | T: floats bf16@22",
     "activations:strings activation_alpha:floats activation_beta:floats clip:float "
     "direction:string hidden_size:int layout:int@14 output_sequence:int<7"},
    {"GRU", 1, gru, "T T T T? int32? T? -> 2 | T: floats bf16@22",
     "activations:strings activation_alpha:floats activation_beta:floats clip:float "
     "direction:string hidden_size:int layout:int@14 output_sequence:int<7 "
     "linear_before_reset:int@3"},
    {"LSTM", 1, lstm, "T T T T? int32? T? T? T? -> 3 | T: floats bf16@22",
     "activations:strings activation_alpha:floats activation_beta:floats clip:float "
     "direction:string hidden_size:int layout:int@14 output_sequence:int<7 input_forget:int"},
    {"com.microsoft.DynamicQuantizeLSTM", 1, lstm,
     "T Q Q T? int32? T? T? T? T Q T Q -> 3 | T: float32 | Q: int8 uint8",
     "activations:strings activation_alpha:floats activation_beta:floats clip:float "
     "direction:string hidden_size:int input_forget:int"},
};

}  // namespace

OpTable recurrentOps() { return kOps; }

}  // namespace regrad::onnx
