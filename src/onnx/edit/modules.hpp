#pragma once

#include <string>
#include <vector>

#include "onnx/edit/adapters.hpp"

// The layers of a model as they were before the export, which is how PEFT knows them.

namespace regrad::onnx {

/// What the settings beside a model say of it.
struct Architecture {
  std::string type{};  ///< as transformers has it: "llama"
  bool isEncoderDecoder = false;
};

struct Module {
  std::string path;  ///< "model.layers.0.self_attn.q_proj"; empty where the file does not tell
  /// Where its outputs are computed, in their order. There are several if an exporter has split it.
  std::vector<Adapter> pieces;
  bool isHead = false;
  /// Whether a tool wrote its layer anew, and may have changed the values of parameters.
  bool isRebuilt = false;
  /// Why its adapter would mean something else in PyTorch, or "".
  std::string obstacle{};

  int64_t outputs() const;
};

/// An initializer that holds a parameter of a module.
struct Parameter {
  std::string name;  ///< "classifier.weight"
  std::string initializer;
  bool isTransposed = false;
  bool isShared = false;  ///< whether it is read twice, or another has its name

  std::string module() const { return name.substr(0, name.rfind('.')); }
  /// From the file's order to PyTorch's, or back.
  Tensor turned(const Tensor& value) const;
};

struct Layout {
  /// Those of `possibleAdapters`, but for the weights that are declared to be constants.
  std::vector<Module> modules;
  /// The floating ones whose names the file tells. There are none in a model that was rebuilt.
  std::vector<Parameter> parameters;
};

Layout layoutOf(const File& file, const Architecture& architecture);

}  // namespace regrad::onnx
