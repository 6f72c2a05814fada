#pragma once

#include "machine.hpp"

namespace fake {

/// One kernel. Its image is its source, or else what the real NVRTC made, which cannot run here.
struct Module {
  std::string image;
  std::string name;
  void (*entry)(void** arguments) = nullptr;
  const int* sizes = nullptr;  ///< of the arguments, with -1 for a pointer, up to a 0
};

/// Modules are never unloaded.
Module& loadModule(const char* image);

/// A launch, with its own copy of the arguments. The first launch of a module compiles all that are
/// loaded and not yet compiled, at once, into the folder FAKE_CUDA_CACHE.
Task launchOf(Module& module, unsigned blocks, unsigned threads, void** arguments);

}  // namespace fake
