#pragma once

#include "data/images/frame.hpp"

namespace regrad::data {

/// The masks of a folder, as the target of a segmenter.
class Masks {
 public:
  /// Reads all of them, since no single one shows what its values mean. It fills in `info`.
  Masks(Paths files, const Frame& input, const DatasetOptions& options, DatasetInfo& info);

  const std::string& name() const { return name_; }
  uint64_t digest() const;

  /// Unset int64 class indices, with the prediction's rank where that has one logit a pixel.
  Tensor newBatch(int64_t rows) const;
  /// Sets row `place` of `batch` to the same view of a mask as of its upright `image`.
  void read(int64_t row, const Image& image, const View& view, Tensor& batch, int64_t place) const;

 private:
  Paths files_;
  std::string name_;
  int64_t height_ = 0, width_ = 0;
  Ints shape_;                          ///< of a row
  bool usesShades_ = false;             ///< of palettes, in place of their indices
  std::map<int32_t, int64_t> classes_;  ///< by value
};

}  // namespace regrad::data
