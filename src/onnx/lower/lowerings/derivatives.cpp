#include "ops/derivatives.hpp"
#include "onnx/lower/infer.hpp"
#include "onnx/lower/lowerings/common.hpp"

namespace regrad::onnx {
namespace {

/// The inputs are the point at which to differentiate: a value for each of xs, then of zs.
Values gradient(const OnnxNode& node) {
  Names arguments = node.texts("xs");
  const int64_t count = std::ssize(arguments);
  for (const std::string& name : node.texts("zs")) arguments.push_back(name);
  require(node.inputs().size() == arguments.size(), "it has {} inputs, but xs and zs name {}",
          node.inputs().size(), arguments.size());
  require(node.outputCount() <= count, "it has {} outputs, but xs names {}", node.outputCount(),
          count);

  Values point = node.inputs();
  Values wrt;
  for (int64_t i = 0; i < count; ++i) {
    // One tensor may stand for several arguments, each with a gradient of its own.
    if (node.proto().inputs[i] != arguments[i]) point[i] = tag(point[i], arguments[i]);
    if (node.wants(i)) wrt.push_back(point[i]);
  }
  const Value y =
      node.context().evaluateAt(node.proto(), std::string(node.text("y")), arguments, point);
  const Values wanted = gradientOf(y, wrt);
  Values results(count);
  for (int64_t i = 0, next = 0; i < count; ++i) {
    if (node.wants(i)) results[i] = wanted[next++];
  }
  return results;
}

/// The inputs of one of our own requests: a tensor for each of "xs", those to differentiate, and
/// then any vectors.
struct Request {
  enum class Vectors { none, likeOf, likeWrt };

  Request(const OnnxNode& node, Vectors kind) {
    const Values& in = node.inputs();
    const int64_t count = std::ssize(node.texts("xs"));
    const int64_t rest = std::ssize(in) - count;
    const int64_t given = kind == Vectors::none ? 0 : kind == Vectors::likeWrt ? count : rest / 2;
    require(count > 0 && rest > given && (kind != Vectors::likeOf || rest % 2 == 0) &&
                std::ranges::all_of(in, &Value::operator bool),
            "its inputs do not go with xs");
    wrt.assign(in.begin(), in.begin() + count);
    of.assign(in.begin() + count, in.end() - given);
    for (int64_t i = 0, at = std::ssize(in) - given; i < given; ++i, ++at) {
      const Value like = kind == Vectors::likeWrt ? wrt[i] : of[i];
      const Value vector = cast(in[at], like.dtype());
      vectors.push_back(
          isFlatInput(in[at])
              ? reshape(vector, like.shape())
              : expectShape(vector, like.shape(), fmt::format("'{}'", node.proto().inputs[at])));
    }
  }

  Values wrt;
  Values of;
  Values vectors;
};

Values grad(const OnnxNode& node) {
  const Request request(node, Request::Vectors::none);
  return gradientOf(request.of[0], request.wrt);
}

Values vjp(const OnnxNode& node) {
  const Request request(node, Request::Vectors::likeOf);
  return vjpOf(request.of, request.wrt, request.vectors);
}

Values jvp(const OnnxNode& node) {
  const Request request(node, Request::Vectors::likeWrt);
  return jvpOf(request.of, request.wrt, request.vectors);
}

/// The Hessian is symmetric, so a product on either side will do.
Values hvp(const OnnxNode& node) {
  const Request request(node, Request::Vectors::likeWrt);
  return vjpOf(gradientOf(request.of[0], request.wrt), request.wrt, request.vectors);
}

/// "shared" lists the xs that have no batch axis, such as weights. Their derivatives are taken for
/// each sample too.
template <bool twice>
Values matrices(const OnnxNode& node) {
  const Request request(node, Request::Vectors::none);
  const Value y = request.of[0];
  std::optional<int64_t> axis;
  if (node.has("batch_axis")) axis = normalizeAxis(node.integer("batch_axis"), y.rank());
  const Ints shared = axis ? node.ints("shared") : Ints();
  Values bySample;
  if (!shared.empty()) {
    const Value samples = moveAxis(y, *axis, 0);
    const Value totals = squeeze(sum(flatten(samples, 1), {1}), {1});
    Values weights;
    for (const int64_t i : shared) {
      require(i >= 0 && i < std::ssize(request.wrt), "shared holds {}, which is none of xs", i);
      weights.push_back(request.wrt[i]);
    }
    bySample = sampleJacobiansOf(twice ? totals : samples, weights);
  }
  Values results;
  for (const Value x : request.wrt) {
    const auto place = std::ranges::find(shared, std::ssize(results));
    if (place == shared.end()) {
      results.push_back(jacobianOf(twice ? gradientOf(y, {x})[0] : y, x, axis));
    } else {
      const Value first = bySample[place - shared.begin()];
      results.push_back(twice ? sampleJacobiansOf(first, {x})[0] : first);
    }
  }
  return results;
}

constexpr std::string_view kOperands = "arguments* -> * | arguments: floats bf16";
constexpr std::string_view kBySample = "xs:strings! batch_axis:int shared:ints";

constexpr Op kOps[] = {
    {"ai.onnx.preview.training.Gradient", 1, gradient, "arguments* -> * | arguments: all bf16",
     "xs:strings! zs:strings y:string!"},
    {"ai.regrad.derivatives.Grad", 1, grad, kOperands, "xs:strings!"},
    {"ai.regrad.derivatives.Vjp", 1, vjp, kOperands, "xs:strings!"},
    {"ai.regrad.derivatives.Jvp", 1, jvp, kOperands, "xs:strings!"},
    {"ai.regrad.derivatives.Hvp", 1, hvp, kOperands, "xs:strings!"},
    {"ai.regrad.derivatives.Jacobian", 1, matrices<false>, kOperands, kBySample},
    {"ai.regrad.derivatives.Hessian", 1, matrices<true>, kOperands, kBySample},
};

}  // namespace

OpTable derivativeOps() { return kOps; }

}  // namespace regrad::onnx
