#pragma once

#include <random>
#include <span>

#include "generate/source.hpp"

namespace regrad::generate {

/// Chooses tokens as transformers does: the penalty, the temperature, top-k and then top-p. The
/// same seed and logits give the same tokens.
class Sampler {
 public:
  /// Throws on an option that is out of range.
  Sampler(const GenerateOptions& options, const Settings& settings);

  /// Overwrites the logits. `earlier` are the tokens so far.
  int64_t operator()(std::span<float> logits, const Tokens& earlier);

 private:
  int64_t draw(std::span<const float> logits, float greatest);

  double temperature_, topP_;
  int64_t topK_;
  double penalty_;
  std::mt19937_64 random_;
};

}  // namespace regrad::generate
