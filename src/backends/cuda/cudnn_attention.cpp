#include "backends/cuda/cudnn_attention.hpp"

#include <bit>
#include <cmath>

#include "ops/tiled_attention.hpp"

// cuDNN knows attention by the exact form of its graph, so these follow cudnn-frontend's.

namespace regrad::backends::cuda {
namespace {

using namespace nv;

class AttentionWriter {
 public:
  using Tensor = CudnnGraph::Tensor;

  AttentionWriter(CudnnGraph& graph, const AttentionForm& form)
      : g_(graph),
        form_(form),
        dtype_(form.heads[0].dtype),
        q_(byHeads(form.heads[0])),
        k_(byHeads(form.heads[1], true)),
        v_(byHeads(form.heads[2], form.isGradient)),
        y_(byHeads({dtype_, {}, form.y})),
        logSum_(dense(DType::float32, form.rows)),
        scale_(g_.number(form.scale)) {}

  void writeForward() {
    const Tensor x = causal(scores());
    const Tensor top = g_.reduce(CUDNN_REDUCE_TENSOR_MAX, x);
    const Tensor terms = g_.apply(CUDNN_POINTWISE_EXP, {minus(x, top)});
    const Tensor sum = g_.reduce(CUDNN_REDUCE_TENSOR_ADD, terms);
    g_.apply(CUDNN_POINTWISE_ADD, {top, g_.apply(CUDNN_POINTWISE_LOG, {sum})}, logSum_);
    const Tensor weights = g_.inner(x.sizes, dtype_);
    if (form_.hasDropout) {
      const Tensor scaled = timesFactor(g_.apply(CUDNN_POINTWISE_DIV, {terms, sum}));
      g_.apply(CUDNN_POINTWISE_MUL, {scaled, dense(dtype_, form_.scores)}, weights);
    } else {
      g_.apply(CUDNN_POINTWISE_DIV, {terms, sum}, weights);
    }
    g_.multiply(weights, v_, y_);
  }

  /// The form that `repeats` its results stores the gradient of the scores. The other adds up dq
  /// atomically.
  void writeBackward(bool repeats) {
    const Tensor dy = byHeads({dtype_, {}, form_.y});
    const auto gradientOf = [&](const Array& x) { return byHeads(x.as(x.sizes)); };
    const Tensor dq = gradientOf(form_.heads[0]), dk = gradientOf(form_.heads[1]);
    const Tensor dv = gradientOf(form_.heads[2]);
    const Tensor dot = g_.spare(form_.rows);
    g_.apply(CUDNN_POINTWISE_MUL,
             {g_.reduce(CUDNN_REDUCE_TENSOR_ADD, times(dy, y_)), g_.number(1 / form_.factor)}, dot);
    const Tensor weights = g_.apply(CUDNN_POINTWISE_EXP, {causal(minus(scores(), logSum_))});
    std::optional<Tensor> kept;
    if (form_.hasDropout) kept = dense(dtype_, form_.scores);
    const auto dropped = [&](const Tensor& x) { return kept ? times(x, *kept) : x; };
    g_.multiply(g_.transpose(timesFactor(dropped(weights)), dtype_), dy, dv);
    const Tensor slopes = minus(dropped(g_.multiply(dy, v_)), dot);
    const Tensor dx = times(timesFactor(times(slopes, weights)), scale_);
    g_.multiply(g_.transpose(dx, dtype_), q_, dk);
    const Tensor sums =
        g_.multiply(dx, g_.transpose(k_, dtype_), repeats ? dq : g_.spare(dq.sizes));
    if (!repeats) g_.apply(CUDNN_POINTWISE_IDENTITY, {sums}, dq);
  }

 private:
  /// [batch, length, heads, width] as cuDNN wants it: with the heads second, and `turned`, with the
  /// width before the length.
  Tensor byHeads(const Array& x, bool turned = false) {
    const Ints order = turned ? Ints{0, 2, 3, 1} : Ints{0, 2, 1, 3};
    return g_.stored(x.dtype, permuted(x.sizes, order), permuted(x.strides, order));
  }

