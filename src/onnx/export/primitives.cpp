#include "onnx/export/writer.hpp"
#include "onnx/lower/stacked_sequences.hpp"
#include "ops/ops.hpp"

// How each primitive is said in ONNX. A composite that is not listed is written as its definition.

namespace regrad::onnx {
namespace {

using namespace ops;

Value list(const Node& node, const Shape& dims) { return tensorOf(node.graph(), dims); }

/// Writes `op`, with the node's type, where the first `count` inputs are cast to a common type.
Value inCommonType(const Node& node, Writer& writer, std::string op, Values inputs, size_t count,
                   Writer::AttributeList attributes = {}) {
  for (Value& x : std::span(inputs).first(count)) x = cast(x, commonType(x.dtype()));
  const Type type{commonType(node.dtype()), node.shape()};
  return cast(writer.writeOne(std::move(op), inputs, type, std::move(attributes)), node.dtype());
}

Value exportConstant(const Node& node, Writer& writer) {
  return writer.writeOne("Constant", {}, node.types()[0],
                         {attributeOf("value", node.get<Tensor>("value"))});
}

Value exportIota(const Node& node, Writer& writer) {
  Graph& graph = node.graph();
  return writer.writeOne("Range", {graph.scalar(0), graph.scalar(node.dims()[0]), graph.scalar(1)},
                         node.types()[0]);
}

/// A bijection of numbers of 32 bits, in which each bit of the result depends on all.
Value scrambled(Value x) {
  const auto low = [](Value y) { return y & y.graph().scalar(0xFFFFFFFF); };
  const auto folded = [](Value y, int64_t divisor) {
    return apply(Scalar::bitXor, {y, y / divisor});
  };
  x = low(folded(low(x), 1 << 16) * 0x21F0AAAD);
  return folded(low(folded(x, 1 << 15) * 0x735A2D97), 1 << 15);
}

/// The way back through a loop repeats its trips, and a runtime's generator would give other
/// numbers then. So those in a loop are a hash of their place and of a key, which is drawn ahead.
Value exportRandom(const Node& node, Writer& writer) {
  if (node.has("in_loop")) {
    writer.need(18, "a derivative through a loop that draws random numbers");
    const auto word = [&](int64_t i) { return reshape(sliceAxis(node.input(0), 0, i, 1), {}); };
    const Value first = scrambled(word(0));
    const Value second = scrambled(scrambled(first + word(1)) + node.integer("stream"));
    const Value places = reshape(iota(node.graph(), countOf(node.shape())), node.shape());
    return cast(scrambled(scrambled(places + first) + second) / 256, DType::float32) * 0x1p-24;
  }
  return writer.writeOne("RandomUniformLike", {zerosLike(node.output())}, node.types()[0]);
}

/// Without allowzero, a size of 0 stands for the input's own.
Value writeReshape(Value x, const Shape& shape, Writer& writer) {
  const bool isEmpty = std::ranges::count(shape, Dim(0)) > 0;
  if (isEmpty) writer.need(14, "Reshape to an empty tensor");
  Writer::AttributeList attributes;
  if (writer.opset() >= 14 && (isEmpty || !isStatic(shape))) {
    attributes.push_back(attributeOf("allowzero", 1));
  }
  return writer.writeOne("Reshape", {x, tensorOf(x.graph(), shape)}, {x.dtype(), shape},
                         attributes);
}

Value exportReshape(const Node& node, Writer& writer) {
  return writeReshape(node.input(0), node.shape(), writer);
}

Value exportTranspose(const Node& node, Writer& writer) {
  const Ints& perm = node.ints("perm");
  if (const Value inner = writer.spelling(node.input(0)); inner && inner.is(kTranspose)) {
    return transpose(inner.operand(0), permuted(inner.node().ints("perm"), perm));
  }
  return writer.writeOne("Transpose", node.inputs(), node.types()[0], {attributeOf("perm", perm)});
}

Value exportBroadcast(const Node& node, Writer& writer) {
  const Values inputs = {node.input(0), list(node, node.shape())};
  if (node.dtype() == DType::bfloat16) return inCommonType(node, writer, "Expand", inputs, 1);
  return writer.writeOne("Expand", inputs, node.types()[0]);
}

/// A step that is never taken may be as large as int64 allows.
int64_t tamed(int64_t step) { return std::clamp<int64_t>(step, -INT32_MAX, INT32_MAX); }

Value exportSlice(const Node& node, Writer& writer) {
  const Value x = node.input(0);
  Shape starts, ends, axes, steps;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim start = node.is(kSlice) ? node.dims()[axis] : 0;
    const Dim size = node.shape()[axis];
    const int64_t step = tamed(node.ints("steps")[axis]);
    if (start == 0 && size == x.dim(axis) && step == 1) continue;
    const Dim end = start + size * step;
    starts.push_back(start);
    // A negative end would count from the back.
    ends.push_back(step > 0 ? end : ifEqual(size, 0, start, ifLess(end, 0, -INT64_MAX, end)));
    axes.push_back(axis);
    steps.push_back(step);
  }
  if (axes.empty()) return x;
  return writer.writeOne(
      "Slice", {x, list(node, starts), list(node, ends), list(node, axes), list(node, steps)},
      node.types()[0]);
}

/// `x` with `step` - 1 zeros between neighbours along `axis`, to a length of at most `most`.
Value spread(Value x, int64_t axis, int64_t step, Dim most) {
  const Dim count = x.dim(axis);
  const Dim gap = minDim(step, maxDim(most, 1));
  const Value column = unsqueeze(x, {axis + 1});
  Shape shape = column.shape();
  shape[axis + 1] = gap;
  const Value padded = pad(column, Shape(shape.size(), 0), shape, Ints(shape.size(), 1));
  shape = x.shape();
  shape[axis] = count * gap;
  return sliceAxis(reshape(padded, shape), axis, 0, maxDim((count - 1) * gap + 1, 0));
}

Value exportPad(const Node& node, Writer& writer) {
  Value x = node.input(0);
  Shape before = node.dims(0, 2);
  Shape after;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t step = tamed(node.ints("steps")[axis]);
    if (std::abs(step) > 1) x = spread(x, axis, std::abs(step), node.shape()[axis]);
    if (step < 0) {
      x = reverse(x, axis);
      before[axis] = before[axis] + 1 - x.dim(axis);
    }
    // Where nothing is placed, the start may be anywhere.
    before[axis] = maxDim(minDim(before[axis], node.shape()[axis] - x.dim(axis)), 0);
    after.push_back(node.shape()[axis] - x.dim(axis) - before[axis]);
  }
  return inCommonType(node, writer, "Pad", {x, list(node, joined(before, after))}, 1);
}

