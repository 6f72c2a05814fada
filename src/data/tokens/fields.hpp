#pragma once

#include "data/tokens/records.hpp"

namespace regrad::data {

/// The task that the first record's fields stand for, and the fields that it reads. With no target
/// they are what the model predicts from. Throws unless the model can take that task.
Preprocessing::Text chooseFields(const Record& first, const DatasetOptions& options);

}  // namespace regrad::data
