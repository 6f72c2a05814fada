#pragma once

#include "ir/graph.hpp"
#include "onnx/format/proto.hpp"

// A list that a loop only appends to is what that loop collects, whatever its length. Its last
// input is then a stack, whose rows are its last members.

namespace regrad::onnx {

inline bool isStacked(Value sequence) { return sequence && sequence.node().has("stacked"); }
/// `sequence`, followed by the rows of `stack`.
Value withStack(Value sequence, Value stack);
/// Any value as it is, but a stacked sequence with an input for each member.
Value withMembersApart(Value value);

/// Whether the body does nothing with the sequence `input` but add one member, and give it as
/// `output`.
bool onlyAppends(const GraphProto& body, size_t input, size_t output);

}  // namespace regrad::onnx
