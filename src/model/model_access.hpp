#pragma once

#include <memory>
#include <utility>

#include "onnx/format/file.hpp"
#include "regrad/model.hpp"

namespace regrad {

/// The way from a Model to its file and back, which the public interface keeps closed.
struct ModelAccess {
  static const onnx::File& file(const Model& model) { return *model.file_; }
  static Model wrap(std::shared_ptr<const onnx::File> file) { return Model(std::move(file)); }
};

}  // namespace regrad
