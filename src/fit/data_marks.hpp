#pragma once

#include "fit/opened_data.hpp"

// Whether a call of `fit` has the data of the run that it might go on with.

namespace regrad {

/// Whether the run's next batch belongs in its marks.
bool marksNextBatch(const RunRecord& record);
/// Adds the hash of that batch, before its step is recorded.
void markBatch(RunRecord& record, uint64_t digest);

enum class Likeness {
  same,
  other,
  unknown,  ///< the batches differ from pass to pass, as under random augmentation
};

/// Reads again what the run has marked. `whole` is the digest of `data`, and `firstPass` the run's
/// first. With `resumes`, the answer is worth another pass over ready batches.
Likeness compareData(const RunRecord& record, const OpenedData& data, uint64_t whole,
                     Pass firstPass, bool resumes);

}  // namespace regrad
