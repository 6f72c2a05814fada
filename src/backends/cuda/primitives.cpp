#include "backends/cuda/primitives.hpp"

#include "backends/cuda/attention.hpp"
#include "backends/cuda/convolution.hpp"
#include "backends/cuda/folds.hpp"
#include "backends/cuda/lines.hpp"
#include "backends/cuda/matmul.hpp"
#include "backends/cuda/recurrence.hpp"
#include "backends/cuda/rows.hpp"
#include "backends/cuda/windows.hpp"
#include "base/element.hpp"
#include "ops/collectives.hpp"
#include "ops/ops.hpp"
#include "ops/recurrence.hpp"
#include "ops/tiled_attention.hpp"

namespace regrad::backends::cuda {
namespace {

using namespace ops;
using plan::Step;

const Node& nodeOf(const Step& step) { return *step.nodes[0]; }

bool anyLayout(const Node& /*node*/, size_t /*input*/, const Layout& /*layout*/) { return true; }
bool anyInput(size_t /*output*/, size_t /*input*/) { return true; }
bool firstInput(size_t /*output*/, size_t input) { return input == 0; }
bool computes(const Node& node) { return isComputable(node.input(0).dtype()); }

// Sources and checks.

void addIota(Work& work, const Step& step) {
  const int64_t count = step.outputs[0].value.count();
  work.call("iota", "sources", operandsOf(step, {count}), count);
}

void addRandom(Work& work, const Step& step) {
  const int64_t count = step.outputs[0].value.count();
  work.call("random_uniform", "sources", operandsOf(step, {count, nodeOf(step).integer("stream")}),
            ceilDiv(count, 4));
}

void addCheck(Work& work, const Step& step) {
  const Node& node = nodeOf(step);
  const auto explain = [dtype = node.dtype(), message = node.text("message")](uint64_t bits) {
    std::string text = message;
    const size_t hole = text.find("{}");
    if (hole == std::string::npos) return text;
    return text.replace(hole, 2, withWideType(dtype, [&]<class T>(T) {
                          return fmt::format("{}", loadElement<T>(dtype, &bits, 0));
                        }));
  };
  Array x = step.inputs[0], y = step.outputs[0];
  x.dtype = y.dtype = bitsLike(x.dtype);
  const auto [fault, code] = work.addAssert({node.origin(), explain});
  work.call("check", "sources",
            {Argument::reading(x), Argument::reading(step.inputs[1]), Argument::writing(y),
             x.count(), fault, code},
            x.count());
}

// Zero times a number is NaN unless that is finite. The order of the axes is that of the memory.
void addAllFinite(Work& work, const Step& step) {
  const Array given = step.inputs[0];
  const Ints all = sequence(0, std::ssize(given.sizes));
  Ints order = all;
  std::ranges::stable_sort(order, std::greater(),
                           [&](int64_t axis) { return given.strides[axis]; });
  const Array x(given.dtype, given.at, permuted(given.sizes, order),
                permuted(given.strides, order));
  addFolding(work, {"all_finite", x.sizes, {x}},
             {all, Scalar::add, {{x.dtype, "wide(x0) * 0"}}, {{step.outputs[0], "i64(s0 == 0)"}}});
}

// Collectives.

void* placeOfTerm(const Node& node) {
  return node.payload<Peers>("peers").placeOnGpu(node.integer("slot"));
}

void addTerm(Work& work, const Step& step) {
  const bool hasTerm = step.inputs.size() > 1;
  addFill(work, step.outputs[0], hasTerm ? 1 : 0);
  if (!hasTerm || step.inputs[1].value.count() == 0) return;
  work.add([to = placeOfTerm(nodeOf(step)), term = Array(step.inputs[1])](const Frame& frame) {
    Driver::get().copy(to, frame(term.at), bytesOf(term.dtype, term.count()), frame.stream);
  });
}

// Movement.

void addPlacing(Work& work, const Step& step) {
  const Array whole = step.outputs[0];
  if (nodeOf(step).is(kPad)) addFill(work, whole, 0);
  std::vector<Copy> copies;
  for (const plan::Placed& part : step.inputs) {
    copies.push_back(
        {plan::Placed{part.value, whole.at.buffer, placement(nodeOf(step), copies.size())}, part});
  }
  addCopies(work, copies);
}

// Reductions.

template <Scalar function>
void addReduction(Work& work, const Step& step) {
  const Array x = step.inputs[0];
  addFoldingPass(work, {std::string(nodeOf(step).op().name), x.sizes, {x}},
                 nodeOf(step).ints("axes"), function, {{step.outputs[0], "x0"}});
}

// One pass in double. Shifting by the first element keeps a large mean from taking the digits.
void addMoments(Work& work, const Step& step) {
  const Node& node = nodeOf(step);
  const Array x = step.inputs[0];
  const Array first(x.dtype, x.at, node.output(0).sizes(), x.strides);
  addFolding(work,
             {.name = "moments",
              .shape = x.sizes,
              .inputs = {x, first},
              .code = "const double v = wide(x0), d = v - wide(x1);\n"},
             {sequence(node.integer("begin"), node.integer("end")),
              Scalar::add,
              {{DType::float64, "v"}, {DType::float64, "d"}, {DType::float64, "d * d"}},
              {{step.outputs[0], "s0 / length"},
               {step.outputs[1], "op_relu((s2 - s1 * s1 / length) / length)"}}});
}

// Optimizers.

/// Arithmetic that writes itself down. The compiler computes only once what that repeats.
struct Source {
  using Arg = const Source&;
  friend Source operator+(Arg a, Arg b) { return {"(" + a.text + " + " + b.text + ")"}; }
  friend Source operator-(Arg a, Arg b) { return {"(" + a.text + " - " + b.text + ")"}; }
  friend Source operator*(Arg a, Arg b) { return {"(" + a.text + " * " + b.text + ")"}; }
  friend Source operator/(Arg a, Arg b) { return {"(" + a.text + " / " + b.text + ")"}; }
  friend Source sqrt(Arg a) { return {"sqrt(" + a.text + ")"}; }
  std::string text;
};

void addUpdate(Work& work, const Step& step) {
  const Node& node = nodeOf(step);
  Pass pass{std::string(node.op().name),
            node.output(0).sizes(),
            {step.inputs.begin(), step.inputs.end() - 1}};
  const Array coefficients = step.inputs.back();
  for (int64_t i = 0; i < coefficients.count(); ++i) {
    pass.inputs.push_back(coefficients.as({}));
    pass.inputs.back().at.offset += bytesOf(coefficients.dtype, i);
  }
  const auto x = [](size_t i) { return Source{fmt::format("x{}", i)}; };
  const auto c = [&](size_t i) { return x(step.inputs.size() - 1 + i); };
  for (const Source& result : resultsOfUpdate<Source>(node, x, c))
    pass.stores.push_back({step.outputs[pass.stores.size()], result.text});
  addPass(work, std::move(pass));
}

bool isWide(const Node& node) { return bitsOf(node.input(0).dtype()) >= 32; }
bool isNoList(const Node& node, size_t input, const Layout& /*layout*/) {
  return input + 1 < node.inputs().size();
}
bool sameInput(size_t output, size_t input) { return output == input; }

// Rows.

bool hasRows(const Node& node) {
  return std::ranges::all_of(node.inputs(), [](Value x) { return product(x.sizes()) > 0; });
}

/// Whether the node is the plain op that the kernel computes, with no operand or result added.
template <size_t inputs>
bool isPlain(const Node& node) {
  return node.inputs().size() == inputs && node.types().size() == 1 && hasRows(node);
}

std::vector<Rule> makeTable() {
  return {
      {&kIota, addIota},
      {&kRandom, addRandom},
      {&kCheck, addCheck, computes, nullptr, firstInput},
      {&kAllFinite, addAllFinite, [](const Node& node) { return isFloat(node.input(0).dtype()); },
       anyLayout},
      {&kAdamUpdate, addUpdate, isWide, isNoList, sameInput},
      {&kMomentumUpdate, addUpdate, isWide, isNoList, sameInput},
      {&kStartAllReduce, addTerm, [](const Node& node) { return placeOfTerm(node) != nullptr; }},

      {&kConcat, addPlacing, nullptr, anyLayout},
      {&kPad, addPlacing, nullptr, anyLayout},
      {&kGather, addGather},
      {&kScatter, addScatter,
       [](const Node& node) { return computes(node) || combineOf(node) == Combine::replace; },
       [](const Node&, size_t input, const Layout&) { return input == 0; }, firstInput},

      {&kProduct, addReduction<Scalar::mul>, computes, anyLayout},
      {&kMax, addReduction<Scalar::max>, computes, anyLayout},
      {&kMin, addReduction<Scalar::min>, computes, anyLayout},
      {&kMoments, addMoments,
       [](const Node& node) { return hasRows(node) && node.input(0).dtype() != DType::float64; },
       anyLayout},
      {&kArgMax, addArgMax, computes},
      {&kCumSum, addCumSum, computes},
      {&kArgSort, addArgSort, computes},

      {&kMatmul, addMatmul, computes,
       [](const Node& node, size_t i, const Layout& at) { return isMatrix(node.input(i), at); }},
      {&kConv, addConvolution},
      {&kConvInputGrad, addConvolution},
      {&kConvFilterGrad, addConvolution},
      {&kMaxPool, addPool, computes},
      {&kMaxPoolGrad, addPool, hasNoEmptyWindow},
      {&kSumPool, addPool, computes},
      {&kSumPoolGrad, addPool, computes},

      {&kTiledAttention, addAttention, nullptr, readsHeads},
      {&kTiledAttentionGrad, addAttention, nullptr, readsHeads},
      {&kRecurrence, addRecurrence, hasRecurrenceKernel},
      {&kRecurrenceGrad, addRecurrence, hasRecurrenceKernel, ignoresInput},
      {&kSoftmax, addRows, isPlain<1>, nullptr, anyInput},
      {&kSoftmaxGrad, addRows, isPlain<2>, nullptr, anyInput},
      {&kLogSoftmax, addRows, isPlain<1>, nullptr, anyInput},
      {&kCrossEntropy, addRows, isPlain<2>},
      {&kCrossEntropyGrad, addRows, isPlain<3>, nullptr,
       [](size_t, size_t input) { return input == 1; }},
      {&kNormalize, addRows, isPlain<1>, nullptr, anyInput},
      {&kNormalizeGrad, addRows, isPlain<2>, nullptr, anyInput},
  };
}

}  // namespace

const Rule* ruleFor(const Node& node) {
  static const std::vector<Rule> table = makeTable();
  const auto rule = std::ranges::find(table, &node.op(), &Rule::op);
  return rule != table.end() && (rule->takes == nullptr || rule->takes(node)) ? &*rule : nullptr;
}

}  // namespace regrad::backends::cuda
