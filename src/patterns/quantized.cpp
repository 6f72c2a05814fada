#include "patterns/quantized.hpp"

#include "base/element.hpp"
#include "base/narrow.hpp"
#include "ops/integer_products.hpp"
#include "ops/rounded_products.hpp"
#include "patterns/match.hpp"

namespace regrad::rewrites {
namespace {

using namespace ops;

Replacement roundActivations(const Node& product) {
  const PackedMatrix w = packedMatrixOf(product, 1);
  if (!w.roundsInput || product.dtype() != DType::float32) return std::nullopt;
  return roundedMatmul(product.input(0), w);
}

/// (values - zero) x scale, of 8-bit integers.
struct Dequantized : Codes {
  Value scale;
};

/// The 8-bit integers that `realCodes` made `real` from.
Value bytesBehind(Value real) {
  const Value exact = real.is(kStraightThrough) ? real.operand(0) : real;
  for (const DType dtype : {DType::uint8, DType::int8}) {
    if (isScalar(exact, Scalar::cast) && exact.operand(0).dtype() == dtype) return exact.operand(0);
    const auto [least, greatest] = rangeOf(dtype);
    if (real != exact && isScalar(exact, Scalar::clamp) && isNumber(exact.operand(1), least) &&
        isNumber(exact.operand(2), greatest)) {
      return cast(exact, dtype);
    }
  }
  return {};
}

/// Whether each element of the float32 `zero` is known to be a code of `dtype`.
bool holdsCodes(Value zero, DType dtype) {
  if (zero.is(kReshape)) return holdsCodes(zero.operand(0), dtype);
  if (isScalar(zero, Scalar::cast)) return zero.operand(0).dtype() == dtype;
  const auto [least, greatest] = rangeOf(dtype);
  const auto isCode = [least = least, greatest = greatest](float x) {
    return x == std::round(x) && x >= least && x <= greatest;
  };
  return zero.is(kConstant) && std::ranges::all_of(zero.constant()->values<float>(), isCode);
}

std::optional<Dequantized> dequantizedOf(Value y) {
  if (y.is(kTranspose) || y.is(kReshape)) {
    std::optional<Dequantized> x = dequantizedOf(y.operand(0));
    if (!x) return x;
    for (Value* part : {&x->values, &x->zero, &x->scale}) {
      if (part != &x->values && (!*part || part->rank() == 0)) continue;
      if (part != &x->values && y.is(kReshape)) return std::nullopt;
      *part = y.is(kReshape) ? reshape(*part, y.shape()) : transpose(*part, y.node().ints("perm"));
    }
    return x;
  }
  if (y.dtype() != DType::float32 || !isScalar(y, Scalar::mul)) return std::nullopt;
  const Value centred = y.operand(0);
  const bool hasZero = isScalar(centred, Scalar::sub);
  const Value codes = bytesBehind(hasZero ? centred.operand(0) : centred);
  if (!codes || codes.shape() != y.shape()) return std::nullopt;
  if (!hasZero) return Dequantized{{codes, {}}, y.operand(1)};
  if (!holdsCodes(centred.operand(1), codes.dtype())) return std::nullopt;
  return Dequantized{{codes, cast(centred.operand(1), codes.dtype())}, y.operand(1)};
}

/// Whether the zero and the scale each have one number, or `columns` on their last axis.
bool variesOnlyOver(const Dequantized& x, Dim columns) {
  return std::ranges::all_of(Values{x.zero, x.scale}, [&](Value part) {
    return !part || part.rank() == 0 ||
           (columns != 1 && countOf(part.shape()) == columns && part.dim(-1) == columns);
  });
}

/// Marks the product in floats, which stays for its gradient.
constexpr std::string_view kSurrogate = "surrogate";

Replacement multiplyCodes(const Node& node) {
  constexpr int64_t kMostDepth = INT32_MAX / (255 * 255);
  const Value filter = node.input(1);
  const bool isConv = node.is(kConv);
  if (node.has(kSurrogate) || (isConv ? node.integer("groups") != 1 : filter.rank() != 2))
    return std::nullopt;
  const std::optional<Dequantized> w = dequantizedOf(filter);
  const std::optional<Dequantized> x = w ? dequantizedOf(node.input(0)) : std::nullopt;
  if (!x || !variesOnlyOver(*x, 1) || !variesOnlyOver(*w, filter.dim(-1))) return std::nullopt;
  const Dim depth = countOf(subShape(filter.shape(), 0, filter.rank() - 1));
  if (!depth.isStatic() || depth.get() > kMostDepth) return std::nullopt;

  Ints asFiled = sequence(0, filter.rank() - 2);
  asFiled.insert(asFiled.begin(), {filter.rank() - 1, filter.rank() - 2});
  // Left as two, the first transpose would be folded into a copy of the weights.
  const Value turned = w->values;
  const Value codes =
      turned.is(kTranspose)
          ? transpose(turned.operand(0), permuted(turned.node().ints("perm"), asFiled))
          : transpose(turned, asFiled);
  const Value sums = isConv ? byteConv(*x, {codes, w->zero}, slidingOf(node), 1, DType::float32)
                            : byteMatmul(*x, *w, DType::float32);
  Attributes attributes = node.attributes();
  attributes.emplace_back(kSurrogate, int64_t{1});
  return straightThrough(sums * (x->scale * w->scale),
                         make(node.op(), node.inputs(), attributes, node.dims()));
}

}  // namespace

Pattern productsOnCodes() {
  return {"MultiplyCodes",
          Pattern::Use::byDefault,
          {&kConv, &kMatmul},
          multiplyCodes,
          "Multiplies the 8-bit codes of two dequantised operands, and scales the sums"};
}

Pattern roundedActivations() {
  return {
      "RoundActivations",
      Pattern::Use::byDefault,
      {&kPackedMatmul},
      roundActivations,
      "Rounds the input of a MatMulNBits whose accuracy_level is 4 to 8 bits, for integer sums"};
}

}  // namespace regrad::rewrites
