#include "backends/cpu/tuned.hpp"

#include "backends/cpu/epilogue.hpp"
#include "backends/cpu/fused.hpp"
#include "backends/cpu/operands.hpp"
#include "backends/cpu/quantized.hpp"
#include "backends/cpu/routed.hpp"
#include "backends/cpu/updates.hpp"
#include "backends/cpu/widened.hpp"
#include "kernels/columns.hpp"
#include "kernels/conv.hpp"
#include "kernels/interpolation.hpp"
#include "kernels/loops.hpp"
#include "kernels/movement.hpp"
#include "kernels/optimizers.hpp"
#include "kernels/pool.hpp"
#include "kernels/random.hpp"
#include "kernels/rows.hpp"
#include "kernels/statistics.hpp"
#include "ops/interpolation.hpp"
#include "ops/ops.hpp"
#include "plan/views.hpp"

namespace regrad::backends {
namespace {

using namespace ops;
using plan::Step;

bool anyInput(size_t /*output*/, size_t /*input*/) { return true; }
bool ownInput(size_t output, size_t input) { return output == input; }
bool hasPlainLogits(const Node& node) { return isFilledFloat(node) && !node.has("classes"); }

kernels::Epilogue epilogueIn(const Step& step) {
  return epilogueOf(nodeOf(step), std::span(step.nodes).subspan(1)).value_or(kernels::Epilogue{});
}

// Matrix products.

bool isMatrixLayout(Value x, const Layout& layout) {
  const auto stride = [&](int64_t axis) { return x.dim(axis) == 1 ? 1 : layout.strides[axis]; };
  const int64_t rank = x.rank();
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (stride(axis) < 0) return false;
  }
  return std::min(stride(rank - 2), stride(rank - 1)) == 1;
}

/// Where many matrices meet one, a copy that stacks them costs less than packing the one for each.
bool isReadInPlace(const Node& matmul, size_t input, const Layout& layout) {
  const Value x = matmul.input(input);
  const bool stacks =
      input == 1 || matmul.input(1).rank() > 2 ||
      x.dim(-2).get() >= matmul.input(1).dim(-1).get() ||
      plan::isDense(x.sizes(), layout.strides) ||
      plan::reshapedStrides(x.sizes(), layout.strides, {span(x, 0, x.rank() - 1), x.dim(-1).get()});
  return stacks && isMatrixLayout(x, layout);
}

kernels::MatmulShape matmulShape(const Step& step) {
  const Value a = step.inputs[0].value;
  const Value b = step.inputs[1].value;
  const Value c = step.outputs[0].value;
  kernels::MatmulShape shape{sizesOf(subShape(a.shape(), 0, a.rank() - 2)),
                             a.dim(-2).get(),
                             b.dim(-1).get(),
                             a.dim(-1).get(),
                             step.inputs[0].layout.strides,
                             step.inputs[1].layout.strides,
                             step.outputs[0].layout.strides,
                             epilogueIn(step),
                             usesBfloat16(nodeOf(step)),
                             b.dtype()};
  if (b.rank() == 2 && a.rank() > 2) {
    // With one matrix for the whole batch, the batch is just more rows, if they are evenly spaced.
    const int64_t rows = span(a, 0, a.rank() - 1);
    const auto aRows = plan::reshapedStrides(a.sizes(), shape.aStrides, {rows, shape.k});
    const auto cRows = plan::reshapedStrides(c.sizes(), shape.cStrides, {rows, shape.n});
    const auto hasUnit = [](const Ints& strides) { return std::min(strides[0], strides[1]) == 1; };
    if (aRows && cRows && hasUnit(*aRows) && hasUnit(*cRows)) {
      return {{},     rows,           shape.n,        shape.k,    *aRows, shape.bStrides,
              *cRows, shape.epilogue, shape.bfloat16, shape.bType};
    }
    shape.bStrides.insert(shape.bStrides.begin(), shape.batch.size(), 0);
  }
  return shape;
}

std::optional<kernels::Prepacked> prepackMatmul(const Step& step, int threads) {
  const kernels::MatmulShape shape = matmulShape(step);
  if (!shape.batch.empty()) return std::nullopt;
  return kernels::prepackedMatmul(shape, threads);
}

// Windows.

template <auto make>
auto convolution(const Step& step, int threads) {
  const Node& node = nodeOf(step);
  return make(convShapeOf(node), {threads, node.has("winograd") && node.integer("winograd") != 0,
                                  epilogueIn(step), usesBfloat16(node), realOf(node)});
}

template <auto make>
std::optional<kernels::Prepacked> prepackConv(const Step& step, int threads) {
  return convolution<make>(step, threads);
}

kernels::PoolShape poolShape(const Step& step) {
  const Value x = step.inputs[0].value;
  return {x.dim(0).get(), x.dim(-1).get(), windowOf(nodeOf(step)), realOf(nodeOf(step))};
}

/// Gathers are faster where a position has but a few elements.
bool hasWideRows(const Node& node) {
  return isFilledFloat(node) &&
         span(node.input(0), node.integer("axis") + 1, node.input(0).rank()) > 2;
}

template <auto make>
Kernel interpolating(const Step& step, int /*threads*/) {
  const Node& node = nodeOf(step);
  const Value x = node.is(kInterpolate) ? node.input(0) : node.output();
  const int64_t axis = node.integer("axis");
  const Ints& taps = node.input(1).sizes();
  return make({span(x, 0, axis), x.dim(axis).get(), taps[1], span(x, axis + 1, x.rank()), taps[0],
               realOf(node)});
}

Kernel blending(const Step& step, int /*threads*/) {
  const Node& node = nodeOf(step);
  const Ints& table = node.input(0).sizes();
  return kernels::blendRows(
      {1, table[0], count(node.input(1)), table[1], std::ssize(node.inputs()) / 2, realOf(node)});
}

// Rows.

kernels::Rows rowsOf(Value x) {
  return {span(x, 0, x.rank() - 1), x.dim(-1).get(), kernels::computedAs(x.dtype())};
}

template <Kernel (*make)(kernels::Rows), size_t matrix = 0>
Kernel byRows(const Step& step, int /*threads*/) {
  return make(rowsOf(step.inputs[matrix].value));
}

template <Kernel (*make)(kernels::Rows, double, bool)>
Kernel normalizing(const Step& step, int /*threads*/) {
  const Node& node = nodeOf(step);
  return make(rowsOf(node.input(0)), node.real("epsilon"), node.integer("centre") != 0);
}

Kernel momentsKernel(const Step& step, int /*threads*/) {
  const Value x = step.inputs[0].value;
  const int64_t begin = nodeOf(step).integer("begin");
  const int64_t end = nodeOf(step).integer("end");
  return kernels::moments(span(x, 0, begin), span(x, begin, end), span(x, end, x.rank()),
                          realOf(nodeOf(step)));
}

template <Kernel (*make)(int64_t, DType)>
Kernel byElements(const Step& step, int /*threads*/) {
  return make(count(step.inputs[0].value), realOf(nodeOf(step)));
}

// Random numbers and integers.

Kernel drawing(const Step& step, int /*threads*/) {
  const Node& node = nodeOf(step);
  return kernels::randomUniform(count(node.output()),
                                static_cast<uint32_t>(node.integer("stream")));
}

kernels::Loop loopOf(const Node& node) {
  return kernels::findLoop(*node.op().scalar, node.inputs().back().dtype(), node.dtype());
}

Kernel looping(const Step& step, int /*threads*/) {
  const Node& node = nodeOf(step);
  kernels::Strided operands{sizesOf(node.shape()), {}};
  Ints bytes;
  for (const plan::Placed& input : step.inputs) {
    operands.strides.push_back(stretchedStrides(input, operands.shape.size()));
    bytes.push_back(bytesOf(input.value.dtype()));
  }
  bytes.push_back(bytesOf(node.dtype()));
  return kernels::elementwise(loopOf(node), operands, bytes);
}

// Movement.

Kernel placing(const Step& step, int /*threads*/) {
  const Node& node = nodeOf(step);
  std::vector<kernels::CopyPiece> pieces;
  for (const plan::Placed& input : step.inputs) {
    Layout to = placement(node, pieces.size());
    pieces.push_back({input.value.sizes(), input.layout.strides, to.strides, to.offset});
  }
  return kernels::copy(pieces, bytesOf(node.dtype()), node.is(kPad) ? count(node.output()) : 0);
}

bool padsForward(const Node& pad) {
  return std::ranges::all_of(pad.ints("steps"), [](int64_t step) { return step > 0; });
}

bool anyLayout(const Node& /*node*/, size_t /*input*/, const Layout& /*layout*/) { return true; }

/// A gather or scatter as three axes, if its indices stretch over all or none of each outer part.
std::optional<kernels::Indexing> indexingOf(const Node& node) {
  const Value x = node.input(0);
  const Value indices = node.input(1);
  const int64_t axis = node.integer("axis");
  const int64_t outer = span(indices, 0, axis);
  const int64_t inner = span(indices, axis + 1, x.rank());
  const kernels::Indexing indexing{span(x, 0, axis),
                                   x.dim(axis).get(),
                                   indices.dim(axis).get(),
                                   span(x, axis + 1, x.rank()),
                                   indices.dtype(),
                                   outer > 1,
                                   inner > 1};
  if (count(x) == 0 || count(indices) == 0 || (outer > 1 && outer != indexing.outer) ||
      (inner > 1 && inner != indexing.inner)) {
    return std::nullopt;
  }
  return indexing;
}

bool startsFromZeros(const Node& scatter) { return uniformValue(scatter.input(0)) == 0.0; }

std::vector<Tuned> makeTable() {
  return {
      {.op = &kMatmul,
       .make = [](const Step& step,
                  int threads) { return kernels::matmul(matmulShape(step), threads); },
       .reads = isReadInPlace,
       .writes = [](const Node& node,
                    const Layout& at) { return isMatrixLayout(node.output(), at); },
       .prepack = prepackMatmul},
      {.op = &kConv,
       .make = convolution<kernels::conv>,
       .prepack = prepackConv<kernels::prepackedConv>},
      {.op = &kConvInputGrad,
       .make = convolution<kernels::convInputGrad>,
       .prepack = prepackConv<kernels::prepackedConvInputGrad>},
      {.op = &kConvFilterGrad, .make = convolution<kernels::convFilterGrad>},
      {.op = &kMaxPool,
       .make = [](const Step& step,
                  int) { return kernels::maxPool(poolShape(step), step.outputs[1].used); },
       .takes = isFilledFloatOrByte},
      {.op = &kMaxPoolGrad,
       .make = [](const Step& step, int) { return kernels::maxPoolGrad(poolShape(step)); }},
      {.op = &kInterpolate, .make = interpolating<kernels::interpolate>, .takes = hasWideRows},
      {.op = &kInterpolateGrad,
       .make = interpolating<kernels::interpolateGrad>,
       .takes = hasWideRows},
      {.op = &kBlendRows, .make = blending},
      {.op = &kSumPool,
       .make = [](const Step& step, int) { return kernels::sumPool(poolShape(step)); }},
      {.op = &kSumPoolGrad,
       .make = [](const Step& step, int) { return kernels::sumPoolGrad(poolShape(step)); }},

      {.op = &kSoftmax, .make = byRows<kernels::softmax>, .overwrites = anyInput},
      {.op = &kSoftmaxGrad, .make = byRows<kernels::softmaxGrad>, .overwrites = anyInput},
      {.op = &kLogSoftmax, .make = byRows<kernels::logSoftmax>, .overwrites = anyInput},
      {.op = &kCrossEntropy, .make = byRows<kernels::crossEntropy>, .takes = hasPlainLogits},
      {.op = &kCrossEntropyGrad,
       .make = byRows<kernels::crossEntropyGrad, 1>,
       .takes = hasPlainLogits,
       .overwrites = [](size_t, size_t input) { return input == 1; }},
      {.op = &kNormalize, .make = normalizing<kernels::normalize>, .overwrites = anyInput},
      {.op = &kNormalizeGrad, .make = normalizing<kernels::normalizeGrad>, .overwrites = anyInput},
      {.op = &kMoments, .make = momentsKernel},

      {.op = &kRandom, .make = drawing, .takes = isFilled, .isNative = always},

      {.op = &kAllFinite,
       .make =
           [](const Step& step, int) {
             const Value x = step.inputs[0].value;
             return kernels::allFinite(count(x), x.dtype());
           },
       .isNative = always},
      {.op = &kAdamUpdate, .make = byElements<kernels::adamUpdate>, .overwrites = ownInput},
      {.op = &kMomentumUpdate, .make = byElements<kernels::momentumUpdate>, .overwrites = ownInput},

      {.op = &kConcat, .make = placing, .takes = always, .isNative = always, .reads = anyLayout},
      {.op = &kPad, .make = placing, .takes = padsForward, .isNative = always, .reads = anyLayout},
      {.op = &kGather,
       .make =
           [](const Step& step, int) {
             return kernels::gather(*indexingOf(nodeOf(step)), bytesOf(nodeOf(step).dtype()));
           },
       .takes = [](const Node& node) { return indexingOf(node).has_value(); },
       .isNative = always,
       .prepack =
           [](const Step& step, int) {
             return kernels::prepackedColumns(*indexingOf(nodeOf(step)), nodeOf(step).dtype());
           },
       .packedOperand = 0},
      {.op = &kScatter,
       .make =
           [](const Step& step, int) {
             return kernels::scatterAdd(*indexingOf(nodeOf(step)), startsFromZeros(nodeOf(step)),
                                        realOf(nodeOf(step)));
           },
       .takes =
           [](const Node& node) {
             return isFilledFloat(node) && combineOf(node) == Combine::add && indexingOf(node);
           },
       .reads = [](const Node& node, size_t i,
                   const Layout&) { return i == 0 && startsFromZeros(node); },
       .overwrites = ownInput,
       .looksAtContents = true},
  };
}

}  // namespace

