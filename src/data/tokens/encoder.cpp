#include "data/tokens/encoder.hpp"

#include <algorithm>

#include "data/text.hpp"

namespace regrad::data {
namespace {

bool isMarked(MarkedToken token) { return token >= kMark; }

/// Those from `first` on are marked.
std::vector<MarkedToken> markedFrom(const Tokens& ids, size_t first) {
  std::vector<MarkedToken> tokens;
  for (const int64_t id : ids) {
    require(id >= 0 && id < int64_t{kMark}, "the tokenizer gives the id {}", id);
    tokens.push_back(static_cast<MarkedToken>(id) | (tokens.size() >= first ? kMark : 0));
  }
  return tokens;
}

std::vector<MarkedToken> markedAsIn(const Tokenizer::Encoded& encoded) {
  std::vector<MarkedToken> tokens = markedFrom(encoded.ids, SIZE_MAX);
  for (size_t i = 0; i < tokens.size(); ++i) tokens[i] |= encoded.marks.at(i) ? kMark : 0;
  return tokens;
}

/// Nothing unless the value is a list of objects.
std::optional<Record> messagesIn(const Record& value) {
  std::optional<Record> list = listIn(value);
  const auto isMessage = [](const Record& item) {
    return item.is_object() && item.contains("role");
  };
  return list && !list->empty() && std::all_of(list->begin(), list->end(), isMessage)
             ? list
             : std::nullopt;
}

Record oneMessage(const std::string& role, const std::string& content) {
  return Record::array({{{"role", role}, {"content", content}}});
}

}  // namespace

RecordEncoder::RecordEncoder(Preprocessing::Text text, const DatasetOptions& options,
                             Tokenizer& tokenizer)
    : text_(std::move(text)),
      model_(*options.text_model),
      tokenizer_(tokenizer),
      settings_(tokenizer.settings()),
      predicts_(options.targets.empty()) {
  constexpr int64_t kLongestToLearn = 2048, kShortest = 4;
  const int64_t most = fixedLengthOf(model_.tokens).value_or(model_.context.value_or(INT32_MAX));
  const int64_t usual = std::min(most, settings_.max_length.value_or(most));
  limit_ = text_.max_length.value_or(predicts_ ? usual : std::min(usual, kLongestToLearn));
  require(limit_ >= kShortest, "max_length must be at least {}, not {}", kShortest, limit_);
  require(limit_ <= most, "max_length is {}, but the model takes at most {} tokens", limit_, most);
  require(text_.task != TextTask::chat || settings_.has_chat_template,
          "'{}' needs a chat template, and the model's folder has none; give it a "
          "chat_template.jinja, or give the data as a 'prompt' and its 'completion'",
          text_.fields[0]);
}

std::vector<TokenRow> RecordEncoder::rowsOf(const Record& record, const std::string& place) {
  place_ = place;
  if (generates(text_.task) && !model_.decoderTokens) {
    if (predicts_) return {{promptOf(record)}};
    return text_.task == TextTask::next_token ? windowsOf(textIn(record, text_.fields[0]))
                                              : answersOf(record);
  }
  if (text_.task == TextTask::embedding) return {pairsOf(record)};
  if (model_.decoderTokens) {
    TokenRow row = {whole({filled(record, 0)}, cutTexts_)};
    if (predicts_) return {row};
    row.push_back(endedByEos(whole({filled(record, 1)}, cutAnswers_)));
    row[1].resize(std::min<int64_t>(std::ssize(row[1]), limit_));
    return {row};
  }
  std::vector<std::string> texts(text_.fields.size());
  for (size_t i = 0; i < texts.size(); ++i) texts[i] = filled(record, i);
  return {{whole(texts, cutTexts_)}};
}

void RecordEncoder::count(Count& count) const {
  if (count.rows++ == 0) count.first = place_;
}

std::string RecordEncoder::filled(const Record& record, size_t field) const {
  std::string text = textIn(record, text_.fields[field]);
  require(predicts_ || !trimmed(text).empty(), "its '{}' is empty", text_.fields[field]);
  return text;
}

RecordEncoder::Marked RecordEncoder::whole(const std::vector<std::string>& texts, Count& cuts) {
  Tokenizer::Encoded encoded = tokenizer_.encode(texts, std::nullopt);
  require(!encoded.ids.empty(), "its text has no tokens");
  if (std::ssize(encoded.ids) > limit_) {
    count(cuts);
    encoded = tokenizer_.encode(texts, limit_);
  }
  return markedAsIn(encoded);
}

// A model that never sees the end of a text does not learn to stop.
RecordEncoder::Marked RecordEncoder::endedByEos(Marked tokens) const {
  if (settings_.eos && (tokens.empty() || (tokens.back() & ~kMark) != *settings_.eos))
    tokens.push_back(static_cast<MarkedToken>(*settings_.eos) | kMark);
  return tokens;
}

/// The messages of the first field, with any tools. Nothing for a prompt that stays plain text.
std::optional<Record> RecordEncoder::chatOf(const Record& record) const {
  const std::string& name = text_.fields[0];
  std::optional<Record> messages = messagesIn(fieldOf(record, name));
  require(messages || text_.task != TextTask::chat,
          R"(its '{}' must be a list such as [{{"role": "user", "content": "..."}}], in JSON)",
          name);
  require(!messages || settings_.has_chat_template,
          "its '{}' holds messages, and the model's folder has no chat template", name);
  if (!messages && (!settings_.has_chat_template || text_.raw)) return std::nullopt;
  Record chat = {{"messages", messages ? *messages : oneMessage("user", textIn(record, name))}};
  if (const Record* tools = findField(record, "tools"))
    chat["tools"] = listIn(*tools).value_or(nullptr);
  return chat;
}

RecordEncoder::Marked RecordEncoder::promptOf(const Record& record) {
  std::optional<Record> chat = chatOf(record);
  // Data to learn from has the answer too.
  if (chat && chat->at("messages").back().at("role") == "assistant")
    chat->at("messages").erase(chat->at("messages").size() - 1);
  const Tokens ids = chat ? tokenizer_.encode_prompt(chat->dump())
                          : tokenizer_.encode({filled(record, 0)}, std::nullopt).ids;
  const int64_t context = model_.context.value_or(INT64_MAX);
  require(!ids.empty(), "its prompt has no tokens");
  require(std::ssize(ids) < context,
          "its prompt has {} tokens, which leaves no room for a reply in the model's context of {}",
          ids.size(), context);
  return markedFrom(ids, SIZE_MAX);
}

// Each window begins with the last token of the one before, so that every token is learned.
std::vector<TokenRow> RecordEncoder::windowsOf(const std::string& text) {
  const Marked all = endedByEos(markedFrom(tokenizer_.encode({text}, std::nullopt).ids, 0));
  std::vector<TokenRow> rows;
  if (trimmed(text).empty() || all.size() < 2) {
    count(emptyTexts_);
    return rows;
  }
  for (int64_t start = 0; start + 1 < std::ssize(all); start += limit_)
    rows.push_back({{all.begin() + start,
                     all.begin() + std::min<int64_t>(start + limit_ + 1, std::ssize(all))}});
  if (rows.size() > 1) count(splitTexts_);
  return rows;
}

std::vector<TokenRow> RecordEncoder::answersOf(const Record& record) {
  std::optional<Record> chat = chatOf(record);
  if (!chat) return {{shortened(completionOf(textIn(record, text_.fields[0]), filled(record, 1)))}};
  Record& messages = chat->at("messages");
  const int64_t first = text_.task == TextTask::chat ? 0 : std::ssize(messages);
  if (text_.task == TextTask::completion) {
    const std::optional<Record> given = messagesIn(fieldOf(record, text_.fields[1]));
    for (const Record& turn : given ? *given : oneMessage("assistant", filled(record, 1)))
      messages.push_back(turn);
  }
  std::vector<TokenRow> rows;
  for (const Tokenizer::Encoded& encoded : tokenizer_.encode_chat(chat->dump(), first))
    rows.push_back({shortened(markedAsIn(encoded))});
  require(!rows.empty(), "it has no message of the role 'assistant', so there is nothing to learn");
  return rows;
}

// The prompt keeps the tokens that it has when the model generates from it.
RecordEncoder::Marked RecordEncoder::completionOf(const std::string& prompt,
                                                  const std::string& completion) {
  const Tokens start = tokenizer_.encode({prompt}, std::nullopt).ids;
  Tokens ids = tokenizer_.encode({prompt + completion}, std::nullopt).ids;
  if (ids.size() <= start.size() || !std::equal(start.begin(), start.end(), ids.begin())) {
    ids = start;
    std::ranges::copy(tokenizer_.encode_bare(completion), std::back_inserter(ids));
  }
  return endedByEos(markedFrom(ids, start.size()));
}

// The prompt gives way first, down to half of the row. It keeps its first token, which is often
// one that the model needs, and its end.
RecordEncoder::Marked RecordEncoder::shortened(Marked tokens) {
  tokens.erase(std::find_if(tokens.rbegin(), tokens.rend(), isMarked).base(), tokens.end());
  require(tokens.size() > 1, "its answer has no tokens to learn");
  const int64_t room = limit_ + 1;  // the last is only a label
  if (std::ssize(tokens) <= room) return tokens;
  const int64_t prompt = std::ranges::find_if(tokens, isMarked) - tokens.begin();
  const int64_t kept = std::max(room - (std::ssize(tokens) - prompt), std::min(prompt, room / 2));
  if (kept < prompt) {
    count(cutPrompts_);
    tokens.erase(tokens.begin() + 1, tokens.begin() + 1 + prompt - kept);
  }
  if (std::ssize(tokens) > room) count(cutAnswers_);
  tokens.resize(room);
  return tokens;
}

TokenRow RecordEncoder::pairsOf(const Record& record) {
  std::vector<std::string> texts = {filled(record, 0)};
  if (!predicts_) texts.push_back(filled(record, 1));
  const Record* negative = text_.fields.size() > 2 ? findField(record, text_.fields[2]) : nullptr;
  if (negative != nullptr) {
    for (const Record& one : listIn(*negative).value_or(Record::array({*negative}))) {
      if (!trimmed(spelledValue(one)).empty()) texts.push_back(spelledValue(one));
    }
  }
  TokenRow row;
  for (const std::string& text : texts) row.push_back(whole({text}, cutTexts_));
  return row;
}

std::vector<std::string> RecordEncoder::notes() const {
  std::vector<std::string> notes;
  const auto tell = [&](const Count& count, std::string_view what, const std::string& fate) {
    if (count.rows == 0) return;
    notes.push_back(fmt::format("{} {}{} {}, first at {}", count.rows, what,
                                count.rows > 1 ? "s are" : " is", fate, count.first));
  };
  const std::string to = fmt::format("to fit max_length, {} tokens", limit_);
  tell(cutTexts_, "text", "cut at the end " + to);
  tell(cutPrompts_, "prompt", "cut at the start " + to);
  tell(cutAnswers_, "answer", "cut at the end " + to);
  tell(splitTexts_, "text", "split into several rows " + to);
  tell(emptyTexts_, "empty text", "left out");
  return notes;
}

}  // namespace regrad::data
