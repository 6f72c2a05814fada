#include "ops/attention.hpp"
#include "patterns/match.hpp"
#include "patterns/tables.hpp"

// What a GPU computes in float32 between two 16-bit products costs only its passes over memory.
// These patterns let the passes fuse, and keep what they store narrow.

namespace regrad::rewrites {
namespace {

using namespace ops;

/// A 16-bit tensor that is widened, and any row that is added to it.
struct Widened {
  explicit Widened(Value x) {
    const auto take = [&](Value wide, Value row) {
      const Value inner = argumentOf(Scalar::cast, wide);
      const bool isRow =
          !row || (row.rank() > 0 && row.dim(-1) == x.dim(-1) && countOf(row.shape()) == x.dim(-1));
      if (!inner || !isHalf(inner.dtype()) || inner.shape() != x.shape() || !isRow) return Value();
      bias = row;
      return inner;
    };
    if (x.dtype() != DType::float32 || x.rank() == 0) return;
    narrow = take(x, {});
    if (!narrow) narrow = eitherWay(Scalar::add, x, take);
  }

  static Value of(Value narrow, Value bias) {
    const Value wide = cast(narrow, DType::float32);
    return bias ? wide + reshape(bias, {wide.dim(-1)}) : wide;
  }

  Value narrow, bias;
};

// Gemm takes matrices alone, so exporters flatten its operand and unflatten its result.
Replacement unflattenProduct(const Node& node) {
  const Widened y(node.input(0));
  if (!y.narrow || !y.narrow.is(kMatmul) || y.narrow.rank() != 2 || node.output().rank() <= 2 ||
      !keepsRows(node.output())) {
    return std::nullopt;
  }
  const Value a = y.narrow.operand(0);
  const Values operands = {reshape(a, withColumns(node.shape(), a.dim(-1))), y.narrow.operand(1)};
  return Widened::of(make(kMatmul, operands, y.narrow.node().attributes()), y.bias);
}

/// The 16-bit `x` without a number that multiplies it before it is narrowed, which goes to `scale`.
Value withoutFactor(Value x, double& scale) {
  if (x.is(kReshape) || x.is(kTranspose))
    return make(x.node().op(), {withoutFactor(x.operand(0), scale)}, x.node().attributes(),
                x.node().dims());
  const Value rest = eitherWay(Scalar::mul, argumentOf(Scalar::cast, x), [&](Value a, Value b) {
    const std::optional<double> number = uniformValue(b);
    if (!number || a.shape() != x.shape()) return Value();
    scale *= *number;
    return a;
  });
  return rest ? cast(rest, x.dtype()) : x;
}

// Exporters scale the queries and the keys. In float16, that may be what keeps their product
// finite.
Replacement scaleInAttention(const Node& node) {
  if (node.dtype() != DType::bfloat16) return std::nullopt;
  Values inputs = node.inputs();
  Attributes attributes = node.attributes();
  Attribute& scale = std::ranges::find(attributes, "scale", &Attributes::value_type::first)->second;
  for (const size_t i : {0, 1}) inputs[i] = withoutFactor(inputs[i], std::get<double>(scale));
  if (inputs == node.inputs()) return std::nullopt;
  return make(node.op(), inputs, attributes, node.dims());
}

// Where the sum stays wide, the pass that reads it adds the bias at no cost, and with all its
// digits.
Replacement biasInProduct(const Node& node) {
  const Widened y(node.input(0));
  if (!y.bias || y.narrow.dtype() != node.dtype()) return std::nullopt;
  const auto plus = [&](Value product, Value bias) { return product + cast(bias, node.dtype()); };
  if (y.narrow.is(kMatmul)) return plus(y.narrow, y.bias);
  // As sliceBeforeWidening leaves them.
  if (!y.narrow.is(kSlice) || !y.bias.is(kSlice)) return std::nullopt;
  const Node &part = y.narrow.node(), &row = y.bias.node();
  const Value product = part.input(0), bias = row.input(0);
  if (!product.is(kMatmul) || bias.count() != bias.dim(-1).get() ||
      bias.dim(-1) != product.dim(-1) || part.dims(0, 2).back() != row.dims(0, 2).back() ||
      part.ints("steps").back() != row.ints("steps").back()) {
    return std::nullopt;
  }
  return make(kSlice, {plus(product, bias)}, part.attributes(), part.dims());
}

// The queries, keys and values of one product.
Replacement sliceBeforeWidening(const Node& node) {
  const Widened y(node.input(0));
  if (!y.narrow) return std::nullopt;
  const Value part = make(kSlice, {y.narrow}, node.attributes(), node.dims());
  return Widened::of(part, y.bias ? sliceAxis(y.bias, -1, node.dims(0, 2).back(), part.dim(-1),
                                              node.ints("steps").back())
                                  : Value());
}

/// So that the sum fuses with what makes `x`, where a reshape leaves its axes alone.
Value sumBeforeReshape(Value x, const Ints& axes) {
  const Value total = sum(x, axes);
  const int64_t end = axes.empty() ? 0 : std::ranges::max(axes) + 1;
  if (!x.is(kReshape) || x.operand(0).rank() < end ||
      subShape(x.operand(0).shape(), 0, end) != subShape(x.shape(), 0, end)) {
    return total;
  }
  return reshape(sum(x.operand(0), axes), total.shape());
}

// And their gradients, which are narrowed for the product and summed for the bias.
Replacement narrowBeforeConcat(const Node& node) {
  const Value whole = node.input(0);
  if (!whole.is(kConcat) || whole.dtype() != DType::float32) return std::nullopt;
  const int64_t axis = whole.node().integer("axis");
  const auto isWidened = [](Value x) {
    while (x.is(kReshape) || (x.node().op().scalar && !isHalf(x.dtype()))) x = x.operand(0);
    return isHalf(x.dtype());
  };
  Values parts = whole.node().inputs();
  if ((node.is(kSum) ? contains(node.ints("axes"), axis) : !isHalf(node.dtype())) ||
      !std::ranges::all_of(parts, isWidened)) {
    return std::nullopt;
  }
  for (Value& part : parts)
    part = node.is(kSum) ? sumBeforeReshape(part, node.ints("axes")) : cast(part, node.dtype());
  return concat(parts, axis);
}

Replacement dropWidening(const Node& node) {
  const Widened x(node.input(0));
  if (!x.narrow || x.bias || x.narrow.dtype() != node.dtype()) return std::nullopt;
  return x.narrow;
}

}  // namespace

std::vector<Pattern> flatProducts() {
  return {
      {"UnflattenProduct",
       Pattern::Use::byDefault,
       {&kReshape},
       unflattenProduct,
       "Gives a GPU's 16-bit product the shape of its readers, so that what follows it can fuse"},
      {"ScaleInAttention",
       Pattern::Use::byDefault,
       {&kAttention, &kDropoutAttention},
       scaleInAttention,
       "Lets a GPU's bfloat16 attention apply the factors of its queries and keys"}};
}

std::vector<Pattern> lateWidening() {
  using enum Pattern::Use;
  return {
      {"DropWidening", byDefault, rootsOf({Scalar::cast}), dropWidening,
       "Removes a GPU's cast from 16 bits to 32 that is cast back at once"},
      {"BiasInProduct", byDefault, rootsOf({Scalar::cast}), biasInProduct,
       "Lets a GPU's 16-bit product add its bias, where the sum is narrowed at once"},
      {"SliceBeforeWidening",
       byDefault,
       {&kSlice},
       sliceBeforeWidening,
       "Slices a GPU's 16-bit tensor before it is widened and a bias is added"},
      {"NarrowBeforeConcat",
       byDefault,
       {&kSum, &primitiveOf(Scalar::cast)},
       narrowBeforeConcat,
       "Narrows or sums the widened parts of a GPU's concatenation, in place of the whole"},
  };
}

}  // namespace regrad::rewrites