  Tensor dense(DType dtype, const Ints& sizes) {
    return g_.stored(dtype, sizes, denseStrides(sizes));
  }
  Tensor times(const Tensor& a, const Tensor& b) { return g_.apply(CUDNN_POINTWISE_MUL, {a, b}); }
  Tensor minus(const Tensor& a, const Tensor& b) { return g_.apply(CUDNN_POINTWISE_SUB, {a, b}); }

  Tensor timesFactor(const Tensor& x) {
    if (form_.hasDropout && !factor_) factor_ = g_.number(form_.factor);
    return factor_ ? times(x, *factor_) : x;
  }

  Tensor scores() {
    Tensor x = times(g_.multiply(q_, k_), scale_);
    if (!form_.mask) return x;
    return g_.apply(CUDNN_POINTWISE_ADD, {x, dense(form_.mask->dtype, form_.mask->sizes)});
  }

  /// By this form, cuDNN skips the tiles that lie above the diagonal.
  Tensor causal(const Tensor& x) {
    if (!form_.isCausal) return x;
    const Tensor isSeen = g_.apply(CUDNN_POINTWISE_CMP_GE, {g_.index(x, 2), g_.index(x, 3)},
                                   g_.inner(x.sizes, DType::boolean));
    return g_.apply(CUDNN_POINTWISE_BINARY_SELECT, {x, g_.number(-HUGE_VALF), isSeen});
  }

  CudnnGraph& g_;
  const AttentionForm& form_;
  DType dtype_;
  Tensor q_, k_, v_, y_, logSum_, scale_;
  std::optional<Tensor> factor_;
};

Ints keyOf(const AttentionForm& form) {
  Ints key = {form.isGradient, form.isCausal, form.hasDropout, std::bit_cast<int32_t>(form.scale),
              std::bit_cast<int32_t>(form.factor)};
  std::vector<Array> arrays = form.heads;
  if (form.mask) arrays.push_back(*form.mask);
  for (const Array& x : arrays) {
    key.push_back(static_cast<int64_t>(x.dtype));
    for (const Ints& list : {x.sizes, x.strides}) key.insert(key.end(), list.begin(), list.end());
  }
  return key;
}

// The bound is cudnn-frontend's. On a GPU with tensor memory, it gets results that repeat only by
// naming a kernel of a given version.
std::shared_ptr<const CudnnGraph> buildAttention(Context& context, const AttentionForm& form) {
  constexpr int64_t kMostStoredBytes = int64_t{256} << 20;
  const bool mayRepeat = form.isGradient && !context.gpu.hasTensorMemory() &&
                         bytesOf(form.heads[0].dtype, product(form.scores)) <= kMostStoredBytes;
  for (const bool repeats : {true, false}) {
    if (repeats && !mayRepeat) continue;
    auto graph = std::make_shared<CudnnGraph>(context);
    AttentionWriter writer(*graph, form);
    form.isGradient ? writer.writeBackward(repeats) : writer.writeForward();
    if (graph->build()) return graph;
  }
  return nullptr;
}

}  // namespace

AttentionForm::AttentionForm(const Node& node)
    : isGradient(node.is(ops::kTiledAttentionGrad)),
      isCausal(node.integer("causal") != 0),
      hasDropout(node.has("stream")),
      scale(static_cast<float>(node.real("scale"))),
      factor(hasDropout ? static_cast<float>(node.real("factor")) : 1) {
  const auto denseLike = [](Value x) { return Array(x.dtype(), {}, x.sizes()); };
  for (const size_t i : {0, 1, 2}) heads.push_back(denseLike(node.input(i)));
  if (node.input(3).rank() > 0) mask = denseLike(node.input(3));
  const Ints &q = heads[0].sizes, &v = heads[2].sizes;
  y = {q[0], q[1], q[2], v[3]};
  scores = {q[0], q[2], q[1], v[1]};
  rows = {q[0], q[2], q[1], 1};
}

std::shared_ptr<const CudnnGraph> attentionGraph(Context& context, const AttentionForm& form) {
  const Ints key = keyOf(form);
  if (!context.graphs.contains(key)) context.graphs.emplace(key, buildAttention(context, form));
  return context.graphs.at(key);
}

}  // namespace regrad::backends::cuda