Value exportConcat(const Node& node, Writer& writer) {
  return writer.writeOne("Concat", node.inputs(), node.types()[0],
                         {attributeOf("axis", node.integer("axis"))});
}

Value exportGather(const Node& node, Writer& writer) {
  const int64_t axis = node.integer("axis");
  const Value indices = node.input(1);
  const bool isList =
      alongAxis(iota(node.graph(), indices.dim(axis)), axis, indices.rank()).shape() ==
      indices.shape();
  const Value picks =
      isList ? reshape(indices, {indices.dim(axis)}) : broadcast(indices, node.shape());
  return writer.writeOne(isList ? "Gather" : "GatherElements", {node.input(0), picks},
                         node.types()[0], {attributeOf("axis", axis)});
}

Value exportScatter(const Node& node, Writer& writer) {
  constexpr std::array kReductions = {"none", "add", "mul", "min", "max"};
  const Combine combine = combineOf(node);
  Writer::AttributeList attributes = {attributeOf("axis", node.integer("axis"))};
  Type type = node.types()[0];
  if (combine != Combine::replace) {
    const std::string reduction = kReductions[static_cast<size_t>(combine)];
    writer.need(combine < Combine::min ? 16 : 18, "ScatterElements with reduction " + reduction);
    attributes.push_back(attributeOf("reduction", reduction));
    type.dtype = type.dtype == DType::float16 ? DType::float32 : commonType(type.dtype);
  }
  const Value updates = cast(node.input(2), type.dtype);
  const Values inputs = {cast(node.input(0), type.dtype), broadcast(node.input(1), updates.shape()),
                         updates};
  return cast(writer.writeOne("ScatterElements", inputs, type, attributes), node.dtype());
}

