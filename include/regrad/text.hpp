#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

// Text as data. Regrad reads the records and batches their tokens. Turning text into tokens is left
// to a library: the Python package brings one, and a C++ program may bring its own.

#pragma GCC visibility push(default)
namespace regrad {

/// Token ids.
using Tokens = std::vector<std::int64_t>;

/// What the fields of text data ask a model to learn.
enum class TextTask { chat, completion, next_token, classification, regression, embedding };

/// One thread at a time calls it. Each method throws an Error on text that it cannot take.
class Tokenizer {
 public:
  struct Settings {
    std::optional<std::int64_t> eos{};
    std::optional<std::int64_t> pad{};
    std::optional<std::int64_t> max_length{};
    bool has_chat_template = false;
  };
  struct Encoded {
    Tokens ids;
    std::vector<bool> marks;  ///< one for each id
  };

  virtual ~Tokenizer() = default;

  virtual Settings settings() const = 0;
  /// One text or two, with those special tokens around them that the model expects, and cut to
  /// `max_length`. It marks the tokens of type 1.
  virtual Encoded encode(const std::vector<std::string>& texts,
                         std::optional<std::int64_t> max_length) = 0;
  /// With no special tokens around it.
  virtual Tokens encode_bare(const std::string& text) = 0;
  /// `chat` is a JSON object with "messages", and perhaps "tools". It marks the assistant's turns
  /// from message `first` on. A template that rewrites earlier turns needs several sequences.
  virtual std::vector<Encoded> encode_chat(const std::string& chat, std::int64_t first) = 0;
  /// The same, up to where the assistant's next turn begins.
  virtual Tokens encode_prompt(const std::string& chat) = 0;
  /// Without the special tokens.
  virtual std::string decode(const Tokens& ids) = 0;
};

struct TextOptions {
  /// The most tokens of a row. By default what the model takes, and in training at most 2048.
  std::optional<std::int64_t> max_length{};
  /// The text is formatted already: it gets no chat template, and may spell special tokens.
  bool raw = false;
  /// Is given the folder of the model's tokenizer.json, and `raw`.
  std::function<std::shared_ptr<Tokenizer>(const std::filesystem::path&, bool)> open_tokenizer{};
};

/// How a task on text trains where the user does not say.
struct TextDefaults {
  double lr = 0;  ///< at the start, from where it falls in a line to 0
  std::int64_t batch_size = 0;
  std::int64_t epochs = 0;
};

}  // namespace regrad
#pragma GCC visibility pop
