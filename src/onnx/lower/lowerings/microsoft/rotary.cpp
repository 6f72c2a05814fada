#include "onnx/lower/lowerings/microsoft/rotary.hpp"

#include "onnx/lower/lowerings/elements.hpp"

namespace regrad::onnx {
namespace {

/// Input 0 after turn(its heads, the number of pairs to turn).
Value turnHeads(const OnnxNode& node, FunctionRef<Value(Value, Dim)> turn) {
  require(!node.flag("is_packed_batching"), "'is_packed_batching' is not supported");
  const Value x = node.input(0);
  requireRank("the input", x, 3, 4);
  const int64_t turned = node.integer("rotary_embedding_dim");
  const Dim pairs = turned > 0 ? turned / 2 : node.input(2).dim(-1);
  if (x.rank() == 4) return turn(x, pairs);
  const int64_t heads = node.integer("num_heads");
  return joinHeads(
      turn(splitHeads(x, heads > 0 ? heads : floorDiv(x.dim(2), pairs * 2).get()), pairs));
}

Value rotaryEmbedding(const OnnxNode& node) {
  return turnHeads(node, [&](Value x, Dim pairs) {
    return rotatedAt(x, node.input(1), node.input(2), node.input(3), pairs,
                     node.flag("interleaved"));
  });
}

/// Which of a token's three positions (time, height, width) each pair turns by.
Ints streamsOf(const OnnxNode& node, int64_t pairs) {
  const Ints sections = node.ints("mrope_section");
  const auto fits = [&](int64_t size) { return size >= 0 && size <= pairs; };
  require(sections.size() == 3 && std::ranges::all_of(sections, fits) &&
              sections[0] + sections[1] + sections[2] == pairs,
          "mrope_section must be 3 sizes that add up to {}, not {}", pairs, toString(sections));
  Ints streams;
  for (int64_t i = 0; i < pairs; ++i) {
    if (node.flag("mrope_layout")) {
      streams.push_back(i / 3 < sections[i % 3] ? i % 3 : 0);
    } else {
      streams.push_back(i < sections[0] ? 0 : i < sections[0] + sections[1] ? 1 : 2);
    }
  }
  return streams;
}

Value multimodalRotaryEmbedding(const OnnxNode& node) {
  return turnHeads(node, [&](Value x, Dim pairs) {
    const Ints streams = streamsOf(node, pairs.get());
    const Value all = expectShape(node.input(1), {3, x.dim(0), x.dim(2)}, "position_ids");
    const Value listed = node.graph().constant(listOf(std::vector(streams.begin(), streams.end())));
    const Value positions = flatten(take(moveAxis(all, 0, 2), listed, 2), 2);
    const auto angles = [&](Value cache) {
      requireRank("a cache of angles", cache, 2, 2);
      const Value rows = gather(sliceAxis(cache, 1, 0, pairs), positions, 0);
      return reshape(rows, {x.dim(0), x.dim(2), pairs}) * node.real("scale", 1);
    };
    return rotated(x, angles(node.input(2)), angles(node.input(3)), node.flag("interleaved"));
  });
}

constexpr Op kOps[] = {
    {"com.microsoft.RotaryEmbedding", 1, rotaryEmbedding, "T int64 T T | T: floats bf16",
     "interleaved:int num_heads:int rotary_embedding_dim:int scale:float is_packed_batching:int"},
    {"com.microsoft.MRotaryEmbedding", 1, multimodalRotaryEmbedding, "T int64 T T | T: floats bf16",
     "interleaved:int num_heads:int rotary_embedding_dim:int scale:float is_packed_batching:int "
     "mrope_section:ints! mrope_layout:int"},
};

}  // namespace

Value rotatedAt(Value x, Value positions, Value cosines, Value sines, Dim pairs, bool interleaved) {
  requireRank("position_ids", positions, 0, 2);
  if (positions.rank() < 2) positions = reshape(positions, {}) + iota(x.graph(), x.dim(2), 1, 2);
  const auto rows = [&](Value cache) {
    requireRank("a cache of angles", cache, 2, 2);
    return sliceAxis(take(cache, positions, 0), 2, 0, pairs);
  };
  return rotated(x, rows(cosines), rows(sines), interleaved);
}

OpTable microsoftRotaryOps() { return kOps; }

}  // namespace regrad::onnx
