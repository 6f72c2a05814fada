#pragma once

#include <optional>
#include <span>

#include "generate/kv_cache.hpp"
#include "generate/probe.hpp"
#include "model/decoders/ports.hpp"
#include "regrad/generator.hpp"
#include "runtime/traced_function.hpp"

namespace regrad::generate {

/// Thrown by a stage that was to read its cache in place, where the model does not allow that.
struct NeedsWholeCache : std::exception {};

/// One model as a function of some tokens and the earlier ones' cache. Its graph makes the masks
/// and positions, and gives only the last token's logits.
class Stage {
 public:
  enum class Kind {
    encoder,  ///< gives all of its result
    opener,   ///< starts from no cache, and gives all presents
    carrier,  ///< takes each past whole, and gives its present
    inPlace,  ///< takes a CacheTensor for each past that grows, and gives the new rows
  };

  struct Step {
    std::span<const int64_t> tokens;
    int64_t held = 0;
    std::span<const int64_t> prompt{};  ///< of the encoder
    const Tensor* encoded = nullptr;
    std::vector<TensorView> pasts{};
  };
  struct Results {
    Tensor result;
    std::vector<std::optional<Tensor>> presents;
    Plans plans;
  };
  /// What tracing has found.
  struct Findings {
    std::optional<int64_t> context, longFrom, vocabulary;
    std::vector<CacheLayout> layouts;  ///< of the pasts that grow
  };

  /// `pasts` are those of the decoder that the file belongs to. All is borrowed.
  Stage(Runtime& runtime, const onnx::File& file, const Ports& ports,
        const std::vector<Past>& pasts, Kind kind, DType cacheType = DType::float32);

  Results run(const Step& step);
  /// Traces and plans, and computes no more than that takes.
  void prepare(const Step& step) { std::ignore = call(step, false); }
  bool isTraced() const { return isTraced_; }
  const Findings& findings() const { return findings_; }

 private:
  FeedRules rules(DType cacheType) const;
  Run call(const Step& step, bool finish);
  Outputs trace(const TraceContext& context);
  Values readingInPlace(const Values& lowered, const TraceContext& context,
                        const std::map<std::string, Value>& bindings, const Lengths& lengths);
  Value inputFor(const Ports::Input& input, const TraceContext& context,
                 const Lengths& lengths) const;
  Value pastFor(size_t index, const TraceContext& context, const Lengths& lengths) const;
  Value lastRow(Value logits, const TraceContext& context) const;
  bool takesPasts() const { return kind_ == Kind::carrier || kind_ == Kind::inPlace; }
  bool isInPlace(const Past& past) const { return kind_ == Kind::inPlace && past.grows(); }
  bool gives(const Past& past) const { return kind_ == Kind::opener || !past.isOfPrompt; }

  const onnx::File& file_;
  const Ports& ports_;
  const std::vector<Past>& pasts_;
  Kind kind_;
  Findings findings_;
  bool isTraced_ = false;
  TracedFunction function_;
};

}  // namespace regrad::generate
