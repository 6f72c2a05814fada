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

/// Whether `x` surely has fewer elements than `y`.
bool isSmaller(Value x, Value y, int64_t axis) {
  Shape own = x.shape();
  Shape other = y.shape();
  if (axis >= 0) own[axis] = other[axis] = 1;
  for (Dim& dim : own) {
    const auto twin = std::ranges::find(other, dim);
    if (twin != other.end()) *twin = dim = 1;
  }
  return isStatic(own) && (!isStatic(other) || countOf(own).get() < countOf(other).get());
}

class Resolver {
 public:
  Resolver(RuleCounts& counts, std::vector<std::string>& warnings)
      : counts_(counts), warnings_(warnings) {}

  Values resolve(const Node& request) {
    const Values& in = request.inputs();
    if (request.is(kGradient)) return vjp({in[0]}, {onesLike(in[0])}, {in.begin() + 1, in.end()});
    if (request.is(kJacobian)) return {jacobian(request)};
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

  // One batched sweep gives all the rows, or all the columns where those are fewer.
  Value jacobian(const Node& request) {
    const Value x = request.input(0);
    const Value y = request.input(1);
    const int64_t axis = request.integer("axis");
    const bool byColumns = isSmaller(x, y, axis);
    const Value vector = variableLike(byColumns ? x : y);
    const Value units = basis(vector, axis);
    const Values line = byColumns ? jvp({y}, {vector}, {x}) : vjp({y}, {vector}, {x});
    Value lines = vmap(line, {{vector, units}}, units.dim(0))[0];
    if (axis >= 0) lines = moveAxis(lines, axis + 1, 0);
    if (byColumns) lines = moveAxis(lines, axis >= 0 ? 1 : 0, -1);
    return cast(reshape(lines, request.shape()), x.dtype());
  }

  RuleCounts& counts_;
  std::vector<std::string>& warnings_;
};

}  // namespace

Values resolveGradients(const Values& results, RuleCounts& counts,
                        std::vector<std::string>& warnings) {
  Resolver resolver(counts, warnings);
  const auto rule = [&](const Node& node) -> Replacement {
    if (!isRequest(node)) return std::nullopt;
    return resolver.resolve(node);
  };
  return results.empty() ? results : Rewriter(results[0].graph(), intoLoops(rule))(results);
}

}  // namespace regrad::autodiff
