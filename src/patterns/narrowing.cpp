#include "patterns/narrowing.hpp"

#include <algorithm>

#include "ops/attention.hpp"
#include "ops/ops.hpp"
#include "ops/quantized.hpp"

namespace regrad::rewrites {
namespace {

using namespace ops;

/// The positions on `axis` that `picker`, a gather or a slice, takes on its own axis.
struct Rows {
  const Node* picker = nullptr;  ///< null for all
  int64_t axis = 0;

  bool operator==(const Rows&) const = default;
};

/// The axis on which `node` takes a single position, the same for all others.
std::optional<int64_t> pickedAxis(const Node& node) {
  if (node.is(kGather) && countOf(node.input(1).shape()) == 1) return node.integer("axis");
  if (!node.is(kSlice) || node.ints("steps") != Ints(node.shape().size(), 1)) return std::nullopt;
  std::optional<int64_t> picked;
  for (int64_t axis = 0; axis < node.input(0).rank(); ++axis) {
    if (node.shape()[axis] == node.input(0).dim(axis)) continue;
    if (picked || node.shape()[axis] != 1) return std::nullopt;
    picked = axis;
  }
  return picked;
}

Value pick(Value x, const Rows& rows) {
  const Node& picker = *rows.picker;
  if (picker.is(kGather)) return gather(x, reshape(picker.input(1), Shape(x.rank(), 1)), rows.axis);
  return sliceAxis(x, rows.axis, picker.dims()[*pickedAxis(picker)], 1);
}

/// For each input, the axis along which it is read only where the result is, or -1 if it is read
/// whole. Nothing, if the op mixes the positions along `axis`.
std::optional<Ints> inputAxes(const Node& node, int64_t axis) {
  const int64_t last = node.output().rank() - 1;
  const Dim size = node.shape()[axis];
  if (node.op().scalar) {
    Ints axes;
    for (const Value input : node.inputs()) {
      const bool stretches = input.rank() == 0 || input.dim(axis) == 1;
      if (!stretches && input.dim(axis) != size) return std::nullopt;
      axes.push_back(stretches ? -1 : axis);
    }
    return axes;
  }
  if ((node.is(kNormalize) || node.is(kSoftmax) || node.is(kLogSoftmax)) && axis < last)
    return Ints{axis};
  if (node.is(kMatmul) && axis < last && node.input(1).rank() == 2) return Ints{axis, -1};
  if (node.is(kPackedMatmul) && axis < last) {
    Ints axes(node.inputs().size(), -1);
    axes[0] = axis;
    return axes;
  }
  if (node.is(kTranspose)) return Ints{node.ints("perm")[axis]};
  if (node.is(kAttention) && axis == 1 &&
      (node.input(3).dim(2) == 1 || node.input(3).dim(2) == size)) {
    return Ints{1, -1, -1, node.input(3).dim(2) == 1 ? -1 : 2};
  }
  if (node.is(kReshape) && node.input(0).rank() > axis &&
      subShape(node.input(0).shape(), 0, axis + 1) == subShape(node.shape(), 0, axis + 1)) {
    return Ints{axis};
  }
  return std::nullopt;
}

}  // namespace

Values narrowToRowsRead(const Values& results, RuleCounts& counts) {
  const std::vector<const Node*> nodes = nodesBehind(results);
  std::unordered_map<Value, Rows> read;
  const auto reads = [&](Value value, const Rows& rows) {
    if (Rows& known = read.try_emplace(value, rows).first->second; known != rows) known = {};
  };
  for (const Value result : results) reads(result, {});
  std::unordered_map<const Node*, Ints> narrowed;
  for (auto at = nodes.rbegin(); at != nodes.rend(); ++at) {
    const Node& node = **at;
    const Rows rows = node.types().size() == 1 ? read[node.output()] : Rows();
    const std::optional<Ints> axes =
        rows.picker != nullptr ? inputAxes(node, rows.axis) : std::nullopt;
    if (axes) narrowed[&node] = *axes;
    const std::optional<int64_t> picked = pickedAxis(node);
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      const bool follows = axes && (*axes)[i] >= 0;
      reads(node.input(i), follows            ? Rows{rows.picker, (*axes)[i]}
                           : picked && i == 0 ? Rows{&node, *picked}
                                              : Rows());
    }
  }
  // It pays only where it spares a product.
  const auto isProduct = [](const auto& entry) {
    return entry.first->is(kMatmul) || entry.first->is(kPackedMatmul);
  };
  if (std::ranges::none_of(narrowed, isProduct)) return results;
  ++counts[std::string(kNarrowingName)];

  Graph& graph = results[0].graph();
  Rewriter rebuilt(graph);
  std::unordered_map<Value, Value> parts;
  for (const Node* node : nodes) {
    if (pickedAxis(*node) && parts.contains(node->input(0)))
      rebuilt.substitute(node->output(), parts.at(node->input(0)));
    const auto axes = narrowed.find(node);
    if (axes == narrowed.end()) continue;
    const Rows rows = read.at(node->output());
    parts[node->output()] = graph.within(node->origin(), [&] {
      Values inputs;
      for (const Value input : node->inputs()) {
        const int64_t axis = axes->second[inputs.size()];
        inputs.push_back(parts.contains(input) ? parts.at(input)
                         : axis < 0            ? rebuilt(input)
                                               : pick(rebuilt(input), {rows.picker, axis}));
      }
      Shape dims = node->dims();
      if (node->is(kReshape)) dims[rows.axis] = 1;
      return make(node->op(), inputs, node->attributes(), dims);
    });
  }
  return rebuilt(results);
}

}  // namespace regrad::rewrites
