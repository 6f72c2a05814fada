#pragma once

#include "task/outputs.hpp"
#include "task/task.hpp"

namespace regrad {

/// Finds the loss of a task that has none given: the stored one, or else the one that suits the
/// graph and all the targets that it is shown.
class LossChoice {
 public:
  /// The target is the one array of `batch` that is not an input. `info` is of its dataset.
  LossChoice(const Task& task, const onnx::File& file, const Feed& batch, const DatasetInfo& info);

  /// Whether more targets could change the loss.
  bool isOpen() const;
  void add(const Feed& batch);
  /// The same for a batch that comes after training has begun. Throws if it changes the loss.
  void confirm(const Feed& batch);

  /// What the targets were found not to be, in a form that adds up over ranks.
  std::vector<double> findings() const { return {ruledOut_.begin(), ruledOut_.end()}; }
  void addFindings(std::span<const double> findings);

  Loss loss() const;
  /// For the user, unless the loss was stored.
  std::optional<std::string> remark() const;

 private:
  enum Reading { binary, withinUnit, sharesOnLastAxis, sharesOnSecondAxis, kReadings };
  bool mayBe(Reading reading) const { return !ruledOut_[reading]; }
  Loss::Term term() const;

  Loss stored_;
  std::string target_, tensor_;
  Evidence evidence_ = Evidence::none;
  std::optional<int64_t> ignored_;
  size_t rank_ = 0;        ///< of the target
  bool isOfText_ = false;  ///< whose fields say what the loss is
  bool areIndices_ = false;
  bool areLabels_ = false;  ///< known to be classes, whatever their values
  std::array<bool, kReadings> ruledOut_{};
};

}  // namespace regrad
