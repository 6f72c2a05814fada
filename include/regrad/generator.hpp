#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "regrad/model.hpp"
#include "regrad/patterns.hpp"
#include "regrad/text.hpp"

#pragma GCC visibility push(default)
namespace regrad {

struct GeneratorOptions {
  std::optional<int> threads{};  ///< by default, the cores that the process may use
  std::string device = "cpu";
  /// The most tokens of a prompt and its reply together. By default, what the folder's settings or
  /// the model's table of positions allow.
  std::optional<std::int64_t> context{};
  std::int64_t chunk = 256;  ///< the most tokens of a prompt that run at once
  /// Of a cache that is updated in place: "float32" or "float16". By default, the model's own.
  std::optional<std::string> cache{};
  /// For a decoder that reads an encoder, where no folder gives these two.
  std::optional<Model> encoder{};
  std::optional<std::int64_t> start_token{};
  Patterns patterns{};
  bool profile = false;  ///< time each kernel, for `report`
};

/// What is left unset takes the folder's setting.
struct GenerateOptions {
  std::int64_t max_tokens = 256;
  std::optional<double> temperature{};  ///< 0 is greedy, as is a source with no settings
  std::optional<double> top_p{};        ///< 1 keeps all tokens
  std::optional<std::int64_t> top_k{};  ///< 0 keeps all tokens
  std::uint64_t seed = 0;
  /// The tokens that end a reply, and are its last. With an empty list, none does.
  std::optional<Tokens> stop{};
  std::optional<double> repetition_penalty{};  ///< as in transformers; 1 is none
};

/// The work of a Generator since it was made.
struct GeneratorStats {
  std::int64_t tokens = 0;       ///< that the decoder has computed, and not found in its cache
  std::int64_t plans = 0;        ///< of the decoder
  std::int64_t cache_bytes = 0;  ///< now, with any spare capacity
  bool in_place = false;         ///< whether the cache is updated in place
};

/// The tokens of one reply, each computed when it is asked for. It keeps its Generator's model
/// alive. One thread at a time may use it.
class TokenStream {
 public:
  TokenStream(TokenStream&&) noexcept;
  TokenStream& operator=(TokenStream&&) noexcept;
  ~TokenStream();

  /// Nothing after a stop token, after `max_tokens`, or once the context is full.
  std::optional<std::int64_t> next();

  /// For a range-based `for`.
  class Iterator {
   public:
    using value_type = std::int64_t;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(TokenStream& stream) : stream_(&stream), token_(stream.next()) {}
    std::int64_t operator*() const { return token_.value_or(-1); }
    Iterator& operator++() { return *this = Iterator(*stream_); }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !token_; }

   private:
    TokenStream* stream_;
    std::optional<std::int64_t> token_;
  };
  Iterator begin() { return Iterator(*this); }
  static std::default_sentinel_t end() { return {}; }

 private:
  friend class Generator;
  struct State;
  explicit TokenStream(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

/// Generates tokens from a decoder, or from an encoder and its decoder. It keeps the cache of the
/// last tokens, so a prompt that begins with them costs only the rest. Calls take turns.
class Generator {
 public:
  /// `source` is a file, or a folder as ONNX Runtime GenAI or Optimum lay it out.
  explicit Generator(const std::filesystem::path& source, const GeneratorOptions& options = {});
  explicit Generator(const Model& decoder, const GeneratorOptions& options = {});

  /// Throws at once on a prompt or an option that does not fit.
  TokenStream stream(const Tokens& prompt, const GenerateOptions& options = {});
  /// The new tokens alone.
  Tokens generate(const Tokens& prompt, const GenerateOptions& options = {});
  /// The scores of the token that would follow `prompt` and then `reply`, as a float32 vector.
  Tensor logits(const Tokens& prompt, const Tokens& reply = {});

  /// Nothing where no limit is known.
  std::optional<std::int64_t> context() const;
  /// Whether a prompt goes to an encoder, so that a reply does not continue it.
  bool has_encoder() const;
  /// Where the model's tokenizer and settings lie, if it came from a folder that has any.
  std::optional<std::filesystem::path> folder() const;
  GeneratorStats stats() const;
  /// On the decoder's last run.
  Report report() const;
  /// What the user should know and has not yet been told. Each warning is returned once.
  std::vector<std::string> take_warnings();

 private:
  friend class TokenStream;
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace regrad
#pragma GCC visibility pop
