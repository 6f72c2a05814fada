#pragma once

#include <memory>
#include <optional>

#include "generate/memory.hpp"
#include "generate/source.hpp"

namespace regrad::generate {

/// A language model as a function from tokens to the logits of the next. It computes only the
/// tokens that its last call did not.
class Decoder {
 public:
  Decoder(Source source, const GeneratorOptions& options);

  const Settings& settings() const { return source_.settings; }
  const std::optional<std::filesystem::path>& folder() const { return source_.folder; }
  std::optional<int64_t> context() const { return settings().context; }
  bool hasEncoder() const { return encoder_ || ports_.find(Role::prompt) != nullptr; }

  /// The tokens that the decoder starts from. Throws unless the prompt fits the model.
  Tokens start(const Tokens& prompt) const;
  void requireKnown(const Tokens& tokens) const;
  /// `prompt` is read only by an encoder. `expected` is how many more tokens may follow.
  Tensor logitsAfter(const Tokens& prompt, const Tokens& tokens, int64_t expected);

  GeneratorStats stats() const;
  Report report() const { return reportOn(lastPlans_, *runtime_.backend); }
  std::vector<std::string> takeWarnings() { return runtime_.takeWarnings(); }

 private:
  void choose(std::optional<DType> cacheType);
  void findLimits(const GeneratorOptions& options);
  /// Repeats `work` with whole caches, if the model turns out to need them.
  template <class Work>
  auto inPlaceIfPossible(Work work);
  void encode(const Tokens& prompt);
  int64_t reusable(int64_t common, int64_t size) const;
  Tensor advance(const Tokens& tokens, int64_t expected);
  Tensor runInChunks(const Tokens& tokens);
  Stage::Step stepOf(std::span<const int64_t> tokens) const;
  Tensor open(const Tokens& tokens);
  Stage::Results run(Stage& stage, const Stage::Step& step);

  Source source_;
  Runtime runtime_;
  const Ports ports_;
  std::optional<Ports> openerPorts_, encoderPorts_;
  const std::vector<Past> none_;
  std::optional<Stage> encoder_, opener_, main_;
  std::optional<DType> cacheType_;  ///< of a cache in place
  int64_t chunk_;
  std::optional<int64_t> promptContext_;  ///< of the encoder

  Memory memory_;
  bool isLong_ = false;  ///< whether it was computed past Settings::longFrom
  /// The logits after the last prompt, while its tokens are in memory. A product that rounds its
  /// input would give others for its last token alone, and so another reply to the same prompt.
  Tensor promptLogits_;
  int64_t promptSize_ = 0;
  Tokens prompt_;
  Tensor encoded_;

  Plans lastPlans_;
  std::vector<std::weak_ptr<const CompiledPlan>> plans_;
  GeneratorStats stats_;
};

}  // namespace regrad::generate
