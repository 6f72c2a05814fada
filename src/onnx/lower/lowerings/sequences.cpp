#include "onnx/lower/limits.hpp"
#include "onnx/lower/lowerings/joining.hpp"
#include "onnx/lower/stacked_sequences.hpp"
#include "ops/scan.hpp"

// Sequences and optionals exist only while lowering (see ops/containers.hpp).

namespace regrad::onnx {
namespace {

const Values& membersOf(const OnnxNode& node) { return node.input(0).node().inputs(); }

Value withMembers(const OnnxNode& node, const Values& members) {
  return sequenceOf(node.graph(), members, node.input(0).dtype());
}

/// Input `i` as a place in the sequence of at most `last`, which is also the default.
int64_t position(const OnnxNode& node, size_t i, int64_t last) {
  const int64_t length = std::ssize(membersOf(node));
  const int64_t given = node.input(i) ? intsOf(node.scalarInput(i))[0] : last;
  require(given >= -length && given <= last, "position {} is outside a sequence of {}", given,
          length);
  return given < 0 ? given + length : given;
}

Value empty(const OnnxNode& node) {
  return sequenceOf(node.graph(), {}, node.dtype("dtype", DType::float32));
}

Value construct(const OnnxNode& node) { return withMembers(node, node.inputs()); }
Value length(const OnnxNode& node) { return node.graph().scalar(std::ssize(membersOf(node))); }

Value at(const OnnxNode& node) {
  return membersOf(node)[position(node, 1, std::ssize(membersOf(node)) - 1)];
}

Value insert(const OnnxNode& node) {
  Values members = membersOf(node);
  members.insert(members.begin() + position(node, 2, std::ssize(members)), node.input(1));
  return withMembers(node, members);
}

Value erase(const OnnxNode& node) {
  Values members = membersOf(node);
  members.erase(members.begin() + position(node, 1, std::ssize(members) - 1));
  return withMembers(node, members);
}

Value concatenate(const OnnxNode& node) {
  Values parts = membersOf(node);
  const int64_t axis = node.integer("axis");
  const Value stack = isStacked(node.input(0)) ? parts.back() : Value();
  if (stack) parts.pop_back();
  if (node.flag("new_axis")) {
    for (Value& part : parts) part = unsqueeze(part, {axis});
    if (stack) parts.push_back(moveAxis(stack, 0, axis));
  } else if (stack) {
    parts.push_back(joinedRows(stack, axis));
  }
  return joinParts(parts, axis);
}

/// A vector gives the size of each part, and a scalar that of all but the last.
Value split(const OnnxNode& node) {
  const Value x = node.input(0);
  const Value given = node.input(1);
  const int64_t axis = node.axis(0);
  Shape sizes = given && given.rank() > 0 ? *node.list("split", 1) : Shape();
  if (!given || given.rank() == 0) {
    const int64_t each = given ? intsOf(given)[0] : 1;
    require(each > 0, "the size of a part must be positive, not {}", each);
    require(x.dim(axis).get() / each <= kMostUnrolled, "it makes more than {} parts",
            kMostUnrolled);
    for (int64_t left = x.dim(axis).get(); left > 0; left -= each)
      sizes.push_back(std::min(each, left));
  }
  Values parts;
  Dim start = 0;
  for (const Dim size : sizes) {
    const Value part = sliceAxis(x, axis, start, size);
    parts.push_back(given || node.flag("keepdims", true) ? part : squeeze(part, {axis}));
    start = start + size;
  }
  if (!mayEqual(start, x.dim(axis))) {
    fail("parts of {} do not add up to axis {} of {}", toString(sizes), axis, toString(x.shape()));
  }
  return withMembers(node, parts);
}

/// The body gets one member of each sequence, and each tensor whole.
Values mapOver(const OnnxNode& node) {
  const GraphProto& body = node.subgraph("body");
  const size_t count = membersOf(node).size();
  std::vector<Values> outputs(body.outputs.size());
  for (size_t i = 0; i < count; ++i) {
    Values arguments = node.inputs();
    for (Value& argument : arguments) {
      if (!argument.is(kSequence)) continue;
      require(argument.node().inputs().size() == count, "its sequences differ in length");
      argument = argument.operand(i);
    }
    const Values results = node.context().lowerBody(body, arguments);
    for (size_t j = 0; j < results.size(); ++j) outputs[j].push_back(results[j]);
  }
  Values results;
  for (size_t j = 0; j < outputs.size(); ++j) {
    const DType dtype = count > 0 ? outputs[j][0].dtype() : body.outputs[j].dtype;
    results.push_back(sequenceOf(node.graph(), outputs[j], dtype));
  }
  return results;
}

bool holdsSomething(const OnnxNode& node) { return node.input(0) && !node.input(0).is(kNone); }

Value optional(const OnnxNode& node) { return node.input(0) ? node.input(0) : none(node.graph()); }

Value hasElement(const OnnxNode& node) {
  return node.graph().scalar(holdsSomething(node) ? 1 : 0, DType::boolean);
}

Value getElement(const OnnxNode& node) {
  require(holdsSomething(node), "the optional holds nothing");
  return node.input(0);
}

constexpr Op kOps[] = {
    {"SequenceEmpty", 11, empty, "| dtype: all string bf16", "dtype:int"},
    {"SequenceConstruct", 11, construct, "T* | T: all string bf16"},
    {"SequenceLength", 11, length, "sequence"},
    {"SequenceAt", 11, at, "sequence index"},
    {"SequenceInsert", 11, insert, "sequence T index? | T: all string bf16"},
    {"SequenceErase", 11, erase, "sequence index?"},
    {"ConcatFromSequence", 11, concatenate, "sequence", "axis:int! new_axis:int"},
    {"SplitToSequence", 11, split, "T index? | T: all string bf16@24", "axis:int keepdims:int"},
    {"SequenceMap", 17, mapOver, "sequence any* -> *", "body:graph!"},
    {"Optional", 15, optional, "any?", "type:type_proto"},
    {"OptionalHasElement", 15, hasElement, "any?"},
    {"OptionalGetElement", 15, getElement, "any"},
};

}  // namespace

OpTable sequenceOps() { return kOps; }

}  // namespace regrad::onnx
