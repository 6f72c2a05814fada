#include <bit>
#include <map>

#include "base/narrow.hpp"
#include "onnx/lower/lowerings/quantized/codes.hpp"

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

/// Columns in an order that puts those of one scale in whole blocks.
struct Regrouping {
  Ints columns;  ///< with the number of columns in the gaps
  Ints groups;   ///< of each block
};

Regrouping regroupingOf(const Tensor& groupOfColumn, int64_t groups, int64_t size) {
  std::map<int64_t, Ints> members;
  for (int64_t column = 0; const int32_t group : groupOfColumn.values<int32_t>()) {
    require(group >= 0 && group < groups, "g_idx holds {}, but there are {} blocks", group, groups);
    members[group].push_back(column++);
  }
  Regrouping order;
  for (const auto& [group, columns] : members) {
    order.columns.insert(order.columns.end(), columns.begin(), columns.end());
    order.columns.resize(roundUp(std::ssize(order.columns), size), groupOfColumn.size());
    order.groups.resize(order.columns.size() / size, group);
  }
  return order;
}

/// Where `groupOfColumn` says which scale each column has, as after GPTQ with activation order,
/// the codes are packed anew so that the usual kernel reads them.
Value regroupedProduct(Value a, PackedMatrix w, Value groupOfColumn, int64_t size) {
  Graph& graph = a.graph();
  const Tensor codes = requireConstant(w.codes);
  const int64_t n = codes.shape()[0], groups = codes.shape()[1], k = a.dim(-1).get();
  const Regrouping order = regroupingOf(requireConstant(groupOfColumn), groups, size);
  const int64_t width = std::ssize(order.columns), perByte = 8 / w.bits;
  Tensor sorted = Tensor::zeros(DType::uint8, {n, width / size, size / perByte});
  const std::span<const uint8_t> from = codes.values<uint8_t>();
  const std::span<uint8_t> to = sorted.mutable_values<uint8_t>();
  for (int64_t row = 0; row < n; ++row) {
    for (int64_t i = 0; i < width; ++i) {
      if (order.columns[i] == k) continue;
      const int64_t source = (row * groups * size + order.columns[i]) * w.bits;
      const int64_t target = (row * width + i) * w.bits;
      to[target / 8] |= (from[source / 8] >> source % 8 & ((1 << w.bits) - 1)) << target % 8;
    }
  }
  const auto pick = [&](Value x, const Ints& list) {
    const TensorView indices(list.data(), {std::ssize(list)});
    return take(x, graph.constant(Tensor::copy_of(indices)), x.rank() - 1);
  };
  if (w.zeros && !isFloat(w.zeros.dtype()))
    w.zeros = cast(unpackBits(w.zeros, w.bits), w.scales.dtype());
  Shape wider = a.shape();
  wider.back() = k + 1;
  return packedMatmul(pick(pad(a, Shape(a.rank(), 0), wider, Ints(a.rank(), 1)), order.columns),
                      {graph.constant(sorted), pick(w.scales, order.groups),
                       w.zeros ? pick(w.zeros, order.groups) : Value(), w.bits, w.roundsInput});
}

Value matMulNBits(const OnnxNode& node) {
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
  // Level 4 allows int8. ONNX Runtime too keeps to floats where the zero points are floats.
  w.roundsInput = node.integer("accuracy_level") == 4 && !(w.zeros && isFloat(w.zeros.dtype()));
  const Value a = node.input(0);
  requireRank("A", a, 1);
  const Shape rows = subShape(a.shape(), 0, a.rank() - 1);
  const Value x = widened(expectShape(a, joined(rows, {k}), "A"));
  Value y;
  if (const Value groups = node.input(4)) {
    requireRank("g_idx", groups, 1, 1);
    const int64_t given = groups.dim(0).get();
    require(given == k || given == (blocks * size).get(), "g_idx has {} numbers, but K is {}",
            given, k);
    y = regroupedProduct(x, w, sliceAxis(groups, 0, 0, k), size);
  } else {
    y = packedMatmul(pad(x, Shape(a.rank(), 0), joined(rows, {blocks * size}), Ints(a.rank(), 1)),
                     w);
  }
  return cast(node.input(5) ? y + widened(withShape("the bias", node.input(5), {n})) : y,
              a.dtype());
}

/// The numbers that bitsandbytes' codes stand for: FP4, and NF4, the quantiles of a normal
/// variable.
constexpr float kBnbNumbers[2][16] = {
    {0, 1 / 192.F, 2 / 3.F, 1, 1 / 3.F, 0.5F, 1 / 6.F, 0.25F, 0, -1 / 192.F, -2 / 3.F, -1, -1 / 3.F,
     -0.5F, -1 / 6.F, -0.25F},
    {-1, -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
     0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1}};

/// The blocks run through the flat [N, K] matrix, and a byte has its first code in its high half.
Value matMulBnb4(const OnnxNode& node) {
  const int64_t n = node.integer("N"), k = node.integer("K"), type = node.integer("quant_type");
  require(n > 0 && k > 0, "N and K must be positive, not {} and {}", n, k);
  require(type == 0 || type == 1, "quant_type must be 0 (FP4) or 1 (NF4), not {}", type);
  const Value a = widened(node.input(0));
  const Dim count = Dim(n) * k;
  std::vector<float> pairs;
  for (int byte = 0; byte < 256; ++byte) {
    pairs.insert(pairs.end(), {kBnbNumbers[type][byte / 16], kBnbNumbers[type][byte % 16]});
  }
  const Value table = node.graph().constant(Tensor::copy_of({pairs.data(), {256, 2}}));
  const Value bytes = withShape("B", node.input(1), {ceilDivide(count, 2)});
  const Value both = take(cast(table, a.dtype()), cast(bytes, DType::int32), 0);
  const Value numbers = sliceAxis(reshape(both, {bytes.dim(0) * 2}), 0, 0, count);
  const Value scales = spread("absmax", widened(node.input(2)), numbers, 0, blockSizeOf(node));
  const Value w = reshape(numbers * scales, {n, k});
  return cast(matmul(a, node.flag("transB", true) ? transposeMatrix(w) : w), node.input(0).dtype());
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
    {"com.microsoft.MatMulBnb4", 1, matMulBnb4, "T uint8 T | T: floats bf16",
     "K:int! N:int! block_size:int! quant_type:int! transB:int training_mode:int"},
    {"com.microsoft.GatherBlockQuantized", 1, gatherBlockQuantized,
     "Q index T Q? | Q: uint8 int4 uint4 float8s float4_e2m1fn | T: floats bf16",
     "bits:int block_size:int gather_axis:int quantize_axis:int"},
};

}  // namespace

OpTable microsoftBlockOps() { return kOps; }

}  // namespace regrad::onnx
