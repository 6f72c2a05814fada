#include <bit>

#include "base/narrow.hpp"
#include "onnx/lowerings/quantized/codes.hpp"

// Weights of a few bits, with a scale and a zero point for each block.

namespace regrad::onnx {
namespace {

int64_t codeBits(const OnnxNode& node) {
  const int64_t bits = node.integer("bits", 4);
  require(bits == 2 || bits == 4 || bits == 8, "bits must be 2, 4 or 8, not {}", bits);
  return bits;
}

int64_t blockSizeOf(const OnnxNode& node) {
  const int64_t size = node.integer("block_size", 128);
  require(size >= 16 && size <= INT32_MAX && std::has_single_bit(static_cast<uint64_t>(size)),
          "block_size must be a power of two from 16 up, not {}", size);
  return size;
}

/// Older files give scales and zero points as vectors.
Value withShape(std::string_view what, Value x, const Shape& shape) {
  const bool fits = mayEqual(countOf(x.shape()), countOf(shape));
  return fits ? reshape(x, shape) : requireShape(what, x, shape);
}

Value matMulNBits(const OnnxNode& node) {
  require(!node.input(4), "g_idx is not supported");
  require(!node.flag("weight_prepacked"), "weights that are prepacked for CUDA are not supported");
  const int64_t bits = codeBits(node);
  const int64_t size = blockSizeOf(node);
  const int64_t n = node.integer("N");
  const int64_t k = node.integer("K");
  require(n > 0 && k > 0, "N and K must be positive, not {} and {}", n, k);
  const Dim blocks = ceilDivide(k, size);
  PackedMatrix w{withShape("B", node.input(1), {n, blocks, size * bits / 8}),
                 widened(withShape("the scales", node.input(2), {n, blocks})),
                 {},
                 bits};
  if (const Value zeros = node.input(3); zeros && isFloat(zeros.dtype())) {
    w.zeros = cast(withShape("the zero points", zeros, {n, blocks}), w.scales.dtype());
  } else if (zeros) {
    w.zeros = withShape("the zero points", zeros, {n, ceilDivide(blocks * bits, 8)});
  }
  const Value a = node.input(0);
  requireRank("A", a, 1);
  const Shape rows = subShape(a.shape(), 0, a.rank() - 1);
  const Value whole = pad(widened(expectShape(a, joined(rows, {k}), "A")), Shape(a.rank(), 0),
                          joined(rows, {blocks * size}), Ints(a.rank(), 1));
  const Value y = packedMatmul(whole, w);
  return cast(node.input(5) ? y + widened(withShape("the bias", node.input(5), {n})) : y,
              a.dtype());
}

/// Only the rows that are looked up are dequantised. An index out of range gives zeros.
Value gatherBlockQuantized(const OnnxNode& node) {
  const Value data = node.input(0);
  const bool isPacked = data.dtype() == DType::uint8;
  const int64_t bits = isPacked ? codeBits(node) : 8;
  const int64_t axis = normalizeAxis(node.integer("gather_axis"), data.rank());
  const int64_t along = normalizeAxis(node.integer("quantize_axis", 1), data.rank());
  require(bits == 8 || (along == data.rank() - 1 && axis != along),
          "packed codes must be quantised on the last axis, and gathered on another");
  const Dim length = data.dim(along) * (8 / bits);
  const bool isOneBlock = isNarrowFloat(data.dtype()) && node.integer("block_size", 128) == 0;
  const int64_t size = isOneBlock ? std::max<int64_t>(length.get(), 1) : blockSizeOf(node);
  Shape blocks = data.shape();
  blocks[along] = ceilDivide(length, size);

  const Value given = reshape(cast(node.input(1), DType::int64), {countOf(node.input(1).shape())});
  const Value count = numberLike(given, data.dim(axis));
  const Value valid = (given >= -count) & (given < count);
  const Value indices = select(valid, select(given < 0, given + count, given), 0);
  const Value codes = unpackBits(take(data, indices, axis), bits);
  const DType wide = widened(node.input(2)).dtype();
  const auto lookUp = [&](std::string_view what, Value table, int64_t tableBits) {
    if (axis == along)
      return cast(take(expectShape(table, blocks, std::string(what)), indices / size, axis), wide);
    Value rows = unpackBits(take(table, indices, axis), tableBits);
    if (tableBits < 8) rows = sliceAxis(rows, along, 0, blocks[along]);
    return spread(what, cast(rows, wide), codes, along, size);
  };
  Value centred = cast(codes, wide);
  if (node.input(3)) {
    centred = centred - lookUp("the zero points", node.input(3), bits);
  } else if (isPacked) {
    centred = centred - (1 << (bits - 1));
  }
  requireBroadcastsTo("the scales", node.input(2), blocks);
  const Value y = centred * lookUp("the scales", broadcast(node.input(2), blocks), 8);
  const Shape shape = joined(joined(subShape(y.shape(), 0, axis), node.input(1).shape()),
                             subShape(y.shape(), axis + 1, y.rank()));
  return reshape(cast(select(alongAxis(valid, axis, y.rank()), y, 0), node.input(2).dtype()),
                 shape);
}

constexpr Op kOps[] = {
    {"com.microsoft.MatMulNBits", 1, matMulNBits,
     "T uint8 T Z? int32? T? | T: floats bf16 | Z: uint8 floats bf16",
     "K:int! N:int! bits:int block_size:int! accuracy_level:int weight_prepacked:int"},
    {"com.microsoft.GatherBlockQuantized", 1, gatherBlockQuantized,
     "Q index T Q? | Q: uint8 int4 uint4 float8s float4_e2m1fn | T: floats bf16",
     "bits:int block_size:int gather_axis:int quantize_axis:int"},
};

}  // namespace

OpTable microsoftBlockOps() { return kOps; }

}  // namespace regrad::onnx
