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

/// Those of `possibleAdapters`, but for the weights that are declared to be constants.
std::vector<Module> modulesOf(const File& file, const Architecture& architecture);

}  // namespace regrad::onnx
