#include "backends/cuda/attention.hpp"

#include <bit>
#include <cmath>

#include "backends/cuda/cudnn_graph.hpp"
#include "backends/cuda/folds.hpp"
#include "ops/attention.hpp"
#include "ops/ops.hpp"

// cuDNN knows attention by the exact form of its graph, so the two below follow cudnn-frontend's.

namespace regrad::backends::cuda {
namespace {

using namespace nv;
using GraphTensor = CudnnGraph::Tensor;

enum Input { kQueries, kKeys, kValues, kMask, kDy };

struct Sizes {
  explicit Sizes(const Node& node)
      : dtype(node.dtype()),
        maskType(node.input(kMask).dtype()),
        q(node.input(kQueries).sizes()),
        k(node.input(kKeys).sizes()),
        v(node.input(kValues).sizes()),
        y({q[0], q[1], q[2], v[3]}),
        rows({q[0], q[2], q[1], 1}),
        scale(static_cast<float>(node.real("scale"))) {
    const Value given = node.input(kMask);
    // The same finite number for every key changes nothing.
    if (std::isfinite(ops::uniformValue(given).value_or(NAN))) return;
    const Ints& own = (given.is(ops::kBroadcast) ? given.operand(0) : given).sizes();
    mask = {own[0], own[1], q[1], k[1]};
  }

  Ints key(bool backward) const {
    Ints all = {backward, static_cast<int64_t>(dtype), static_cast<int64_t>(maskType),
                std::bit_cast<int32_t>(scale)};
    for (const Ints& list : {q, k, v, mask}) all.insert(all.end(), list.begin(), list.end());
    return all;
  }

  DType dtype, maskType;
  Ints q, k, v, y;
  Ints rows;  ///< a number for each query of each head
  Ints mask;  ///< empty for none
  float scale;
};

/// A dense [batch, length, heads, width] as cuDNN wants it: with the heads second, and `turned`,
/// with the width before the length.
GraphTensor byHeads(CudnnGraph& g, DType dtype, const Ints& sizes, bool turned = false) {
  const Ints order = turned ? Ints{0, 2, 3, 1} : Ints{0, 2, 1, 3};
  return g.stored(dtype, permuted(sizes, order), permuted(denseStrides(sizes), order));
}

GraphTensor dense(CudnnGraph& g, DType dtype, const Ints& sizes) {
  return g.stored(dtype, sizes, denseStrides(sizes));
}

/// The mask is the last of a graph's stored tensors.
GraphTensor scores(CudnnGraph& g, const Sizes& s, const GraphTensor& q, const GraphTensor& k,
                   const GraphTensor& scale) {
  GraphTensor scaled = g.apply(CUDNN_POINTWISE_MUL, {g.multiply(q, k), scale});
  return s.mask.empty() ? scaled
                        : g.apply(CUDNN_POINTWISE_ADD, {scaled, dense(g, s.maskType, s.mask)});
}

/// Of (q, k, v, y, the logarithm of each row's sum, mask).
void writeForward(CudnnGraph& g, const Sizes& s) {
  const GraphTensor q = byHeads(g, s.dtype, s.q), k = byHeads(g, s.dtype, s.k, true);
  const GraphTensor v = byHeads(g, s.dtype, s.v), y = byHeads(g, s.dtype, s.y);
  const GraphTensor logSum = dense(g, DType::float32, s.rows);
  const GraphTensor x = scores(g, s, q, k, g.number(s.scale));
  const GraphTensor top = g.reduce(CUDNN_REDUCE_TENSOR_MAX, x);
  const GraphTensor terms = g.apply(CUDNN_POINTWISE_EXP, {g.apply(CUDNN_POINTWISE_SUB, {x, top})});
  const GraphTensor sum = g.reduce(CUDNN_REDUCE_TENSOR_ADD, terms);
  g.apply(CUDNN_POINTWISE_ADD, {top, g.apply(CUDNN_POINTWISE_LOG, {sum})}, logSum);
  g.multiply(g.apply(CUDNN_POINTWISE_DIV, {terms, sum}, g.inner(x.sizes, s.dtype)), v, y);
}

/// Of (q, k, v, y, the logarithms, dy, a number for each row, dq, dk, dv, mask). This is the form
/// whose results repeat: the other adds up dq atomically.
void writeBackward(CudnnGraph& g, const Sizes& s) {
  const GraphTensor q = byHeads(g, s.dtype, s.q), k = byHeads(g, s.dtype, s.k, true);
  const GraphTensor v = byHeads(g, s.dtype, s.v, true), y = byHeads(g, s.dtype, s.y);
  const GraphTensor logSum = dense(g, DType::float32, s.rows), dy = byHeads(g, s.dtype, s.y);
  const GraphTensor dot = dense(g, DType::float32, s.rows), dq = byHeads(g, s.dtype, s.q);
  const GraphTensor dk = byHeads(g, s.dtype, s.k), dv = byHeads(g, s.dtype, s.v);
  const GraphTensor scale = g.number(s.scale);
  const auto times = [&](const GraphTensor& a, const GraphTensor& b) {
    return g.apply(CUDNN_POINTWISE_MUL, {a, b});
  };
  // The 1 is the share that dropout would keep.
  g.apply(CUDNN_POINTWISE_MUL, {g.reduce(CUDNN_REDUCE_TENSOR_ADD, times(dy, y)), g.number(1)}, dot);
  const GraphTensor weights = g.apply(
      CUDNN_POINTWISE_EXP, {g.apply(CUDNN_POINTWISE_SUB, {scores(g, s, q, k, scale), logSum})});
  g.multiply(g.transpose(weights, s.dtype), dy, dv);
  const GraphTensor dx =
      times(times(g.apply(CUDNN_POINTWISE_SUB, {g.multiply(dy, v), dot}), weights), scale);
  g.multiply(g.transpose(dx, s.dtype), q, dk);
  g.multiply(dx, g.transpose(k, s.dtype), dq);
}

/// Null where cuDNN has no kernel.
std::shared_ptr<const CudnnGraph> graphFor(Context& context, const Sizes& sizes, bool backward) {
  const Ints key = sizes.key(backward);
  if (!context.graphs.contains(key)) {
    const auto graph = std::make_shared<CudnnGraph>(context);
    (backward ? writeBackward : writeForward)(*graph, sizes);
    context.graphs[key] = graph->build() ? graph : nullptr;
  }
  return context.graphs.at(key);
}

void addGraph(Work& work, const Sizes& sizes, bool backward, const std::vector<Array>& arrays) {
  const std::shared_ptr<const CudnnGraph> graph = graphFor(work.context(), sizes, backward);
  std::vector<Address> addresses(arrays.size());
  std::ranges::transform(arrays, addresses.begin(), &Array::at);
  const Address workspace = work.scratch(DType::uint8, {graph->workspaceBytes()}).at;
  work.add([=](const Frame& frame) { graph->run(frame, addresses, workspace); });
}

Array aligned(Work& work, const Array& array) {
  if (array.alignment() >= 16) return array;
  Array copy = work.scratch(array.dtype, array.sizes);
  addCopy(work, copy, array);
  return copy;
}

/// A mask that cuDNN can take. Its gradient keeps only the logarithm of each row's sum, which a
/// huge mask would round away, so each row is shifted until its greatest element is 0.
class ShiftedMask {
 public:
  ShiftedMask(Work& work, Array given, const Sizes& s)
      : shifted(work.scratch(s.maskType, s.mask)),
        top_(work.scratch(s.maskType, {s.mask[0], s.mask[1], s.mask[2], 1})) {
    for (const size_t axis : {0, 1}) given.sizes[axis] = s.mask[axis];
    addFoldingPass(work, {"mask_top", s.mask, {given}}, {3}, Scalar::max, {{top_, "x0"}});
    const std::string code = fmt::format(
        "const float top = wide(x1), kept = op_max(wide(x0) - top, -30000.0f);\n"
        "const auto v = as<{}>(fabs(top) < infinity() ? kept : 0.0f);\n",
        typeName(s.maskType));
    addPass(work, {"mask_shift", s.mask, {given, top_}, {}, code, {{shifted, "v"}}});
  }