Value exportReduce(const Node& node, Writer& writer) {
  const std::string op = node.is(kSum)       ? "ReduceSum"
                         : node.is(kProduct) ? "ReduceProd"
                         : node.is(kMax)     ? "ReduceMax"
                                             : "ReduceMin";
  const Ints& axes = node.ints("axes");
  if (writer.opset() < (node.is(kSum) ? 13 : 18)) {
    return inCommonType(node, writer, op, node.inputs(), 1, {attributeOf("axes", axes)});
  }
  return inCommonType(node, writer, op, {node.input(0), list(node, shapeOf(axes))}, 1);
}

/// The axes to add up along are found at run time: those on which the shapes differ.
Value exportSumTo(const Node& node, Writer& writer) {
  writer.need(13, "ReduceSum over computed axes");
  const Value x = node.input(0);
  const Value differs = ~equal(list(node, x.shape()), list(node, node.shape()));
  const Value axes = writer.writeOne("Compress", {iota(node.graph(), x.rank()), differs},
                                     {DType::int64, {x.rank()}}, {attributeOf("axis", 0)});
  const Value sums = inCommonType(node, writer, "ReduceSum", {x, axes}, 1,
                                  {attributeOf("noop_with_empty_axes", 1)});
  return writeReshape(sums, node.shape(), writer);
}

Value exportArgMax(const Node& node, Writer& writer) {
  Writer::AttributeList attributes = {attributeOf("axis", node.integer("axis"))};
  if (node.integer("last") != 0) {
    writer.need(12, "ArgMax with select_last_index");
    attributes.push_back(attributeOf("select_last_index", 1));
  }
  return inCommonType(node, writer, node.integer("least") != 0 ? "ArgMin" : "ArgMax", node.inputs(),
                      1, attributes);
}

Value exportCumSum(const Node& node, Writer& writer) {
  if (node.dtype() == DType::float16) writer.need(14, "CumSum of float16");
  return inCommonType(node, writer, "CumSum",
                      {node.input(0), node.graph().scalar(node.integer("axis"))}, 1,
                      {attributeOf("exclusive", node.integer("exclusive")),
                       attributeOf("reverse", node.integer("reversed"))});
}

Value exportArgSort(const Node& node, Writer& writer) {
  const Value x = cast(node.input(0), commonType(node.input(0).dtype()));
  const int64_t axis = node.integer("axis");
  return writer.write(
      "TopK", {x, list(node, node.dims())}, {{x.dtype(), node.shape()}, node.types()[0]},
      {attributeOf("axis", axis), attributeOf("largest", node.integer("descending"))})[1];
}

Value exportMatmul(const Node& node, Writer& writer) {
  return inCommonType(node, writer, "MatMul", node.inputs(), 2);
}

Value exportSoftmax(const Node& node, Writer& writer) {
  return inCommonType(node, writer, node.is(kSoftmax) ? "Softmax" : "LogSoftmax", node.inputs(), 1,
                      {attributeOf("axis", -1)});
}

Value exportCheck(const Node& node, Writer&) { return node.input(0); }

Value exportSequence(const Node& node, Writer& writer) {
  if (isStacked(node.output())) return withMembersApart(node.output());
  if (!node.inputs().empty())
    return writer.writeOne("SequenceConstruct", node.inputs(), node.types()[0]);
  return writer.writeOne("SequenceEmpty", {}, node.types()[0],
                         {attributeOf("dtype", static_cast<int64_t>(node.dtype()))});
}

