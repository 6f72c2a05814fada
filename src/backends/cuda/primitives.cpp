#include "backends/cuda/primitives.hpp"

#include "backends/cuda/attention.hpp"
#include "backends/cuda/matmul.hpp"
#include "backends/cuda/passes.hpp"
#include "backends/cuda/windows.hpp"
#include "base/element.hpp"
#include "ops/attention.hpp"
#include "ops/collectives.hpp"
#include "ops/ops.hpp"

namespace regrad::backends::cuda {
namespace {

using namespace ops;
using plan::Step;
using Arguments = std::vector<Argument>;

const Node& nodeOf(const Step& step) { return *step.nodes[0]; }

/// The step's inputs and outputs, and then `more`.
Arguments operandsOf(const Step& step, const Arguments& more) {
  Arguments all;
  for (const plan::Placed& input : step.inputs) all.push_back(Argument::reading(input));
  for (const plan::Placed& output : step.outputs) all.push_back(Argument::writing(output));
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

int64_t countOf(const plan::Placed& at) { return product(at.value.sizes()); }

bool anyLayout(const Node& /*node*/, size_t /*input*/, const Layout& /*layout*/) { return true; }
bool isMask(const Node& /*node*/, size_t input, const Layout& /*layout*/) { return input == 3; }
bool anyInput(size_t /*output*/, size_t /*input*/) { return true; }
bool firstInput(size_t /*output*/, size_t input) { return input == 0; }
bool computes(const Node& node) { return isComputable(node.input(0).dtype()); }

// Sources and checks.

void addIota(Work& work, const Step& step) {
  const int64_t count = countOf(step.outputs[0]);
  work.call("iota", "sources", operandsOf(step, {count}), count);
}

void addRandom(Work& work, const Step& step) {
  const int64_t count = countOf(step.outputs[0]);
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
  const auto [fault, code] = work.alarm({node.origin(), explain});
  work.call("check", "sources",
            {Argument::reading(x), Argument::reading(step.inputs[1]), Argument::writing(y),
             x.count(), fault, code},
            x.count());
}

void addAllFinite(Work& work, const Step& step) {
  constexpr int64_t kShare = 8;
  const int64_t count = countOf(step.inputs[0]);
  work.fill(Array(step.outputs[0]).at, 1, 1);
  work.call("all_finite", "sources", operandsOf(step, {count, kShare}),
            ceilDiv(count, kShare * kBlock) * kBlock);
}

// Collectives.

void* placeOfTerm(const Node& node) {
  return node.payload<Peers>("peers").placeOnGpu(node.integer("slot"));
}

void addTerm(Work& work, const Step& step) {
  const bool hasTerm = step.inputs.size() > 1;
  work.fill(Array(step.outputs[0]).at, hasTerm ? 1 : 0, 1);
  if (!hasTerm || countOf(step.inputs[1]) == 0) return;
  work.add([to = placeOfTerm(nodeOf(step)), term = Array(step.inputs[1])](const Frame& frame) {
    Driver::get().copy(to, frame(term.at), bytesOf(term.dtype, term.count()), frame.stream);
  });
}

// Movement.

void addPlacing(Work& work, const Step& step) {
  const Array whole = step.outputs[0];
  if (nodeOf(step).is(kPad)) work.fill(whole.at, 0, bytesOf(whole.dtype, whole.count()));
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    const plan::Placed& part = step.inputs[i];
    addCopy(work, plan::Placed{part.value, whole.at.buffer, placement(nodeOf(step), i)}, part);
  }
}

// Along one axis.

struct Lines {
  explicit Lines(const Node& node) {
    const Ints& sizes = node.input(0).sizes();
    const int64_t axis = node.integer("axis");
    outer = product(std::span(sizes).first(axis));
    length = sizes[axis];
    inner = product(std::span(sizes).subspan(axis + 1));
  }

  int64_t count() const { return outer * inner; }
  int64_t lanes() const { return lanesFor(count(), length, inner > 1); }
  operator Argument() const { return {"Lines", {outer, length, inner}}; }