  /// Copies y or dy. A row whose mask has no finite greatest element has weights of NaN, which
  /// count as 0 if `isSafe`.
  void blank(Work& work, const Array& to, const Array& from, bool isSafe) const {
    const Ints order = {0, 2, 1, 3};
    const Array top(top_.dtype, top_.at, permuted(top_.sizes, order),
                    permuted(top_.strides, order));
    const std::string code =
        fmt::format("const auto v = fabs(wide(x1)) < infinity() ? x0 : as<{}>({});\n",
                    typeName(to.dtype), isSafe ? "0.0f" : "notANumber()");
    addPass(work, {"mask_blank", to.sizes, {from, top}, {}, code, {{to, "v"}}});
  }

  Array shifted;

 private:
  Array top_;
};

}  // namespace

// cuDNN compiles a kernel for each shape, which a decoder could not wait for at each token. Some of
// its versions also go wrong on keys that do not fill their last tile.
bool hasFusedAttention(Context& context, const Node& node) {
  constexpr int64_t kLengthStep = 128, kWidthStep = 8, kWidest = 128;
  const bool backward = node.is(ops::kAttentionGrad);
  if (!context.usesLibraries || !isHalf(node.dtype()) ||
      node.inputs().size() != (backward ? 5 : 4) || node.attributes().size() != 2) {
    return false;
  }
  const Sizes s(node);
  for (const Ints& x : {s.q, s.k, s.v}) {
    if (product(x) == 0 || product(x) > INT32_MAX || x[1] % kLengthStep != 0 ||
        x[3] % kWidthStep != 0 || x[3] > kWidest) {
      return false;
    }
  }
  return graphFor(context, s, false) && (!backward || graphFor(context, s, true));
}

// The gradient has no saved statistics, so it runs the forward kernel again.
void addAttention(Work& work, const plan::Step& step) {
  const Node& node = *step.nodes[0];
  const Sizes s(node);
  const bool backward = node.is(ops::kAttentionGrad), isSafe = node.integer("safe") != 0;
  std::optional<ShiftedMask> mask;
  if (!s.mask.empty()) mask.emplace(work, step.inputs[kMask], s);
  const auto withMask = [&](std::vector<Array> arrays) {
    if (mask) arrays.push_back(mask->shifted);
    return arrays;
  };

  const Array y = backward ? work.scratch(s.dtype, s.y) : step.outputs[0];
  std::vector<Array> arrays = {
      aligned(work, step.inputs[kQueries]), aligned(work, step.inputs[kKeys]),
      aligned(work, step.inputs[kValues]), y, work.scratch(DType::float32, s.rows)};
  addGraph(work, s, false, withMask(arrays));
  if (!backward) return mask ? mask->blank(work, y, y, isSafe) : void();

  const Array dy = mask ? work.scratch(s.dtype, s.y) : aligned(work, step.inputs[kDy]);
  if (mask) mask->blank(work, dy, step.inputs[kDy], isSafe);
  arrays.insert(arrays.end(), {dy, work.scratch(DType::float32, s.rows)});
  arrays.insert(arrays.end(), step.outputs.begin(), step.outputs.end());
  addGraph(work, s, true, withMask(arrays));
}

}  // namespace regrad::backends::cuda
