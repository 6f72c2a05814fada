#include "fit/data_marks.hpp"

namespace regrad {
namespace {

/// Where a dataset must decode its rows to hash them, so many are read again in seconds.
constexpr int64_t kMostMarkedRows = 4096;

bool hasReadyBatches(const RunRecord& record) { return record.rows == 0; }

bool isMarked(const RunRecord& record, int64_t batch) {
  return hasReadyBatches(record) || batch * record.batchSize < kMostMarkedRows;
}

/// What `DataMarks::firstPass` would be for this data.
uint64_t readFirstPass(const RunRecord& record, const OpenedData& data, Pass pass) {
  // One batch more shows that the data is longer. It may have no end.
  const bool isWhole = !record.history.empty();
  const int64_t most = isWhole ? std::max(record.ends[0] + 1, data.count()) : record.batch;
  pass.isPreview = true;
  data.begin(pass);
  uint64_t sum = 0;
  for (int64_t i = 0; i < most && isMarked(record, i); ++i) {
    const Feed* batch = data.next();
    if (batch == nullptr) break;
    sum += data.digestOf(*batch);
    if (!isWhole && i == 0 && sum != record.marks->firstBatch) break;
  }
  return sum;
}

}  // namespace

bool marksNextBatch(const RunRecord& record) {
  return record.marks && record.history.size() < (hasReadyBatches(record) ? 2U : 1U) &&
         isMarked(record, record.batch);
}

void markBatch(RunRecord& record, uint64_t digest) {
  if (record.steps == 0) record.marks->firstBatch = digest;
  (record.history.empty() ? record.marks->firstPass : record.marks->secondPass) += digest;
}

Likeness compareData(const RunRecord& record, const OpenedData& data, uint64_t whole,
                     Pass firstPass, bool resumes) {
  if (!record.marks) return Likeness::same;  // format version 1 knows only the number of rows
  const DataMarks& marks = *record.marks;
  const bool isReady = hasReadyBatches(record);
  const size_t passes = record.history.size();
  const bool varies = isReady && passes >= 2 && marks.firstPass != marks.secondPass;
  // Between epochs, another number of ranks may bring the same rows in other batches.
  const bool mayBeRecut = resumes && isReady && passes > 0 && record.batch == 0 && !varies;
  if (whole != marks.whole && !mayBeRecut) return Likeness::other;
  if (varies) return Likeness::unknown;

  const uint64_t seen = readFirstPass(record, data, firstPass);
  if (seen == marks.firstPass) return Likeness::same;
  const bool mayVary = resumes && isReady && passes < 2 && whole == marks.whole;
  return mayVary && readFirstPass(record, data, firstPass) != seen ? Likeness::unknown
                                                                   : Likeness::other;
}

}  // namespace regrad
