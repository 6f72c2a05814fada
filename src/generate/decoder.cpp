#include "generate/decoder.hpp"

#include "base/interrupt.hpp"
#include "generate/in_place.hpp"
#include "model/model_access.hpp"
#include "regrad/data.hpp"

namespace regrad::generate {
namespace {

const onnx::File* fileOf(const std::optional<Model>& model) {
  return model ? &ModelAccess::file(*model) : nullptr;
}

/// Nothing, where no cache can be updated in place.
std::optional<DType> cacheTypeFor(const Ports& ports, const GeneratorOptions& options) {
  require(!options.cache || options.cache == "float32" || options.cache == "float16",
          "cache must be 'float32' or 'float16', not '{}'", options.cache.value_or(""));
  const auto first = std::ranges::find_if(ports.pasts, &Past::grows);
  if (first == ports.pasts.end() || !options.patterns.enabled(std::string(kInPlaceName)))
    return std::nullopt;
  const auto isHalf = [](const Past& past) {
    return !past.grows() || past.dtype == DType::float16;
  };
  const bool narrow =
      options.cache ? options.cache == "float16" : std::ranges::all_of(ports.pasts, isHalf);
  return narrow ? DType::float16 : DType::float32;
}

std::optional<int64_t> least(std::optional<int64_t> a, std::optional<int64_t> b) {
  return a && b ? std::min(a, b) : a ? a : b;
}

}  // namespace

template <class Work>
auto Decoder::inPlaceIfPossible(Work work) {
  try {
    return work();
  } catch (const NeedsWholeCache&) {
    choose(std::nullopt);
    return work();
  }
}

Decoder::Decoder(Source source, const GeneratorOptions& options)
    : source_(std::move(source)),
      runtime_(options.device, options.threads, options.patterns),
      ports_(ModelAccess::file(source_.decoder), fileOf(source_.opener)),
      chunk_(options.chunk),
      memory_(ports_.pasts, std::nullopt) {
  require(chunk_ >= 1, "chunk must be at least 1, not {}", chunk_);
  require(options.context.value_or(2) >= 2, "context must be at least 2, not {}",
          options.context.value_or(0));
  runtime_.profiling = options.profile;
  if (options.encoder) source_.encoder = options.encoder;
  if (options.start_token) source_.settings.startToken = options.start_token;

  const Ports* opening = ports_.find(Role::usesPast) != nullptr ? &ports_ : nullptr;
  if (const onnx::File* file = fileOf(source_.opener)) opening = &openerPorts_.emplace(*file);
  if (opening != nullptr) {
    opener_.emplace(runtime_, ModelAccess::file(source_.opener.value_or(source_.decoder)), *opening,
                    ports_.pasts, Stage::Kind::opener);
  }
  const TensorInfo* encoded = (opening != nullptr ? *opening : ports_).find(Role::encoded);
  require(encoded != nullptr || !options.encoder,
          "an encoder is given, but the decoder has no input for its result");
  if (encoded != nullptr) {
    const onnx::File* file = fileOf(source_.encoder);
    require(
        file != nullptr,
        "the input '{}' takes an encoder's result; give the encoder, or a folder that holds both",
        encoded->name);
    encoder_.emplace(runtime_, *file, encoderPorts_.emplace(*file), none_, Stage::Kind::encoder);
  }
  require(!hasEncoder() || settings().startToken,
          "the decoder's first token is not known: give start_token, or a config.json with "
          "decoder_start_token_id");
  // A decoder that has an opener may have been traced for one token, and then has no causal mask.
  const std::optional<int64_t> fixed = ports_.fixedLength(Role::tokens);
  if (opener_ || (fixed && !ports_.pasts.empty())) chunk_ = 1;
  require(ports_.pasts.empty() || fixed.value_or(1) == 1,
          "the model has a cache but takes exactly {} tokens; export it for one, or for any number",
          fixed.value_or(0));
  choose(cacheTypeFor(ports_, options));
  findLimits(options);
}

void Decoder::choose(std::optional<DType> cacheType) {
  lastPlans_.clear();
  cacheType_ = cacheType;
  memory_ = Memory(ports_.pasts, cacheType);
  main_.emplace(runtime_, ModelAccess::file(source_.decoder), ports_, ports_.pasts,
                cacheType ? Stage::Kind::inPlace : Stage::Kind::carrier,
                cacheType.value_or(DType::float32));
}

/// Traces each model on one token, so that one that cannot run fails now.
void Decoder::findLimits(const GeneratorOptions& options) {
  const Tokens token = {0};
  if (hasEncoder()) encode(token);
  inPlaceIfPossible([&] {
    memory_.reserve(2, 2);
    if (opener_) {
      open(token);
    } else {
      main_->prepare(stepOf(token));
    }
  });
  memory_ = Memory(ports_.pasts, cacheType_);
  stats_ = {};

  Settings& settings = source_.settings;
  const Stage::Findings& found = main_->findings();
  if (options.context) settings.context = options.context;
  if (encoder_) promptContext_ = settings.context ? settings.context : encoder_->findings().context;
  if (!encoder_) promptContext_ = settings.context;
  settings.context = least(settings.context, found.context);
  const std::optional<int64_t> fixed =
      ports_.fixedLength(ports_.pasts.empty() ? Role::tokens : Role::mask);
  settings.context = least(settings.context, fixed);
  if (!settings.longFrom) settings.longFrom = found.longFrom;
}

void Decoder::requireKnown(const Tokens& tokens) const {
  const std::optional<int64_t> vocabulary = main_->findings().vocabulary;
  for (const int64_t token : tokens) {
    require(token >= 0, "a token id cannot be negative, as {} is", token);
    require(token < vocabulary.value_or(INT64_MAX),
            "the token id {} is outside the model's vocabulary of {}", token,
            vocabulary.value_or(0));
  }
}

Tokens Decoder::start(const Tokens& prompt) const {
  require(!prompt.empty(), "the prompt is empty; give at least the token that begins a text");
  if (hasEncoder()) {
    require(std::ssize(prompt) <= promptContext_.value_or(INT64_MAX),
            "the prompt has {} tokens, which is past the model's context of {}", prompt.size(),
            promptContext_.value_or(0));
    require(std::ranges::min(prompt) >= 0, "a token id cannot be negative, as {} is",
            std::ranges::min(prompt));
    return {settings().startToken.value_or(0)};
  }
  require(std::ssize(prompt) < context().value_or(INT64_MAX),
          "the prompt has {} tokens, which leaves no room for a reply in the model's context of {}",
          prompt.size(), context().value_or(0));
  requireKnown(prompt);
  return prompt;
}

void Decoder::encode(const Tokens& prompt) {
  if (prompt == prompt_) return;
  memory_.rewind(0);
  if (encoder_) encoded_ = encoder_->run({prompt}).result;
  prompt_ = prompt;
}

Tensor Decoder::logitsAfter(const Tokens& prompt, const Tokens& tokens, int64_t expected) {
  if (hasEncoder()) encode(prompt);
  return inPlaceIfPossible([&] { return advance(tokens, expected); });
}

/// How many of the `common` tokens serve again, for `size` in all. The last runs, for its logits.
int64_t Decoder::reusable(int64_t common, int64_t size) const {
  const int64_t kept = std::min(common, size - 1),
                longFrom = settings().longFrom.value_or(INT64_MAX);
  if (isLong_ ? kept + 1 < longFrom : size >= longFrom) return 0;
  // One at a time, a token costs about as much as so many within a prompt.
  constexpr int64_t kTokensTogether = 8;
  return opener_ && (size - kept - 1) * kTokensTogether > size ? 0 : kept;
}

Tensor Decoder::advance(const Tokens& tokens, int64_t expected) {
  if (ports_.pasts.empty()) return run(*main_, stepOf(tokens)).result;
  const int64_t size = std::ssize(tokens);
  const int64_t common = std::ranges::mismatch(tokens, memory_.tokens()).in1 - tokens.begin();
  if (common == size && size == promptSize_) return Tensor::copy_of(promptLogits_);
  memory_.rewind(reusable(common, size));
  const int64_t kept = std::ssize(memory_.tokens());
  if (kept < promptSize_) promptSize_ = 0;
  isLong_ = size >= settings().longFrom.value_or(INT64_MAX);
  // Growing by half keeps the copies and the new plans few.
  constexpr int64_t kMostExpected = 256;
  const int64_t wanted =
      std::max(size + std::min(expected, kMostExpected), memory_.capacity() * 3 / 2);
  memory_.reserve(size, std::min(wanted, context().value_or(wanted)));

  Tensor logits = opener_ && kept == 0 ? open(tokens) : runInChunks(tokens);
  if (size - kept > 1) {
    promptLogits_ = Tensor::copy_of(logits);
    promptSize_ = size;
  }
  return logits;
}

Tensor Decoder::runInChunks(const Tokens& tokens) {
  const int64_t size = std::ssize(tokens);
  for (;;) {
    const int64_t held = std::ssize(memory_.tokens());
    // The first chunk of a long text must itself be long.
    const int64_t most =
        isLong_ && chunk_ > 1 ? std::max(chunk_, settings().longFrom.value_or(0) - held) : chunk_;
    const auto piece = std::span(tokens).subspan(held, std::min(most, size - held));
    Stage::Results results = run(*main_, stepOf(piece));
    memory_.append(piece, results.presents, main_->findings().layouts);
    if (held + std::ssize(piece) == size) return results.result;
    pollInterrupt();
  }
}

Stage::Step Decoder::stepOf(std::span<const int64_t> tokens) const {
  return {tokens, std::ssize(memory_.tokens()), prompt_, &encoded_, memory_.pasts()};
}

Tensor Decoder::open(const Tokens& tokens) {
  Stage::Results results = run(*opener_, stepOf(tokens));
  Stage::Step next = stepOf(std::span(tokens).first(1));
  next.held = 1;
  for (size_t i = 0; const Past& past : ports_.pasts) {
    Tensor& present = results.presents[i].value();
    if (cacheType_ && past.grows()) {
      Ints order = sequence(0, std::ssize(past.empty));
      std::rotate(order.begin(), order.begin() + past.axis.value_or(0),
                  order.begin() + past.axis.value_or(0) + 1);
      present = convert(runtime_.transposed(present, order), *cacheType_);
    } else {
      next.pasts[i] = present;
    }
    ++i;
  }
  // Only its trace tells how the decoder reads a cache.
  if (!main_->isTraced()) main_->prepare(next);
  memory_.append(tokens, results.presents, main_->findings().layouts);
  return results.result;
}

Stage::Results Decoder::run(Stage& stage, const Stage::Step& step) {
  Stage::Results results = stage.run(step);
  stats_.tokens += std::ssize(step.tokens);
  const std::shared_ptr<const CompiledPlan> plan = results.plans.back();
  std::erase_if(plans_, [](const auto& known) { return known.expired(); });
  if (std::ranges::none_of(plans_, [&](const auto& known) { return known.lock() == plan; })) {
    plans_.push_back(plan);
    ++stats_.plans;
  }
  lastPlans_ = std::move(results.plans);
  return results;
}

GeneratorStats Decoder::stats() const {
  return {stats_.tokens, stats_.plans, memory_.bytes(), cacheType_.has_value()};
}

}  // namespace regrad::generate
