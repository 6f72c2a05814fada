#pragma once

#include "fit/metrics.hpp"

// What follows from the options of `fit`.

namespace regrad {

/// `writes` is whether this rank does.
void checkOptions(const FitOptions& options, bool writes);
/// Those that are asked for, and the one that is monitored.
MetricRequest metricsOf(const FitOptions& options);
/// Validation data has the format of the training data, and its weights if it has that column.
DatasetOptions validationOptions(const Data& validation, const DatasetInfo& training);
/// Of the rows, if that is what the validation data is.
std::optional<double> shareOf(const FitOptions& options);
/// What decides the course of a run, and so must be alike on all ranks.
std::string describe(const FitOptions& options);

}  // namespace regrad
