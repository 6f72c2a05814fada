#include "autodiff/one_sample.hpp"
#include "autodiff/reverse.hpp"
#include "autodiff/vmap.hpp"
#include "ops/derivatives.hpp"
#include "ops/ops.hpp"
#include "ops/scan.hpp"

// Every kind of derivative, from reverse sweeps and batching.

namespace regrad::autodiff {
namespace {

using namespace ops;

/// The unit tensors of the shape of `like`, [count, shape...]. With an `axis`, each has a one in
/// every sample along it.
Value basis(Value like, int64_t axis) {
  Shape one = like.shape();
  if (axis >= 0) one[axis] = 1;
  const Dim count = countOf(one);
  const Value index = iota(like.graph(), count);
  const Value identity = cast(equal(unsqueeze(index, {1}), index), like.dtype());
  return broadcast(reshape(identity, joined({count}, one)), joined({count}, like.shape()));
}

class Resolver {
 public:
  Resolver(RuleCounts& counts, std::vector<std::string>& warnings, Sizes sizes)
      : counts_(counts), warnings_(warnings), sizes_(sizes) {}

  Values resolve(const Node& request) {
    const Values& in = request.inputs();
    if (request.is(kGradient)) return vjp({in[0]}, {onesLike(in[0])}, {in.begin() + 1, in.end()});
    if (request.is(kJacobian)) return {jacobian(request)};
    if (request.is(kSampleJacobians)) return sampleJacobians(request);
    const auto of = in.begin() + request.integer("count");
    const auto vectors = request.is(kJvp) ? in.end() - (of - in.begin()) : of + (in.end() - of) / 2;
    return request.is(kJvp) ? jvp({of, vectors}, {vectors, in.end()}, {in.begin(), of})
                            : vjp({of, vectors}, {vectors, in.end()}, {in.begin(), of});
  }

 private:
  /// A stand-in for a vector, which nothing can fold.
  static Value variableLike(Value x) { return x.graph().standIn(x.type()); }

  Values vjp(const Values& of, const Values& vectors, const Values& wrt) {
    Values gradients = backward(of, vectors, wrt, counts_);
    for (size_t i = 0; i < wrt.size(); ++i) {
      if (gradients[i]) continue;
      gradients[i] = zerosLike(wrt[i]);
      if (!wrt[i].is(kTag)) continue;
      warnings_.push_back(fmt::format(
          "the gradient for '{}' is zero: no chain of differentiable ops leads on from it",
          wrt[i].node().text("name")));
    }
    return gradients;
  }

  // A reverse sweep is the linear map u -> J'u, so a reverse sweep through it is v -> Jv.
  Values jvp(const Values& of, const Values& vectors, const Values& wrt) {
    Values u;
    for (const Value y : of) u.push_back(variableLike(y));
    Values changes = backward(vjp(of, u, wrt), vectors, u, counts_);
    Values zeros;
    for (size_t i = 0; i < of.size(); ++i) {
      zeros.push_back(zerosLike(of[i]));
      if (!changes[i]) changes[i] = zeros[i];
    }
    return substituted(changes, u, zeros);
  }

  /// Whether `own` has fewer elements than `other`.
  bool isSmaller(Graph& graph, Shape own, Shape other) const {
    for (Dim& dim : own) {
      const auto twin = std::ranges::find(other, dim);
      if (twin != other.end()) *twin = dim = 1;
    }
    if (countOf(other) == 1) return false;
    if (sizes_ == Sizes::guessed) return TrialSizes()(own) < TrialSizes()(other);
    return requireConstant(graph.scalar(countOf(own)) < graph.scalar(countOf(other))).item<bool>();
  }

  /// For each of `wrt`, the rows of its Jacobian, one after another, from one batched sweep.
  Values rowsOf(Value y, const Values& wrt, int64_t axis) {
    if (axis < 0 && countOf(y.shape()) == 1) return vjp({y}, {onesLike(y)}, wrt);
    const Value vector = variableLike(y), units = basis(vector, axis);
    return vmap(vjp({y}, {vector}, wrt), {{vector, units}}, units.dim(0));
  }

  Value columnsOf(Value y, Value x, int64_t axis) {
    const Value vector = variableLike(x), units = basis(vector, axis);
    return vmap(jvp({y}, {vector}, {x}), {{vector, units}}, units.dim(0))[0];
  }

  Value jacobian(const Node& request) {
    const Value x = request.input(0);
    const Value y = request.input(1);
    const int64_t axis = request.integer("axis");
    Shape rows = y.shape(), columns = x.shape();
    if (axis >= 0) {
      std::ignore = OneSample(y, axis, {}, sizes_);  // refuses samples that affect each other
      rows[axis] = columns[axis] = 1;
    }
    const bool byColumns = isSmaller(x.graph(), columns, rows);
    Value lines = byColumns ? columnsOf(y, x, axis) : rowsOf(y, {x}, axis)[0];
    if (axis >= 0) lines = moveAxis(lines, axis + 1, 0);
    if (byColumns) lines = moveAxis(lines, axis >= 0 ? 1 : 0, -1);
    return cast(reshape(lines, request.shape()), x.dtype());
  }

  // A column of the whole Jacobian serves all samples, so columns are linear in the batch as they
  // are. Rows are those of one sample, mapped over the batch.
  Values sampleJacobians(const Node& request) {
    const Value y = request.input(0);
    const Values wrt(request.inputs().begin() + 1, request.inputs().end());
    const OneSample one(y, 0, wrt, sizes_, request.integer("rows") != 0);
    Values results, byRows;
    for (const Value x : wrt) {
      const Shape own = subShape(y.shape(), 1, y.rank());
      const bool byColumns =
          isSmaller(y.graph(), x.shape(), own) || (x.shape() == own && y.rank() > 1);
      results.push_back(byColumns ? moveAxis(columnsOf(y, x, -1), 0, -1) : Value());
      if (!byColumns) byRows.push_back(x);
    }
    if (!byRows.empty()) {
      byRows = vmap(rowsOf(one.result(), byRows, -1), one.members(), y.dim(0));
      if (const std::optional<std::string> node = one.bottleneck()) {
        warnings_.push_back(
            *node +
            " may mix the samples, so a derivative for each takes the whole batch through "
            "it, in time and memory that grow with the square of the batch");
      }
    }
    for (size_t i = 0, next = 0; i < wrt.size(); ++i) {
      const Type& type = request.types()[i];
      results[i] = cast(reshape(results[i] ? results[i] : byRows[next++], type.shape), type.dtype);
    }
    return results;
  }

  RuleCounts& counts_;
  std::vector<std::string>& warnings_;
  Sizes sizes_;
};

}  // namespace

Values resolveGradients(const Values& results, RuleCounts& counts,
                        std::vector<std::string>& warnings, Sizes sizes) {
  Resolver resolver(counts, warnings, sizes);
  const auto rule = [&](const Node& node) -> Replacement {
    if (!isRequest(node)) return std::nullopt;
    return resolver.resolve(node);
  };
  return results.empty() ? results : Rewriter(results[0].graph(), intoLoops(rule))(results);
}

}  // namespace regrad::autodiff