bool isFilled(const Node& node) {
  const auto isEmpty = [](Value x) { return count(x) == 0; };
  return std::ranges::none_of(node.inputs(), isEmpty) && !isEmpty(node.output());
}

bool isFilledFloat(const Node& node) { return isFloat(node.input(0).dtype()) && isFilled(node); }

bool isFilledFloat32(const Node& node) {
  return isFilledFloat(node) && realOf(node) == DType::float32;
}

const Tuned* tunedFor(const Node& node) {
  static const std::vector<Tuned> table = [] {
    std::vector<Tuned> rows = makeTable();
    std::ranges::copy(updateKernels(), std::back_inserter(rows));
    std::ranges::copy(foldKernels(), std::back_inserter(rows));
    std::ranges::copy(sequenceKernels(), std::back_inserter(rows));
    std::ranges::copy(quantizedKernels(), std::back_inserter(rows));
    std::ranges::copy(routedKernels(), std::back_inserter(rows));
    return rows;
  }();
  static const Tuned loop = {.make = looping, .isNative = always, .reads = anyLayout};
  if (node.op().scalar) return loopOf(node) != nullptr && isFilled(node) ? &loop : nullptr;
  const auto row = std::ranges::find(table, &node.op(), &Tuned::op);
  if (row == table.end() || node.dtype() == DType::string) return nullptr;
  return (row->takes != nullptr ? row->takes : isFilledFloat)(node) ? &*row : nullptr;
}

}  // namespace regrad::backends
