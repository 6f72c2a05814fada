#pragma once

#include "fit/model_run.hpp"

namespace regrad {

/// As `predict_batches`, for text. `predict` runs the model on a batch of so many rows.
void predictText(ModelRun& job, const PredictOptions& options,
                 const std::function<Predictions(const Feed&, int64_t)>& predict,
                 const std::function<void(const Predictions&)>& take);

}  // namespace regrad
