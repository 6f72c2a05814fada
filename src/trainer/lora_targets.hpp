#pragma once

#include "onnx/edit/modules.hpp"
#include "trainer/trained_model.hpp"

namespace regrad {

/// The target for all modules but the head.
constexpr const char* kAllLinear = "all-linear";

/// Whether it has no rank, alpha or targets of the user's, so that an adapter may bring its own.
bool isLeftOpen(const LoRA& lora);

/// By the config.json or genai_config.json beside the file that the model was loaded from.
onnx::Architecture architectureOf(const onnx::File& file);

/// The adapters that `lora` asks for, with their ranks and scales, in the order of their layers.
std::vector<onnx::Adapter> chooseAdapters(const onnx::File& file, const LoRA& lora,
                                          const StoredChoice* stored);

}  // namespace regrad
