#pragma once

#include <functional>
#include <optional>
#include <string>

#include "ir/graph.hpp"

// Calls of ordinary functions, for what primitives cannot say: text, and results whose size depends
// on the data. A plan is cut at each. No gradient passes through one, so an op that selects floats
// has the host find the indices, and gathers by them.

namespace regrad::ops {

/// (operands...) -> for each result a handle, and then each of its open sizes
extern const Primitive kHostCall;
extern const Primitive kHostResult;  ///< (handle); dims: the shape

struct HostResult {
  DType dtype;
  std::vector<std::optional<Dim>> shape;  ///< empty entries are for the function to decide
};

/// It may throw an Error, and must give the same results for the same operands. Its results own
/// their memory. It outlives the node that it was made for, so it holds copies of what it needs.
using HostFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>& operands)>;

/// Constant operands give constants at once.
Values hostCall(const std::string& name, const Values& operands,
                const std::vector<HostResult>& results, HostFunction function);

/// Runs a kHostCall node. The tensor for a handle is the result that it stands for.
std::vector<Tensor> runHostCall(const Node& call, const std::vector<Tensor>& operands);

}  // namespace regrad::ops
