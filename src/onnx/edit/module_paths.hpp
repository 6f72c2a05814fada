#pragma once

#include <map>
#include <string>
#include <string_view>

#include "onnx/format/file.hpp"

// The traces that exporters leave of the module, such as model.layers.0.mlp.up_proj, that each
// layer was made from.

namespace regrad::onnx {

/// Whether `name` is the path, or its end from a dot on.
bool namesModule(std::string_view name, std::string_view path);

/// The path in a name such as /model/layers.0/mlp/up_proj/MatMul, or "" if it has another form.
std::string scopePath(const std::string& name);

/// The parameter that an initializer is named after, such as fc.bias, or "".
std::string parameterNamed(const std::string& initializer);

class ModulePaths {
 public:
  explicit ModulePaths(const File& file);

  /// Of a layer, which `stored` holds, and which multiplies by `weight`. "" where none is left.
  std::string of(const Message& stored, const NodeProto& layer, const std::string& weight) const;

 private:
  std::map<std::string, std::string> foldedFrom_;  ///< the module, by the tensor made of its weight
};

}  // namespace regrad::onnx
