#include "onnx/format/fields.hpp"

#include "base/error.hpp"

namespace regrad::onnx {
namespace {

struct Nesting {
  Kind parent;
  int field;
  Kind child;
};

constexpr Nesting kNestings[] = {
    {Kind::model, ModelField::graph, Kind::graph},
    {Kind::model, ModelField::trainingInfo, Kind::training},
    {Kind::model, ModelField::functions, Kind::function},
    {Kind::training, TrainingField::initialization, Kind::graph},
    {Kind::training, TrainingField::algorithm, Kind::graph},
    {Kind::function, FunctionField::node, Kind::node},
    {Kind::function, FunctionField::defaults, Kind::attribute},
    {Kind::graph, GraphField::node, Kind::node},
    {Kind::graph, GraphField::initializer, Kind::tensor},
    {Kind::graph, GraphField::sparseInitializer, Kind::sparseTensor},
    {Kind::node, NodeField::attribute, Kind::attribute},
    {Kind::attribute, AttributeField::tensor, Kind::tensor},
    {Kind::attribute, AttributeField::tensors, Kind::tensor},
    {Kind::attribute, AttributeField::graph, Kind::graph},
    {Kind::attribute, AttributeField::graphs, Kind::graph},
    {Kind::attribute, AttributeField::sparseTensor, Kind::sparseTensor},
    {Kind::attribute, AttributeField::sparseTensors, Kind::sparseTensor},
    {Kind::sparseTensor, SparseField::values, Kind::tensor},
    {Kind::sparseTensor, SparseField::indices, Kind::tensor},
};

bool editWithin(Message& message, Kind kind, int depth, Kind target,
                FunctionRef<bool(Message&)> edit) {
  require(depth <= kMostNesting, "its subgraphs nest more than {} deep", kMostNesting);
  bool changed = false;
  for (const Nesting& nesting : kNestings) {
    if (nesting.parent != kind) continue;
    const int inner = depth + (nesting.child == Kind::graph ? 1 : 0);
    changed |= message.editChildren(nesting.field, [&](Message child) -> std::optional<Message> {
      if (!editWithin(child, nesting.child, inner, target, edit)) return std::nullopt;
      return child;
    });
  }
  return (kind == target && edit(message)) || changed;
}

}  // namespace

Message editAll(Message model, Kind kind, FunctionRef<bool(Message&)> edit) {
  editWithin(model, Kind::model, 0, kind, edit);
  return model;
}

}  // namespace regrad::onnx
