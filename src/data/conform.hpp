#pragma once

#include <optional>

#include "base/ints.hpp"
#include "regrad/model.hpp"

namespace regrad::data {

/// `shape`, if its rows suit `wanted`; or what it becomes, where the rows differ only by axes of
/// size 1 or by flattening. The first axis is left to the session.
std::optional<Ints> suitedShape(const Ints& shape, const TensorInfo& wanted);

/// How many values a row has, if the model fixes that.
std::optional<int64_t> rowSize(const TensorInfo& info);

/// Whether an array of that shape is all that its input takes, and so goes with each batch: a flag,
/// say, beside arrays of which the longest has `rows`.
bool lacksRows(const Ints& shape, const std::string& name, const std::vector<TensorInfo>& inputs,
               int64_t rows);

/// The type and shape in which a loss on `prediction` takes a target that is stored like this.
TensorInfo wantedTarget(DType dtype, const Ints& shape, const TensorInfo& prediction);

}  // namespace regrad::data
