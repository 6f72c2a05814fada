// Text is read, checked and tokenized once, as it is opened, a record at a time.

#include <algorithm>
#include <cmath>

#include "base/digest.hpp"
#include "data/files.hpp"
#include "data/first_line.hpp"
#include "data/kept_columns.hpp"
#include "data/text.hpp"
#include "data/tokens/encoder.hpp"
#include "data/tokens/fields.hpp"
#include "data/tokens/text_labels.hpp"
#include "data/tokens/token_dataset.hpp"

namespace regrad::data {
namespace {

class TextReader {
 public:
  TextReader(const DatasetOptions& options, DatasetInfo info)
      : options_(options), model_(*options.text_model), info_(std::move(info)) {
    require(model_.folder.has_value(),
            "the data is text, and there is no tokenizer.json beside the model's file; put it "
            "there, or give a folder or hf://owner/name that has both");
    require(options.text.open_tokenizer != nullptr,
            "the data is text, which needs a tokenizer: use the command or Python, or set "
            "TextOptions::open_tokenizer");
    require(!options.scale, "a scale does not apply to text");
    require(options.targets.size() <= 1, "text has one target, and the loss has {}",
            options.targets.size());
    const bool isRaw = options.text.raw || (options.known.text && options.known.text->raw);
    info_.tokenizer = options.text.open_tokenizer(*model_.folder, isRaw);
  }

  void add(const Record& record, const std::string& place) {
    if (!encoder_) begin(record);
    for (const TokenRow& row : encoder_->rowsOf(record, place)) {
      starts_.push_back(sequences_.size());
      for (const std::vector<MarkedToken>& tokens : row) {
        sequences_.add(std::as_bytes(std::span(tokens)));
        digest_.numbers(tokens);
        info_.longest = std::max<int64_t>(info_.longest, std::ssize(tokens));
      }
      if (!text_.target.empty()) labels_.add(textIn(record, text_.target), place);
      if (isWeighed_) weights_.push_back(weightOf(textIn(record, options_.sample_weight)));
      for (const std::string& name : options_.keep) {
        const bool isNull = record.contains(name) && record.at(name).is_null();
        kept_.add(asBytes(isNull ? "" : spelledValue(fieldOf(record, name))));
      }
    }
  }

  std::shared_ptr<Dataset> finish() {
    require(encoder_ && !starts_.empty(), "it has no rows of text");
    starts_.push_back(sequences_.size());
    TokenStore store{sequences_.finish(), std::move(starts_)};
    if (!text_.target.empty()) {
      store.labels = labels_.finish(options_, text_, info_);
      digest_.tensor(*store.labels);
    }
    if (isWeighed_) store.weights = Tensor::copy_of({weights_.data(), {std::ssize(weights_)}});
    if (options_.targets.empty() && text_.task == TextTask::classification)
      info_.classes = options_.classes.empty() ? model_.classes : options_.classes;
    store.kept = keptCells(options_.keep, kept_.finish());
    store.digest = digest_.numbers(weights_).value();
    store.task = text_.task;
    store.model = model_;
    store.model.attention = nullptr;  // it holds the model's weights
    if (generates(text_.task) && !model_.decoderTokens) store.attention = model_.attention();
    store.limit = encoder_->limit();
    const Tokenizer::Settings settings = info_.tokenizer->settings();
    store.pad = settings.pad.value_or(settings.eos.value_or(0));
    if (!options_.targets.empty()) store.target = options_.targets[0].name;
    std::ranges::copy(encoder_->notes(), std::back_inserter(info_.notes));
    info_.preprocessing.text = text_;
    info_.text = options_.text;
    info_.has_target = !options_.targets.empty();
    info_.columns = text_.fields;
    return datasetOf(std::move(store), std::move(info_));
  }

 private:
  void begin(const Record& first) {
    text_ = chooseFields(first, options_);
    require(generates(text_.task) || !model_.hasSquareMask(),
            "the model takes a mask for each pair of tokens, which only a decoder is given");
    require(!model_.decoderTokens || model_.startToken,
            "the decoder's first token is not known; the model's config.json must give it as "
            "decoder_start_token_id");
    encoder_.emplace(text_, options_, *info_.tokenizer);
    const std::string& weights = options_.sample_weight;
    isWeighed_ =
        !weights.empty() && (!options_.may_lack_weights || findField(first, weights) != nullptr);
    std::vector<std::string> used = options_.table.ignore, unused = fieldNames(first);
    used.insert(used.end(), text_.fields.begin(), text_.fields.end());
    used.insert(used.end(), {text_.target, weights, "tools"});
    std::erase_if(unused, [&](const std::string& name) {
      return std::ranges::count(used, folded(name), folded) > 0;
    });
    if (!unused.empty() && !options_.targets.empty() && options_.table.columns.empty())
      info_.notes.push_back("not using " + quotedList(unused));
  }

  static float weightOf(const std::string& cell) {
    const double weight = roughNumber(trimmed(cell));
    require(weight >= 0, "its weight '{}' is not a number of at least 0", cell);
    return static_cast<float>(weight);
  }

  const DatasetOptions& options_;
  const TextModel& model_;
  DatasetInfo info_;
  Preprocessing::Text text_;
  std::optional<RecordEncoder> encoder_;
  Pieces::Writer sequences_, kept_;
  Ints starts_;
  TextLabels labels_;
  bool isWeighed_ = false;
  std::vector<float> weights_;
  Digest digest_;
};

}  // namespace

std::shared_ptr<Dataset> openText(std::span<const DataFile> files, const DatasetOptions& options,
                                  DatasetInfo info) {
  TextReader reader(options, std::move(info));
  std::vector<std::string> names;
  for (const DataFile& file : files) {
    require(file.name.empty(), "'{}' is text, and takes no name", file.path.string());
    const std::string in = files.size() > 1 ? " of '" + file.path.string() + "'" : "";
    forEachRecord(file.path, options, [&](const Record& record, const std::string& place) {
      reader.add(record, place + in);
    });
    names.push_back(file.path.string());
  }
  try {
    return reader.finish();
  } catch (const Error& error) {
    fail("cannot read {}: {}", quotedList(names), error.what());
  }
}

std::shared_ptr<Dataset> openText(const DataFrame& frame, const DatasetOptions& options,
                                  DatasetInfo info) {
  TextReader reader(options, std::move(info));
  try {
    forEachRecord(
        frame, [&](const Record& record, const std::string& place) { reader.add(record, place); });
    return reader.finish();
  } catch (const Error& error) {
    fail("cannot read {}: {}", frame.file.empty() ? "the data" : "'" + frame.file.string() + "'",
         error.what());
  }
}

}  // namespace regrad::data
