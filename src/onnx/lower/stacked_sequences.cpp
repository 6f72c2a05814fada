#include "onnx/lower/stacked_sequences.hpp"

#include "onnx/lower/limits.hpp"
#include "ops/ops.hpp"

namespace regrad::onnx {

Value withStack(Value sequence, Value stack) {
  Values inputs = sequence.node().inputs();
  inputs.push_back(stack);
  return make(ops::kSequence, inputs, {{"dtype", sequence.dtype()}, {"stacked", int64_t{1}}});
}

Value withMembersApart(Value value) {
  if (!isStacked(value)) return value;
  Values members = value.node().inputs();
  const Value stack = members.back();
  members.pop_back();
  const int64_t count = stack.dim(0).get();
  require(count <= kMostUnrolled, "it takes apart a sequence of more than {} members",
          kMostUnrolled);
  for (int64_t i = 0; i < count; ++i)
    members.push_back(ops::squeeze(ops::sliceAxis(stack, 0, i, 1), {0}));
  return ops::sequenceOf(value.graph(), members, value.dtype());
}

bool onlyAppends(const GraphProto& body, size_t input, size_t output) {
  Names names = {body.inputs.at(input).name};  // of the sequence, as it is passed on
  const auto isIt = [&](const std::string& name) { return std::ranges::count(names, name) > 0; };
  int appended = 0;
  for (const NodeProto& node : body.nodes) {
    if (std::ranges::none_of(node.inputs, isIt) && std::ranges::none_of(node.captures, isIt))
      continue;
    const bool appends =
        node.is("SequenceInsert") && (node.inputs.size() == 2 || node.inputs.back().empty());
    if ((!appends && !node.is("Identity")) || node.inputs[0] != names.back()) return false;
    appended += appends ? 1 : 0;
    names.push_back(node.outputs.at(0));
  }
  return appended == 1 && body.outputs.at(output).name == names.back() &&
         std::ranges::count_if(body.outputs, isIt, &ValueInfo::name) == 1;
}

}  // namespace regrad::onnx
