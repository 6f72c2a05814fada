#include "ops/batch.hpp"

#include "ops/dims.hpp"
#include "ops/movement.hpp"

namespace regrad::ops {
namespace {

bool startsWithOne(const Shape& shape) { return !shape.empty() && shape[0] == 1; }

bool hasOneRow(const Node& node) {
  return std::ranges::all_of(node.types(), startsWithOne, &Type::shape) &&
         std::ranges::all_of(node.inputs(), startsWithOne, &Value::shape);
}

/// `shape` with `parts` in the place of `axis`.
Shape split(const Shape& shape, int64_t axis, const Shape& parts) {
  return joined(joined(subShape(shape, 0, axis), parts),
                subShape(shape, axis + 1, std::ssize(shape)));
}

}  // namespace

Lifted::Lifted(const Node& node, const Batch& batch, bool firstAxisIsFree)
    : node_(node), batch_(batch), added_(firstAxisIsFree && hasOneRow(node) ? 0 : 1) {}

Value Lifted::input(size_t i) const {
  const Value own = node_.input(i);
  const Value members = batch_.members[i];
  return members ? reshape(members, shape(own.shape())) : reshape(own, list(own.shape(), 1));
}

Value Lifted::whole(size_t i) const { return broadcast(input(i), shape(node_.input(i).shape())); }

Values Lifted::wholes() const {
  Values values;
  for (size_t i = 0; i < node_.inputs().size(); ++i) values.push_back(whole(i));
  return values;
}

Ints Lifted::axes(Ints own) const {
  for (int64_t& each : own) each = axis(each);
  return own;
}

Values batchElementwise(const Node& node, const Batch& batch) {
  const int64_t rank = std::ssize(node.shape()) + (startsWithOne(node.shape()) ? 0 : 1);
  Values operands = node.inputs();
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!batch.members[i] && operands[i].rank() == 0) continue;
    Shape shape = joined(Shape(rank - operands[i].rank(), 1), operands[i].shape());
    if (batch.members[i]) shape[0] = batch.size;
    operands[i] = reshape(batch.members[i] ? batch.members[i] : operands[i], shape);
  }
  return node.graph().add(node.op(), operands, node.attributes());
}

Values batchRows(const Node& node, const Batch& batch) {
  const Lifted lifted(node, batch, node.shape().size() > 1);
  return node.graph().add(node.op(), lifted.wholes(), node.attributes());
}

Values batchAlongAxis(const Node& node, const Batch& batch) {
  const Lifted lifted(node, batch, node.integer("axis") != 0);
  Attributes attributes = node.attributes();
  for (auto& [name, value] : attributes) {
    if (name == "axis") value = lifted.axis(node.integer("axis"));
  }
  Values inputs = lifted.wholes();
  // Indices stretch by themselves.
  if (inputs.size() > 1 && !node.is(kConcat)) inputs[1] = lifted.input(1);
  return node.graph().add(node.op(), inputs, attributes, node.dims());
}

Value foldInto(Value members, Dim size, const Shape& own, int64_t axis, int64_t groups) {
  const Shape folded = split(own, axis, {size * own[axis]});
  if (axis == 0 && groups == 1) return reshape(members, folded);
  const Shape apart = joined({size}, split(own, axis, {groups, floorDiv(own[axis], groups)}));
  return reshape(moveAxis(reshape(members, apart), 0, axis + 1), folded);
}

Value unfoldFrom(Value folded, Dim size, const Shape& own, int64_t axis, int64_t groups) {
  if (axis == 0 && groups == 1) return folded;
  const Shape apart = split(own, axis, {groups, size, floorDiv(own[axis], groups)});
  return moveAxis(reshape(folded, apart), axis + 1, 0);
}

}  // namespace regrad::ops
