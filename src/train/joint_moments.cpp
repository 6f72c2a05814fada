#include "train/joint_moments.hpp"

#include "ops/ops.hpp"

namespace regrad::train {
namespace {

using namespace ops;

/// No other normalisation takes moments over the samples, and keeps the last axis.
bool isOverBatch(const Node& node) {
  return node.is(kMoments) && node.integer("begin") == 0 &&
         node.integer("end") < node.input(0).rank();
}

Value unbiasing(Value count) { return count / maximum(count - 1, 1); }

}  // namespace

Value JointMoments::operator()(Value value) {
  replaceBehind(value);
  return activations_(value);
}

Value JointMoments::running(Value next) {
  replaceBehind(next);
  return running_(next);
}

void JointMoments::replaceBehind(Value value) {
  for (const Node* node : nodesBehind({value}, [&](const Node& n) { return seen_.contains(&n); })) {
    seen_.insert(node);
    if (isOverBatch(*node)) node->graph().within(node->origin(), [&] { replace(*node); });
    if (node->is(kCheck)) node->graph().within(node->origin(), [&] { replaceCheck(*node); });
  }
}

// With n samples of mean m and variance v, a rank's sum is n m, and that of its squares n (v + m
// m). float64 has the digits that taking the square of the joint mean from those cancels.
void JointMoments::replace(const Node& node) {
  const Value x = activations_(node.input(0));
  const Moments own = moments(x, 0, node.integer("end"));
  const Value m = cast(own.mean, DType::float64);
  const Value v = cast(own.variance, DType::float64);
  const Value n = numberLike(m, countOf(subShape(x.shape(), 0, node.integer("end"))));
  const Value sums = sum_(node.origin() ? *node.origin() : "moments",
                          concat({broadcast(n, m.shape()), n * m, n * (v + m * m)}, 0));
  const Value count = sliceAxis(sums, 0, 0, 1);
  const Value mean = sliceAxis(sums, 0, 1, 1) / count;
  const Value variance = maximum(sliceAxis(sums, 0, 2, 1) / count - mean * mean, 0);

  counts_[&node] = count;

  for (Rewriter* rewriter : {&activations_, &running_}) {
    // The lowering has corrected the running variance for this rank's own count.
    const Value used =
        rewriter == &running_ ? variance * unbiasing(count) / unbiasing(n) : variance;
    rewriter->substitute(node.output(0), cast(mean, node.dtype()));
    rewriter->substitute(node.output(1), cast(used, node.dtype()));
  }
}

// A rank may have a single value, where the others have more.
void JointMoments::replaceCheck(const Node& node) {
  const auto count = counts_.find(&node.input(0).node());
  if (count == counts_.end()) return;
  for (Rewriter* rewriter : {&activations_, &running_}) {
    rewriter->substitute(
        node.output(), check((*rewriter)(node.input(0)), count->second > 1, node.text("message")));
  }
}

}  // namespace regrad::train
