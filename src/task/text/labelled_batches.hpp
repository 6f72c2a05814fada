#pragma once

#include "model/sources/settings.hpp"
#include "task/task.hpp"

namespace regrad {

/// Reads batches as transformers' models do. The target is "labels", and other keys may come with
/// it. A decoder's labels are its tokens, not yet shifted; after an encoder they stand for its
/// input too.
class LabelledBatches {
 public:
  static constexpr const char* kLabels = "labels";

  /// `kept` are the arrays that a batch may hold for a purpose, beside the model's inputs.
  LabelledBatches(const Model& model, const Task& task, onnx::Names kept = {});

  /// Any other batch stays as it is. The result is valid until the next call. `key` has the labels,
  /// which are then fed as `target`. `isNamed` says that the user has chosen them by name.
  Feed read(Feed batch, const std::string& key, const std::string& target, bool isNamed);
  /// Whether a batch whose target is kLabels is known to stay as it is. It allocates nothing.
  bool isPlain(const Feed& batch) const;

 private:
  void dropSpareArrays(Feed& batch, const std::string& key) const;
  bool areUnshifted(const Tensor& labels, const Tensor& tokens, bool isNamed) const;
  static Tensor shifted(const Tensor& labels);
  Tensor decoderTokensFor(const Tensor& labels);

  Model model_;
  Task task_;
  onnx::Names kept_;
  std::optional<std::shared_ptr<const data::TextModel>>
      text_;  ///< these two are found on first use
  std::optional<Settings> settings_;
  Tensor labels_, tokens_;
};

}  // namespace regrad