Values exportScan(const Node& node, Writer& writer) {
  if (!tripsOf(node).isStatic()) writer.need(14, "a Loop that may take no trips");
  Graph& graph = node.graph();
  const ScanBody& body = bodyOf(node);
  Values inputs = body.split(node.inputs()).state;
  const size_t states = inputs.size();
  const Value starts = body.options.stops ? inputs[0] : graph.scalar(1, DType::boolean);
  inputs.insert(inputs.begin(), {graph.scalar(node.dims()[0]), starts});
  Values results =
      writer.write("Loop", inputs, node.types(), {attributeOf("body", writer.writeBody(node))});
  // With no trips, a runtime cannot know the shape of what was not collected.
  for (Value& stack : std::span(results).subspan(states)) {
    stack = writeReshape(stack, stack.shape(), writer);
  }
  return results;
}

/// A gradient needs the indices, which the model's own Unique may not give.
Values exportUnique(const Node& call, Writer& writer) {
  // The writer needs no shapes here: each result is a handle, to which kHostResult gives one.
  const Type handle{DType::int64, {}};
  const int64_t sorted = call.input(1).constant()->item<bool>() ? 1 : 0;
  const Values found =
      writer.write("Unique", {call.input(0)}, {call.input(0).type(), handle, handle, handle},
                   {attributeOf("axis", int64_t{0}), attributeOf("sorted", sorted)});
  const Value count = writer.writeOne("Size", {found[1]}, handle);
  return {found[1], count, found[2], found[3], count};
}

Value exportHostResult(const Node& node, Writer& writer) {
  return writer.writeOne("Identity", {node.input(0)}, node.types()[0]);
}

constexpr std::pair<const Primitive*, Value (*)(const Node&, Writer&)> kExporters[] = {
    {&kConstant, exportConstant},
    {&kIota, exportIota},
    {&kRandom, exportRandom},
    {&kReshape, exportReshape},
    {&kTranspose, exportTranspose},
    {&kBroadcast, exportBroadcast},
    {&kSlice, exportSlice},
    {&kSubsample, exportSlice},
    {&kPad, exportPad},
    {&kConcat, exportConcat},
    {&kGather, exportGather},
    {&kScatter, exportScatter},
    {&kSum, exportReduce},
    {&kProduct, exportReduce},
    {&kMax, exportReduce},
    {&kMin, exportReduce},
    {&kSumTo, exportSumTo},
    {&kArgMax, exportArgMax},
    {&kCumSum, exportCumSum},
    {&kArgSort, exportArgSort},
    {&kMatmul, exportMatmul},
    {&kSoftmax, exportSoftmax},
    {&kLogSoftmax, exportSoftmax},
    {&kCheck, exportCheck},
    {&kSequence, exportSequence},
    {&kHostResult, exportHostResult},
};

}  // namespace

Values exportNode(const Node& node, Writer& writer) {
  if (node.op().scalar) return {exportElementwise(node, writer)};
  if (node.is(kScan)) return exportScan(node, writer);
  if (node.is(kHostCall) && node.text("name") == "Unique" && node.inputs().size() == 2)
    return exportUnique(node, writer);
  for (const auto& [op, exporter] : kExporters) {
    if (node.is(*op)) return {exporter(node, writer)};
  }
  for (const Primitive* op :
       {&kConv, &kConvInputGrad, &kConvFilterGrad, &kMaxPool, &kSumPool, &kSumPoolGrad}) {
    if (node.is(*op)) return exportWindow(node, writer);
  }
  if (node.op().expand != nullptr) return node.op().expand(node);
  throw NotWritable(fmt::format("standard ops cannot say what {} computes",
                                node.origin() ? *node.origin() : std::string(node.op().name)));
}

}  // namespace regrad::onnx
