#pragma once

#include "trainer/checkpoint.hpp"

// The folders in which Hugging Face's PEFT keeps a LoRA adapter.

namespace regrad {

constexpr const char* kPeftConfig = "adapter_config.json";
constexpr const char* kPeftTensors = "adapter_model.safetensors";
/// A tensor's key is this and its name in the PyTorch model.
constexpr std::string_view kPeftPrefix = "base_model.model.";

struct PeftFiles {
  std::string config;
  Tensors tensors;

  /// Makes the folder if need be.
  void write(const std::filesystem::path& folder) const;
};

/// Throws unless PEFT would compute from them what the session does.
PeftFiles peftFilesOf(const TrainingState& state);

/// Fills `kept`, and `state` where the folder has other adapters than the session. Says in
/// `warnings` what it leaves out or overrules.
Checkpoint readPeft(const TrainingState& state, const std::filesystem::path& folder,
                    std::vector<std::string>& warnings);

}  // namespace regrad
