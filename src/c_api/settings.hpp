#pragma once

#include "c_api/options.hpp"
#include "regrad/inference.hpp"
#include "regrad/predict.hpp"
#include "regrad/training.hpp"

// The option structs of C++, from the options of C. Each throws on an option that it does not know.

namespace regrad::c_api {

InferenceOptions inferenceOptions(Options options);
TrainingOptions trainingOptions(Options options);
FitOptions fitOptions(Options options);
EvaluateOptions evaluateOptions(Options options);
PredictOptions predictOptions(Options options);

// These take their own options, and leave the rest.

Data dataOf(const Feed& rows, Options& options);
RunOptions runOptions(Options& options);

}  // namespace regrad::c_api
