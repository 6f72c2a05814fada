#pragma once

#include "ir/graph.hpp"

// ONNX's values that are not tensors. Each is a node that only lists its parts: lowerings take it
// apart again, so no pattern, gradient or plan ever sees one. An optional that holds something is
// that thing.

namespace regrad::ops {

extern const Primitive kSequence;  ///< (members...); "dtype"
extern const Primitive kMap;       ///< (keys[n], values[n])
extern const Primitive kMapRows;   ///< (keys[n], values[rows, n]): a sequence of maps
extern const Primitive kNone;

inline bool isContainer(Value value) {
  return value.is(kSequence) || value.is(kMap) || value.is(kMapRows) || value.is(kNone);
}

Value sequenceOf(Graph& graph, const Values& members, DType dtype);
inline Value mapOf(Value keys, Value values) { return make(kMap, {keys, values}); }
inline Value mapRowsOf(Value keys, Value values) { return make(kMapRows, {keys, values}); }
inline Value none(Graph& graph) { return graph.add(kNone, {})[0]; }

/// Appends the tensors in `value`, which may be one itself, depth first.
void appendLeaves(Value value, Values& leaves);

}  // namespace regrad::ops