  int64_t outer, length, inner;
};

template <Scalar function>
void addReduction(Work& work, const Step& step) {
  const Array x = step.inputs[0];
  addFoldingPass(work, {std::string(nodeOf(step).op().name), x.sizes, {x}},
                 nodeOf(step).ints("axes"), function, {{step.outputs[0], "x0"}});
}

void addArgMax(Work& work, const Step& step) {
  const Node& node = nodeOf(step);
  const Lines lines(node);
  work.call("arg_max", "lines",
            operandsOf(step, {lines, lines.lanes(), node.integer("least"), node.integer("last")}),
            lines.count() * lines.lanes());
}

void addCumSum(Work& work, const Step& step) {
  const Node& node = nodeOf(step);
  const Lines lines(node);
  work.call(
      "cum_sum", "lines",
      operandsOf(step, {lines, lines.lanes(), node.integer("exclusive"), node.integer("reversed")}),
      lines.count() * lines.lanes());
}

void addArgSort(Work& work, const Step& step) {
  const Lines lines(nodeOf(step));
  const Ints& sizes = nodeOf(step).input(0).sizes();
  Array to = work.scratch(DType::int64, sizes), from = work.scratch(DType::int64, sizes);
  const int64_t last = std::max<int64_t>(powerOfTwo(lines.length, INT64_MAX / 2) / 2, 1);
  for (int64_t run = 1; run <= last; run *= 2, std::swap(to, from)) {
    const int64_t kept = run == last ? nodeOf(step).dims()[0].get() : lines.length;
    if (run == last) to = step.outputs[0];
    work.call("arg_sort", "lines",
              {Argument::reading(step.inputs[0]), Argument::reading(from), Argument::writing(to),
               lines, run, kept, nodeOf(step).integer("descending")},
              product(sizes));
  }
}

/// device/lines.cuh's Picks. Neighbouring axes merge unless the indices stretch over just one.
Argument picksOf(const Node& node) {
  const Ints &shape = node.input(0).sizes(), &own = node.input(1).sizes();
  const Ints steps = broadcastStrides(own);
  const int64_t axis = node.integer("axis");
  Ints sizes, strides;
  for (int64_t i = 0; i < std::ssize(shape); ++i) {
    if (i == axis || shape[i] == 1) continue;
    if (sizes.empty() || strides.back() != steps[i] * shape[i]) {
      sizes.push_back(1);
      strides.push_back(0);
    }
    sizes.back() *= shape[i];
    strides.back() = steps[i];
  }
  if (sizes.empty()) sizes = {1}, strides = {0};
  Ints words = {own[axis], steps[axis]};
  for (const Ints& list : {sizes, strides}) words.insert(words.end(), list.begin(), list.end());
  return {fmt::format("Picks<{}>", sizes.size()), words};
}

std::array<Argument, 2> indexAlarm(Work& work, const Node& node) {
  return work.alarm({node.origin(), [size = Lines(node).length](uint64_t index) {
                       return fmt::format("index {} is out of range for an axis of size {}",
                                          static_cast<int64_t>(index), size);
                     }});
}

void addGather(Work& work, const Step& step) {
  const Node& node = nodeOf(step);
  Array x = step.inputs[0], y = step.outputs[0];
  x.dtype = y.dtype = bitsLike(x.dtype);
  const auto [fault, code] = indexAlarm(work, node);
  work.call("gather", "lines",
            {Argument::reading(x), Argument::reading(step.inputs[1]), Argument::writing(y),
             Lines(node), picksOf(node), fault, code},
            y.count());
}

void addScatter(Work& work, const Step& step) {
  // Every part reads all of the indices, so more threads than fill the GPU once only add work.
  constexpr int64_t kThreads = 1 << 16;
  constexpr std::array kNames = {"", "add", "mul", "min", "max"};  // in the order of Combine
  const Node& node = nodeOf(step);
  addCopy(work, step.outputs[0], step.inputs[0]);
  if (countOf(step.inputs[2]) == 0) return;
  const Lines lines(node);
  const int64_t parts = powerOfTwo(std::min({kThreads / lines.count(), lines.length,
                                             node.input(1).dim(node.integer("axis")).get()}),
                                   kThreads);
  const std::string_view type = typeName(node.dtype());
  const std::string combined = combineOf(node) == Combine::replace
                                   ? "a"
                                   : fmt::format("as<{}>(op_{}(wide(a), wide(b)))", type,
                                                 kNames.at(node.integer("combine")));
  const auto [fault, code] = indexAlarm(work, node);
  work.launch(
      "scatter", "lines",
      fmt::format("scatter(a0, a1, a2, a3, a4, a5, a6, a7, []({0} a, {0} b) {{ return {1}; }});\n",
                  type, combined),
      {Argument::reading(step.inputs[1]), Argument::reading(step.inputs[2]),
       Argument::writing(step.outputs[0]), lines, picksOf(node), parts, fault, code},
      lines.count() * parts);
}

// Rows. Each kernel has the name of its op.

bool hasRows(const Node& node) {
  return std::ranges::all_of(node.inputs(), [](Value x) { return product(x.sizes()) > 0; });
}

template <size_t matrix = 0>
void addRows(Work& work, const Step& step) {
  const Node& node = nodeOf(step);
  const int64_t length = node.input(matrix).dim(-1).get();
  const int64_t rows = countOf(step.inputs[matrix]) / length, lanes = lanesFor(rows, length, false);
  Arguments more = {{"Rows", {rows, length, lanes}}};
  if (node.has("epsilon")) {
    more.insert(more.end(), {Argument::real(node.real("epsilon")), node.integer("centre")});
  }
  work.call(node.op().name, "rows", operandsOf(step, more), rows * lanes);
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
      {&kAllFinite, addAllFinite, [](const Node& node) { return isFloat(node.input(0).dtype()); }},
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
      {&kArgMax, addArgMax, computes},
      {&kCumSum, addCumSum, computes},
      {&kArgSort, addArgSort, computes},

      {&kMatmul, addMatmul, computes,
       [](const Node& node, size_t i, const Layout& at) { return isMatrix(node.input(i), at); }},
      {&kConv, addConvolution},
      {&kConvInputGrad, addConvolution},
      {&kConvFilterGrad, addConvolution},
      {&kMaxPool, addPool, computes},
      {&kSumPool, addPool, computes},
      {&kSumPoolGrad, addPool, computes},

      {&kAttention, addAttention, nullptr, isMask},
      {&kAttentionGrad, addAttention, nullptr, isMask},
      {&kSoftmax, addRows, isPlain<1>, nullptr, anyInput},
      {&kSoftmaxGrad, addRows, isPlain<2>, nullptr, anyInput},
      {&kLogSoftmax, addRows, isPlain<1>, nullptr, anyInput},
      {&kCrossEntropy, addRows, isPlain<2>},
      {&kCrossEntropyGrad, addRows<1>, isPlain<3>, nullptr,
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
