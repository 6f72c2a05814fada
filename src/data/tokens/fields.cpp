#include "data/tokens/fields.hpp"

#include <algorithm>

#include "data/layout.hpp"
#include "data/text.hpp"
#include "data/tokens/text_model.hpp"

namespace regrad::data {
namespace {

using Gives = TextModel::Gives;
using Text = Preprocessing::Text;
using Names = std::vector<std::string>;

/// The fields of a record that are not to be ignored.
class Offered {
 public:
  Offered(const Record& record, const Names& ignored) : names_(fieldNames(record)) {
    for (const std::string& name : ignored) {
      fieldOf(record, name);
      std::erase_if(names_, [&](const std::string& own) { return folded(own) == folded(name); });
    }
  }

  bool has(std::string_view name) const {
    return std::ranges::count(names_, folded(name), folded) > 0;
  }
  bool hasAll(const Names& names) const {
    return std::ranges::all_of(names, [&](const std::string& name) { return has(name); });
  }
  /// `names`, and `more` if that is there.
  Names with(Names names, const std::string& more) const {
    if (has(more)) names.push_back(more);
    return names;
  }
  std::string label() const {
    const auto* found = std::ranges::find_if(kTargetNames, [&](auto name) { return has(name); });
    return found != kTargetNames.end() ? std::string(*found) : has("labels") ? "labels" : "";
  }
  std::string listed() const { return quotedList(names_); }

 private:
  Names names_;
};

Text labelled(Names fields, std::string label) {
  require(fields.size() <= 2, "a classifier reads one text or two, not {}", quotedList(fields));
  return {TextTask::classification, std::move(fields), std::move(label)};
}

/// Of the columns that the user has listed.
Text inOrder(const Names& columns, const Record& first, const TextModel& model) {
  if (columns.size() == 1) {
    const std::optional<Record> list = listIn(fieldOf(first, columns[0]));
    return {
        list && !list->empty() && list->front().is_object() ? TextTask::chat : TextTask::next_token,
        columns};
  }
  require(columns.size() <= 3,
          "the columns of text are a prompt and its completion, or an anchor, a positive and a "
          "negative; not {}",
          quotedList(columns));
  const bool completes = columns.size() == 2 && model.gives == Gives::tokenScores &&
                         (model.decoderTokens || model.attention().isCausal);
  return {completes ? TextTask::completion : TextTask::embedding, columns};
}

Text toLearn(const Record& first, const DatasetOptions& options) {
  const Offered offered(first, options.table.ignore);
  const std::optional<Text>& known = options.known.text;
  require(options.target.size() <= 1, "text has one label, not {}", quotedList(options.target));
  const Names& columns = options.table.columns;
  const bool knowsFields = columns.empty() && known && offered.hasAll(known->fields);
  if (!options.target.empty()) {
    const Names fields = knowsFields ? known->fields : offered.with({"text"}, "text_pair");
    require(!columns.empty() || offered.hasAll(fields),
            "none of its fields {} is 'text'; name the one to read with columns= or --columns",
            offered.listed());
    return labelled(columns.empty() ? fields : columns, options.target[0]);
  }
  const std::string label = known && offered.has(known->target) ? known->target : offered.label();
  if (!columns.empty()) {
    const bool isLabelled =
        !label.empty() && std::ranges::count(columns, folded(label), folded) == 0;
    return isLabelled ? labelled(columns, label) : inOrder(columns, first, *options.text_model);
  }
  if (knowsFields && !known->target.empty() && !label.empty())
    return {known->task, known->fields, label};
  if (offered.has("messages")) return {TextTask::chat, {"messages"}};
  if (offered.hasAll({"prompt", "completion"}))
    return {TextTask::completion, {"prompt", "completion"}};
  if (offered.hasAll({"anchor", "positive"}))
    return {TextTask::embedding, offered.with({"anchor", "positive"}, "negative")};
  if (offered.has("text") && !label.empty())
    return labelled(offered.with({"text"}, "text_pair"), label);
  if (knowsFields && known->target.empty()) return {known->task, known->fields};
  require(offered.has("text"),
          "its fields are {}, and text data has 'messages'; 'prompt' and 'completion'; 'text'; "
          "'text' and 'label'; or 'anchor' and 'positive'. Name others with columns= and target=, "
          "or with --columns and --target",
          offered.listed());
  return {TextTask::next_token, {"text"}};
}

Text toPredict(const Record& first, const DatasetOptions& options) {
  const Offered offered(first, options.table.ignore);
  const std::optional<Text>& known = options.known.text;
  const Gives gives = options.text_model->gives;
  Text text{gives == Gives::tokenScores                           ? TextTask::completion
            : gives == Gives::states || gives == Gives::embedding ? TextTask::embedding
                                                                  : TextTask::classification,
            options.table.columns};
  if (known && text.task == TextTask::classification && known->task == TextTask::regression)
    text.task = known->task;
  const bool takesPairs = text.task != TextTask::completion && text.task != TextTask::embedding;
  std::vector<Names> candidates = {takesPairs ? offered.with({"text"}, "text_pair") : Names{"text"},
                                   {"prompt"},
                                   {"messages"},
                                   {"anchor"}};
  if (known && !known->fields.empty()) {
    // Of pairs, a field named for what it is goes before one that is named for its part in
    // training.
    candidates.insert(candidates.begin() + (text.task == TextTask::embedding ? 1 : 0),
                      takesPairs ? known->fields : Names{known->fields[0]});
    if (takesPairs && known->fields.size() == 2) candidates.resize(1);
  }
  for (const Names& fields : candidates) {
    if (text.fields.empty() && offered.hasAll(fields)) text.fields = fields;
  }
  require(!text.fields.empty(),
          "its fields are {}, and the model reads {}; name another with columns= or --columns",
          offered.listed(), quotedList(candidates[0]));
  require(text.fields.size() <= (takesPairs ? 2 : 1), "the model cannot read {} at once",
          quotedList(text.fields));
  if (text.task == TextTask::completion && folded(text.fields[0]) == "messages")
    text.task = TextTask::chat;
  return text;
}

void requireFits(const Text& text, const Record& first, const TextModel& model) {
  if (model.decoderTokens) {
    return require(text.task == TextTask::completion,
                   "an encoder with a decoder takes a 'prompt' and its 'completion', not {}",
                   quotedList(fieldNames(first)));
  }
  if (!generates(text.task)) return;
  require(model.gives == Gives::tokenScores && model.attention().isCausal,
          "the fields {} are for a model that generates, and this one {}; a classifier needs a "
          "'label', or another field as target= or --target, and an embedder an 'anchor' and a "
          "'positive'",
          quotedList(fieldNames(first)),
          model.gives == Gives::tokenScores
              ? "sees the tokens ahead"
              : fmt::format("ends in '{}', which does not score the next token", model.output));
}

}  // namespace

Preprocessing::Text chooseFields(const Record& first, const DatasetOptions& options) {
  Text text = options.targets.empty() ? toPredict(first, options) : toLearn(first, options);
  requireFits(text, first, *options.text_model);
  const std::optional<Text>& known = options.known.text;
  text.max_length = options.text.max_length || !known ? options.text.max_length : known->max_length;
  text.raw = options.text.raw || (known && known->raw);
  return text;
}

}  // namespace regrad::data
