#pragma once

#include <map>

#include "ir/graph.hpp"

namespace regrad::train {

/// [rows]: the scalar `loss` as it would be if the batch held just that row. It works on the last
/// few nodes alone, back to the sums over the batch, so it serves a loss in the model as well as
/// ours. Whether the terms of those sums are independent is for the caller to see to.
Value lossOfEachRow(Value loss, Dim rows, const std::map<std::string, Value>& feed);

}  // namespace regrad::train
