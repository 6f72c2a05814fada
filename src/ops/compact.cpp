#include "ops/compact.hpp"

#include <cmath>

#include "ops/ops.hpp"

// The definitions compute in float64, where all their steps are exact.

namespace regrad::ops {
namespace {

constexpr int kBias = 127, kCodesPerPower = 1 << kCompactMantissa, kSignCode = 128;

Attributes attributesOf(const std::vector<Compact>& formats) {
  Ints numbers;
  for (const Compact format : formats) numbers.push_back(static_cast<int64_t>(format));
  return {{"formats", numbers}};
}

// No float32 lies so close below a power of two that the small term would lift it.
Value exponentOf(Value size) {
  return floor(log(maximum(size, 0x1p-126)) / std::numbers::ln2 + 1e-9);
}

/// The trip through float32 removes any error of `pow`.
Value twoTo(Value exponent) { return cast(cast(pow(2, exponent), DType::float32), DType::float64); }

Value lowWordOf(Value x) { return apply(Scalar::bitAnd, {x, UINT32_MAX}); }

/// A number in [0, 1) of so many bits for each element of `like`.
Value noiseFor(Value like, Value salts, int bits) {
  const Value position = reshape(iota(like.graph(), countOf(like.shape())), like.shape());
  const Value block = position / kCompactBlock;
  const Value number =
      hashed(block + reshape(salts, {})) + (position - block * kCompactBlock) * kNoiseStride;
  const Value top = apply(Scalar::shiftRight, {lowWordOf(number), 32 - bits});
  return cast(top, DType::float64) / std::ldexp(1, bits);
}

Value inBlocks(Value x) {
  const int64_t blocks = ceilDiv(x.count(), kCompactBlock);
  return reshape(pad(reshape(x, {x.count()}), {0}, {blocks * kCompactBlock}, {1}),
                 {blocks, kCompactBlock});
}

Value outOfBlocks(Value blocks, Value like) {
  return reshape(sliceAxis(reshape(blocks, {blocks.count()}), 0, 0, like.count()), like.shape());
}

Value toBfloat16(Value x, Value salts) {
  const Value size = abs(cast(x, DType::float64));
  const Value unit = twoTo(exponentOf(size) - 7);
  const Value rounded = cast(floor(size / unit + noiseFor(x, salts, 16)) * unit, DType::float32);
  return cast(select(isInf(x), x, select(x < 0, -rounded, rounded)), DType::bfloat16);
}

Values toEightBits(Value given, Compact format, Value salts) {
  const Value x = cast(inBlocks(given), DType::float64);
  const Value size = minimum(abs(x), 0x1p127);
  const Value most = reduceMax(size, {1}), topUnit = twoTo(exponentOf(most) - kCompactMantissa);
  const Value least = maximum(exponentOf(ceil(most / topUnit) * topUnit) - exponentSpanOf(format),
                              kLeastCompactField - kBias);
  const Value exponent = maximum(exponentOf(size), least);
  const Value noise = noiseFor(x, salts, 23 - kCompactMantissa);
  Value code = (exponent - least) * kCodesPerPower +
               floor(size / twoTo(exponent - kCompactMantissa) + noise);
  code = format == Compact::signed8 ? select(x < 0, code + kSignCode, code)
                                    : maximum(code, sign(size));
  return {outOfBlocks(cast(code, DType::uint8), given),
          reshape(cast(least + kBias, DType::uint8), {x.dim(0)})};
}

Types inferCompressed(const Node& node) {
  const Value x = node.input(0);
  require(x.dtype() == DType::float32, "compress takes float32, not {}", dtype_name(x.dtype()));
  if (formatsOf(node)[0] == Compact::bfloat16) return {{DType::bfloat16, x.shape()}};
  return {{DType::uint8, x.shape()}, {DType::uint8, {ceilDiv(x.count(), kCompactBlock)}}};
}

Values expandCompressing(const Node& node) {
  const Compact format = formatsOf(node)[0];
  if (format == Compact::bfloat16) return {toBfloat16(node.input(0), node.input(1))};
  return toEightBits(node.input(0), format, node.input(1));
}

Values expandDecompressing(const Node& node) {
  const Value code = cast(inBlocks(node.input(0)), DType::float64);
  const Value least = cast(unsqueeze(node.input(1), {1}), DType::float64) - kBias;
  const Value isNegative = code >= (formatsOf(node)[0] == Compact::signed8 ? kSignCode : 256);
  const Value rest = select(isNegative, code - kSignCode, code);
  const Value above = maximum(floor(rest / kCodesPerPower) - 1, 0);
  const Value size = (rest - above * kCodesPerPower) * twoTo(least + above - kCompactMantissa);
  return {outOfBlocks(cast(select(isNegative, -size, size), DType::float32), node.input(0))};
}

Values withSlotsDecompressed(const Values& stored, const std::vector<Compact>& formats) {
  Values state = {stored[0]};
  for (const auto* part = stored.begin() + 1; const Compact format : formats) {
    state.push_back(decompress({part, part + partsOf(format)}, format));
    part += partsOf(format);
  }
  return state;
}

Values withSlotsCompressed(const Values& state, const std::vector<Compact>& formats, Value salts) {
  Values stored = {state[0]};
  for (int64_t i = 0; i < std::ssize(formats); ++i) {
    const Values parts = compress(state[i + 1], formats[i], sliceAxis(salts, 0, i, 1));
    stored.insert(stored.end(), parts.begin(), parts.end());
  }
  return stored;
}

Types inferCompactUpdate(const Node& node) {
  Types types;
  for (size_t i = 0; i + 3 < node.inputs().size(); ++i) types.push_back(node.input(i).type());
  return types;
}

Values expandCompactUpdate(const Node& node) {
  const Values& inputs = node.inputs();
  const std::vector<Compact> formats = formatsOf(node);
  Values operands = withSlotsDecompressed(inputs, formats);
  operands.insert(operands.end(), inputs.end() - 3, inputs.end() - 1);
  const Values next =
      node.graph().add(formats.size() == 2 ? kAdamUpdate : kMomentumUpdate, operands);
  return withSlotsCompressed(next, formats, inputs.back());
}

/// Whether one fused update makes all of `next` from `state`.
bool isOneUpdate(const Values& state, const Values& next) {
  const Node& node = next[0].node();
  return (node.is(kAdamUpdate) || node.is(kMomentumUpdate)) && node.outputs() == next &&
         std::equal(state.begin(), state.end(), node.inputs().begin());
}

}  // namespace

const Primitive kCompress = {
    .name = "compress",
    .infer = inferCompressed,
    .expand = expandCompressing,
};

const Primitive kDecompress = {
    .name = "decompress",
    .infer = [](const Node& node) { return Types{{DType::float32, node.input(0).shape()}}; },
    .expand = expandDecompressing,
};

const Primitive kCompactUpdate = {
    .name = "compact_update",
    .infer = inferCompactUpdate,
    .expand = expandCompactUpdate,
};

std::vector<Compact> formatsOf(const Node& node) {
  std::vector<Compact> formats;
  for (const int64_t number : node.ints("formats")) formats.push_back(static_cast<Compact>(number));
  return formats;
}

Value hashed(Value x) {
  x = lowWordOf(x);
  for (const auto [shift, factor] : kHashRounds)
    x = lowWordOf(apply(Scalar::bitXor, {x, apply(Scalar::shiftRight, {x, shift})}) * factor);
  return x;
}

Value decompress(const Values& parts, Compact format) {
  if (format == Compact::bfloat16) return cast(parts[0], DType::float32);
  return make(kDecompress, parts, attributesOf({format}));
}

Values compress(Value x, Compact format, Value salts) {
  return x.graph().add(kCompress, {x, salts}, attributesOf({format}));
}

Values updateCompactly(FunctionRef<Values(const Values&)> update, const Values& stored,
                       const std::vector<Compact>& formats, Value salts) {
  const Values state = withSlotsDecompressed(stored, formats), next = update(state);
  if (!isOneUpdate(state, next)) return withSlotsCompressed(next, formats, salts);
  const Values& given = next[0].node().inputs();
  Values operands = stored;
  operands.insert(operands.end(), given.end() - 2, given.end());
  operands.push_back(salts);
  return salts.graph().add(kCompactUpdate, operands, attributesOf(formats));
}

}  // namespace regrad::ops
