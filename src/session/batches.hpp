#pragma once

#include <memory>
#include <optional>

#include "regrad/fit.hpp"

namespace regrad::session {

/// One pass over data.
struct Pass {
  /// In training: decides the order of rows, and whatever a Dataset draws.
  std::optional<uint64_t> seed{};
  bool shuffle = false;
  int64_t first = 0;  ///< the batches to skip
};

/// The batches of any kind of Data. The last of a pass may be short.
class Batches {
 public:
  virtual ~Batches() = default;

  /// Both are 0 where the data does not say, as ready batches never do of their rows.
  virtual int64_t rows() const { return 0; }
  virtual int64_t count() const = 0;

  virtual void begin(const Pass& pass) = 0;
  /// It is valid until the next call. Null at the end of the pass.
  virtual const Feed* next() = 0;
};

/// Borrows `data`, which must not be a path. Throws unless it has rows, as many in each array.
std::unique_ptr<Batches> batchesOf(const Data& data, int64_t size);

/// A seed for item `index` of whatever `seed` stands for.
uint64_t seedFor(uint64_t seed, int64_t index);

}  // namespace regrad::session
