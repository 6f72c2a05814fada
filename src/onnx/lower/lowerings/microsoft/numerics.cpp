#include <bit>

#include "onnx/lower/lowerings/elements.hpp"
#include "onnx/lower/lowerings/sampling.hpp"
#include "onnx/lower/lowerings/windows.hpp"

// What converters write for functions of SciPy, scikit-learn, PyTorch and TensorFlow that ONNX
// lacks.

namespace regrad::onnx {
namespace {

/// |a|^2 + |b|^2 - 2 a.b is faster, but in float32 it loses the distance of near points.
Value pairwiseDistances(const OnnxNode& node) {
  const Value a = node.input(0), b = node.input(1);
  requireRank("A", a, 2, 2);
  requireRank("B", b, 2, 2);
  const Value others = requireShape("B", b, {b.dim(0), a.dim(1)});
  const Value columns = transposeMatrix(others);
  const Value squares =
      a.dtype() == DType::float64
          ? maximum(sum(square(a), {1}) + sum(square(columns), {0}) - 2 * matmul(a, columns), 0)
          : squeeze(sum(square(unsqueeze(a, {1}) - others), {2}), {2});
  return node.choice("metric", {"sqeuclidean", "euclidean"}) == 0 ? squares : root(squares, 2);
}

/// Gauss-Jordan elimination of [a, identity], with partial pivoting.
Value eliminated(Value a, Value identity, int64_t n) {
  Value both = concat({a, broadcast(identity, a.shape())}, 2);
  const Value row = iota(a.graph(), n, 1, 3);
  for (int64_t i = 0; i < n; ++i) {
    const Value best = argMax(select(row < i, -1, abs(sliceAxis(both, 2, 0, 1))), 1);
    both = gather(both, select(equal(row, i), best, select(equal(row, best), i, row)), 1);
    const Value column = sliceAxis(both, 2, 0, 1);
    both = sliceAxis(both, 2, 1, 2 * n - i - 1);
    const Value pivotRow = sliceAxis(both, 1, i, 1) / sliceAxis(column, 1, i, 1);
    both = select(equal(row, i), pivotRow, both - column * pivotRow);
  }
  return both;
}

/// The way back through the elimination would keep n matrices. So the derivatives are those of
/// the series X (I + R + R^2 + ...) in R = (A0 - A) X, around A0 with the inverse X. It is taken
/// up to the seventh power.
Value inverse(const OnnxNode& node) {
  const Value x = node.input(0);
  requireRank("the input", x, 2);
  const int64_t n = x.dim(-1).get();
  const Shape batch = subShape(x.shape(), 0, x.rank() - 2);
  const Value a =
      reshape(widened(expectShape(x, joined(batch, {n, n}), "the input")), {countOf(batch), n, n});
  const Value identity =
      cast(equal(iota(node.graph(), n, 0, 2), iota(node.graph(), n, 1, 2)), a.dtype());
  Value y = eliminated(stopGradient(a), identity, n);
  Value power = matmul(stopGradient(a) - a, y);
  for (int doubling = 0; doubling < 3; ++doubling) {
    y = y + matmul(y, power);
    power = matmul(power, power);
  }
  return cast(reshape(y, x.shape()), x.dtype());
}

/// Appleby's MurmurHash3, the variant of 32 bits.
uint32_t murmurHash(std::string_view bytes, uint32_t seed) {
  uint32_t hash = seed;
  for (size_t start = 0; start < bytes.size(); start += 4) {
    const std::string_view part = bytes.substr(start, 4);
    uint32_t word = 0;
    for (size_t i = 0; i < part.size(); ++i)
      word |= uint32_t{static_cast<uint8_t>(part[i])} << 8 * i;
    hash ^= std::rotl(word * 0xcc9e2d51U, 15) * 0x1b873593U;
    if (part.size() == 4) hash = std::rotl(hash, 13) * 5 + 0xe6546b64U;
  }
  hash ^= static_cast<uint32_t>(bytes.size());
  hash = (hash ^ hash >> 16) * 0x85ebca6bU;
  hash = (hash ^ hash >> 13) * 0xc2b2ae35U;
  return hash ^ hash >> 16;
}

Value murmurHash3(const OnnxNode& node) {
  const Value x = flattened(node.input(0));
  const DType dtype = node.flag("positive", true) ? DType::uint32 : DType::int32;
  const auto seed = static_cast<uint32_t>(node.integer("seed"));
  const auto run = [=](const std::vector<Tensor>& operands) {
    const Tensor& keys = operands[0];
    Tensor hashes(dtype, keys.shape());
    const size_t width = bytesOf(keys.dtype());
    for (int64_t i = 0; i < keys.size(); ++i) {
      const std::string_view key =
          keys.dtype() == DType::string
              ? keys.values<std::string_view>()[i]
              : std::string_view(static_cast<const char*>(keys.data()) + i * width, width);
      static_cast<uint32_t*>(hashes.mutable_data())[i] = murmurHash(key, seed);
    }
    return std::vector{hashes};
  };
  return reshape(hostCall("MurmurHash3", {x}, {{dtype, {x.dim(0)}}}, run)[0],
                 node.input(0).shape());
}

Value unfold(const OnnxNode& node) {
  const Value x = node.input(0);
  const int64_t axis = normalizeAxis(node.integer("dim", -1), x.rank());
  const int64_t size = node.integer("size"), step = node.integer("step", 1);
  require(size > 0 && step > 0, "size and step must be positive, not {} and {}", size, step);
  const Dim windows =
      maxDim(floorDiv(requireFits(x.dim(axis), size, "the window") - size, step) + 1, 0);
  const Value places = iota(node.graph(), windows, 0, 2) * step + iota(node.graph(), size, 1, 2);
  return moveAxis(take(x, places, axis), axis + 1, -1);
}

/// A box is the fractions y1, x1, y2, x2 of the way from the first pixel to the last.
Value cropAndResize(const OnnxNode& node) {
  const Value x = node.input(0);
  requireRank("the input", x, 4, 4);
  const Value boxes = widened(expectShape(node.input(1), {node.input(2).dim(0), 4}, "rois"));
  const Shape size = *node.list("crop_size", 3);
  require(size.size() == 2, "crop_size must be 2 numbers, not {}", size.size());
  const bool isNearest = node.choice("mode", {"bilinear", "nearest"}) == 1;
  std::vector<Taps> axes;
  Value inside;
  for (int64_t axis = 0; axis < 2; ++axis) {
    const auto edge = [&](int64_t i) { return unsqueeze(sliceAxis(boxes, 1, i, 1), {2}); };
    const Value last = numberLike(boxes, x.dim(2 + axis) - 1),
                steps = numberLike(boxes, size[axis] - 1);
    const Value step = cast(iota(node.graph(), size[axis], 1 + axis, 3), boxes.dtype());
    const Value span = (edge(axis + 2) - edge(axis)) * last;
    const Value at =
        edge(axis) * last + select(steps > 0, step * (span / maximum(steps, 1)), span / 2);
    const Value within = (at >= 0) & (at <= last);
    inside = inside ? inside & within : within;
    axes.push_back(isNearest ? Taps{{floor(at + 0.5)}} : linearTaps(at));
  }
  const Value image = alongAxis(checkedIndices(node.input(2), x.dim(0)), 0, 3);
  const Value y = select(unsqueeze(inside, {3}), sample(widened(x), image, axes),
                         node.real("extrapolation_value"));
  return cast(channelsFirst(y), x.dtype());
}

constexpr Op kOps[] = {
    {"com.microsoft.CDist", 1, pairwiseDistances, "T T | T: float32 float64", "metric:string"},
    {"com.microsoft.Inverse", 1, inverse, "floats"},
    {"com.microsoft.MurmurHash3", 1, murmurHash3, "T | T: wide float32 float64 string",
     "seed:int positive:int"},
    {"com.microsoft.UnfoldTensor", 1, unfold, "T | T: all string bf16",
     "dim:int size:int! step:int"},
    {"com.microsoft.CropAndResize", 1, cropAndResize, "T T int32 int32 | T: floats",
     "mode:string extrapolation_value:float"},
};

}  // namespace

OpTable microsoftNumericsOps() { return kOps; }

}  // namespace regrad::onnx
