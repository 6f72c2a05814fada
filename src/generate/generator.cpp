#include "regrad/generator.hpp"

#include <mutex>

#include "base/interrupt.hpp"
#include "base/session_mutex.hpp"
#include "generate/decoder.hpp"
#include "generate/sampling.hpp"

namespace regrad {

struct Generator::State {
  State(generate::Source source, const GeneratorOptions& options)
      : decoder(std::move(source), options) {}

  SessionMutex mutex;
  generate::Decoder decoder;
};

/// A stream holds its own tokens, so several may take turns on one cache.
struct TokenStream::State {
  std::shared_ptr<Generator::State> generator;
  generate::Sampler sampler;
  Tokens prompt, tokens, stop;
  std::optional<int64_t> forced;
  int64_t left;
};

TokenStream::TokenStream(std::unique_ptr<State> state) : state_(std::move(state)) {}
TokenStream::TokenStream(TokenStream&&) noexcept = default;
TokenStream& TokenStream::operator=(TokenStream&&) noexcept = default;
TokenStream::~TokenStream() = default;

std::optional<int64_t> TokenStream::next() {
  State& reply = *state_;
  const std::lock_guard lock(reply.generator->mutex);
  if (reply.left == 0) return std::nullopt;
  Tensor logits = reply.generator->decoder.logitsAfter(reply.prompt, reply.tokens, reply.left - 1);
  const int64_t token =
      reply.forced ? *reply.forced : reply.sampler(logits.mutable_values<float>(), reply.tokens);
  reply.forced.reset();
  reply.tokens.push_back(token);
  reply.left = contains(reply.stop, token) ? 0 : reply.left - 1;
  return token;
}

Generator::Generator(const std::filesystem::path& source, const GeneratorOptions& options)
    : state_(std::make_shared<State>(generate::readSource(source), options)) {}

Generator::Generator(const Model& decoder, const GeneratorOptions& options)
    : state_(std::make_shared<State>(generate::sourceOf(decoder), options)) {}

TokenStream Generator::stream(const Tokens& prompt, const GenerateOptions& options) {
  require(options.max_tokens >= 0, "max_tokens must be at least 0, not {}", options.max_tokens);
  const std::lock_guard lock(state_->mutex);
  const generate::Decoder& decoder = state_->decoder;
  const Settings& settings = decoder.settings();
  Tokens tokens = decoder.start(prompt);
  const int64_t room =
      std::max<int64_t>(decoder.context().value_or(INT64_MAX) - std::ssize(tokens), 0);
  return TokenStream(std::make_unique<TokenStream::State>(
      TokenStream::State{state_,
                         {options, settings},
                         prompt,
                         std::move(tokens),
                         options.stop.value_or(settings.stop),
                         decoder.hasEncoder() ? settings.forcedToken : std::nullopt,
                         std::min(options.max_tokens, room)}));
}

Tokens Generator::generate(const Tokens& prompt, const GenerateOptions& options) {
  Tokens tokens;
  for (const int64_t token : stream(prompt, options)) {
    tokens.push_back(token);
    pollInterrupt();
  }
  return tokens;
}

Tensor Generator::logits(const Tokens& prompt, const Tokens& reply) {
  const std::lock_guard lock(state_->mutex);
  generate::Decoder& decoder = state_->decoder;
  Tokens tokens = decoder.start(prompt);
  decoder.requireKnown(reply);
  tokens.insert(tokens.end(), reply.begin(), reply.end());
  require(std::ssize(tokens) <= context().value_or(INT64_MAX),
          "{} tokens are past the model's context of {}", tokens.size(), context().value_or(0));
  return decoder.logitsAfter(prompt, tokens, 0);
}

std::optional<int64_t> Generator::context() const { return state_->decoder.context(); }

bool Generator::has_encoder() const { return state_->decoder.hasEncoder(); }
std::optional<std::filesystem::path> Generator::folder() const { return state_->decoder.folder(); }

GeneratorStats Generator::stats() const {
  const std::lock_guard lock(state_->mutex);
  return state_->decoder.stats();
}

Report Generator::report() const {
  const std::lock_guard lock(state_->mutex);
  return state_->decoder.report();
}

std::vector<std::string> Generator::take_warnings() {
  const std::lock_guard lock(state_->mutex);
  return state_->decoder.takeWarnings();
}

}  // namespace regrad
