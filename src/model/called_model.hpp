#pragma once

#include "onnx/format/file.hpp"
#include "onnx/format/parts.hpp"

namespace regrad {

/// A model as `Builder::call` puts it into another.
class CalledModel {
 public:
  CalledModel(const Model& model, std::string name, bool train);

  /// With an initializer for each parameter, and in inference mode if it is frozen.
  const onnx::File& file() const { return *file_; }
  const onnx::Part& part() const { return part_; }
  /// Whether `other` has the same nodes and values.
  bool isSameAs(const Model& other) const;

  /// Under the part's names, and sharing the model's bytes. Each says whether it trains, since the
  /// evidence for that stays behind.
  std::vector<onnx::Message> initializers() const;

 private:
  Model source_;
  std::shared_ptr<const onnx::File> file_;
  onnx::Part part_;
};

}  // namespace regrad
