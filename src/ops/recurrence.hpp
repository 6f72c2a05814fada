#pragma once

#include "ir/graph.hpp"

// An LSTM or a GRU over a whole sequence, in the forms that frameworks export: the usual
// activations, and the GRU's reset applied after its product. Time is the first axis, H is the
// hidden size, and the gates are in ONNX's order: 4 for an LSTM, 3 for a GRU.

namespace regrad::ops {

/// (projected[T, N, gates H], weights[gates H, H], bias[4 H], h[N, H], and an LSTM's c[N, H]) ->
/// (h, inner, gates) at each time; "reversed". `inner` is the LSTM's c, or the product that the
/// GRU's reset gate scales, whose own bias is the last quarter of `bias`.
extern const Primitive kRecurrence;
/// (dh, dinner, dgates, weights, gates, inner, memory, first memory) -> (dprojected, dfirst memory,
/// and for a GRU dproduct); "reversed". The memory is what a step keeps a share of: c, or a GRU's
/// h.
extern const Primitive kRecurrenceGrad;

struct Sequences {
  Value h;
  Value c;  ///< of an LSTM
};
/// It is an LSTM if there is a `c`.
Sequences recurrence(Value projected, Value weights, Value bias, Value h, Value c, bool reversed);

/// Of a node of either op.
bool isLstm(const Node& node);

}  // namespace regrad::ops
