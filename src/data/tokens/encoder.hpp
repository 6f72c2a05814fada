#pragma once

#include "data/tokens/padding.hpp"
#include "data/tokens/records.hpp"

namespace regrad::data {

/// The sequences of one row: a decoder's tokens; an encoder's and then its decoder's; a text to
/// label; or an anchor, its positive and any negatives.
using TokenRow = std::vector<std::vector<MarkedToken>>;

/// Turns records into rows of tokens, and counts what was too long.
class RecordEncoder {
 public:
  RecordEncoder(Preprocessing::Text text, const DatasetOptions& options, Tokenizer& tokenizer);

  /// A long text gives several rows, and so may a chat. To predict from, each gives one.
  std::vector<TokenRow> rowsOf(const Record& record, const std::string& place);
  /// The most tokens that the model is fed in a row.
  int64_t limit() const { return limit_; }
  std::vector<std::string> notes() const;

 private:
  using Marked = std::vector<MarkedToken>;
  /// How many rows something happened to, and the first.
  struct Count {
    int64_t rows = 0;
    std::string first;
  };

  void count(Count& count) const;
  std::string filled(const Record& record, size_t field) const;
  Marked whole(const std::vector<std::string>& texts, Count& cuts);
  Marked endedByEos(Marked tokens) const;
  std::optional<Record> chatOf(const Record& record) const;

  Marked promptOf(const Record& record);
  std::vector<TokenRow> windowsOf(const std::string& text);
  std::vector<TokenRow> answersOf(const Record& record);
  Marked completionOf(const std::string& prompt, const std::string& completion);
  Marked shortened(Marked tokens);
  TokenRow pairsOf(const Record& record);

  const Preprocessing::Text text_;
  const TextModel& model_;
  Tokenizer& tokenizer_;
  const Tokenizer::Settings settings_;
  const bool predicts_;
  int64_t limit_;
  std::string place_;
  Count cutTexts_, cutPrompts_, cutAnswers_, splitTexts_, emptyTexts_;
};

}  // namespace regrad::data
