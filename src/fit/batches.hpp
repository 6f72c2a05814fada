#pragma once

#include <algorithm>
#include <memory>
#include <optional>

#include "model/time_axis.hpp"
#include "runtime/feed.hpp"
#include "task/reading.hpp"

namespace regrad {

/// One pass over data.
struct Pass {
  /// In training: decides the order of rows, and whatever a Dataset draws.
  std::optional<uint64_t> seed{};
  bool shuffle = false;
  int64_t first = 0;        ///< the batches to skip
  bool mayBeShort = false;  ///< whether the data may have fewer than that, as one rank's may
  /// Whether it only looks ahead. The next pass that does not then goes on with this one, so that a
  /// Loader that gives its batches once, or in a new order each time, loses none.
  bool isPreview = false;
  bool inAnyOrder = false;  ///< whether rows may be grouped by length, though they are not shuffled
};

/// The part of each batch of rows that one of several ranks takes. An empty one is an empty Feed.
struct Split {
  int64_t rank = 0;
  int64_t ranks = 1;
  /// A last batch of fewer rows joins the one before it, where that has enough.
  int64_t leastRows = 1;

  /// Where the part of `rank` begins among so many rows. The first ranks get the spare ones.
  int64_t begin(int64_t rows) const { return rank * (rows / ranks) + std::min(rank, rows % ranks); }
  int64_t size(int64_t rows) const { return rows / ranks + (rank < rows % ranks ? 1 : 0); }
};

/// The batches of any kind of Data. The last of a pass may be short.
class Batches {
 public:
  virtual ~Batches() = default;

  /// Both are 0 where the data does not say, as ready batches never do of their rows.
  virtual int64_t rows() const { return 0; }
  virtual int64_t count() const = 0;

  /// A hash of what is known without a pass: all of what is stored, or else the count of batches.
  /// It comes before the first pass.
  virtual uint64_t digest() const = 0;

  /// Whether each pass gives the same targets, and has an end.
  virtual bool isStored() const { return true; }

  virtual void begin(const Pass& pass) = 0;
  /// It is valid until the next call. Null at the end of the pass.
  virtual const Feed* next() = 0;
};

/// Borrows `read`. Throws unless it has rows, as many in each array. Of those it takes the listed
/// ones, or else all.
std::unique_ptr<Batches> batchesOf(const ReadData& read, int64_t size, Split split = {},
                                   const Ints& rows = {});

/// Sorts each run of `window` rows by their lengths. Rows of one length keep their order.
void groupByLength(const Dataset& dataset, std::span<int64_t> rows, int64_t window);

/// The rows to train on, and a random `share` of all, at least one, to validate on.
std::array<Ints, 2> holdOut(int64_t rows, double share, uint64_t seed);

/// Why the model's arrays cannot be cut or shuffled by rows; empty where they can.
std::string whyNotByRows(const onnx::File& file);

/// The sum of a hash of each row; of the whole batch, where its arrays have no rows in common.
uint64_t digestOfBatch(const Feed& batch);

/// A seed for item `index` of whatever `seed` stands for.
uint64_t seedFor(uint64_t seed, int64_t index);

}  // namespace regrad
