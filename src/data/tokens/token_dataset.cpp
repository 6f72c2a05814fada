#include "data/tokens/token_dataset.hpp"

#include <algorithm>

#include "regrad/data.hpp"

namespace regrad::data {
namespace {

class TokenDataset : public Dataset {
 public:
  TokenDataset(TokenStore store, DatasetInfo info)
      : store_(std::move(store)), model_(store_.model), info_(std::move(info)) {}

  int64_t rows() const override { return std::ssize(store_.starts) - 1; }
  DatasetInfo info() const override { return info_; }
  uint64_t digest() const override { return store_.digest; }

  int64_t length(int64_t row) const override {
    if (packs()) return 0;
    int64_t longest = 0;
    for (int64_t part = 0; part < partsOf(row); ++part)
      longest = std::max<int64_t>(longest, std::ssize(sequenceOf(row, part)));
    return widthFor(longest, model_.tokens);
  }

  Tensors read(std::span<const int64_t> rows, std::optional<uint64_t>) const override {
    checkRows(*this, rows);
    require(!rows.empty(), "a batch of text needs a row");
    if (learnsPairs()) return pairs(rows);
    Tensors batch = decodes() && !predicts() ? shifted(rows) : inputs(linesOf(rows, 0));
    if (model_.decoderTokens && !predicts()) addAnswers(batch, rows);
    if (store_.labels) batch[store_.target] = takeRows(*store_.labels, rows);
    if (store_.weights) batch[rowWeightsInfo().name] = takeRows(*store_.weights, rows);
    return batch;
  }

  Tensors read_kept(std::span<const int64_t> rows) const override {
    checkRows(*this, rows);
    return store_.kept(rows);
  }

 private:
  bool predicts() const { return store_.target.empty(); }
  bool decodes() const { return generates(store_.task) && !model_.decoderTokens; }
  bool learnsPairs() const { return store_.task == TextTask::embedding && !predicts(); }
  bool packs() const { return store_.attention.keepsRowsApart && !predicts() && !store_.weights; }

  int64_t partsOf(int64_t row) const { return store_.starts[row + 1] - store_.starts[row]; }
  Sequence sequenceOf(int64_t row, int64_t part = 0) const {
    const ByteSpan bytes = store_.sequences[store_.starts[row] + part];
    return {reinterpret_cast<const MarkedToken*>(bytes.data()), bytes.size() / sizeof(MarkedToken)};
  }
  std::vector<Line> linesOf(std::span<const int64_t> rows, int64_t part) const {
    std::vector<Line> lines;
    for (const int64_t row : rows) lines.push_back({sequenceOf(row, part)});
    return lines;
  }

  /// A prompt to generate from is not padded, and nor is more than must be where no mask hides it.
  int64_t widthOf(const std::vector<Line>& lines, const TensorInfo& input) const {
    return widthFor(longestOf(lines), input);
  }
  int64_t widthFor(int64_t longest, const TensorInfo& input) const {
    if (predicts() && generates(store_.task)) return longest;
    const bool padsFreely = model_.mask || decodes();
    return fixedLengthOf(input).value_or(padsFreely ? paddedLength(longest, store_.limit)
                                                    : longest);
  }
  Tensors inputs(const std::vector<Line>& lines) const {
    return inputsOf(lines, widthOf(lines, model_.tokens), store_.pad, model_,
                    store_.attention.addsMask, !decodes());
  }

  Tensors shifted(std::span<const int64_t> rows) const {
    std::vector<Sequence> fed;
    std::vector<Ints> places;
    for (const int64_t row : rows) {
      places.push_back({std::ssize(fed)});
      fed.push_back(sequenceOf(row).first(sequenceOf(row).size() - 1));
    }
    if (packs()) places = packed(fed, store_.limit, fixedLengthOf(model_.tokens).has_value());
    std::vector<Line> lines(places.size()), labels(places.size());
    for (size_t line = 0; line < places.size(); ++line) {
      for (const int64_t i : places[line]) {
        lines[line].push_back(fed[i]);
        labels[line].push_back(sequenceOf(rows[i]).subspan(1));
      }
    }
    Tensors batch = inputs(lines);
    batch[store_.target] =
        matrixOf(labels, widthOf(lines, model_.tokens), kNoLabel, [](MarkedToken token, int64_t) {
          return token >= kMark ? int64_t{token - kMark} : kNoLabel;
        });
    return batch;
  }

  void addAnswers(Tensors& batch, std::span<const int64_t> rows) const {
    const TensorInfo& input = model_.decoderTokens.value();
    const std::vector<Line> answers = linesOf(rows, 1);
    const auto start = static_cast<MarkedToken>(model_.startToken.value());
    std::vector<Line> lines;
    lines.reserve(answers.size());
    for (const Line& answer : answers)
      lines.push_back({{&start, 1}, answer[0].first(answer[0].size() - 1)});
    const int64_t width = widthOf(lines, input);
    require(longestOf(lines) <= width, "the decoder takes {} tokens; give that as max_length",
            width);
    batch[input.name] = idsOf(lines, width, store_.pad, input.dtype);
    batch[store_.target] = idsOf(answers, width, kNoLabel, DType::int64);
  }

  /// The anchors, and then each other text once, so that none is a rival of itself.
  Tensors pairs(std::span<const int64_t> rows) const {
    std::vector<Line> lines = linesOf(rows, 0);
    Ints matches;
    for (const int64_t row : rows) {
      for (int64_t part = 1; part < partsOf(row); ++part) {
        const Sequence text = sequenceOf(row, part);
        const auto isIt = [&](const Line& line) { return std::ranges::equal(line[0], text); };
        const int64_t place =
            std::find_if(lines.begin() + std::ssize(rows), lines.end(), isIt) - lines.begin();
        if (place == std::ssize(lines)) lines.push_back({text});
        if (part == 1) matches.push_back(place);
      }
    }
    Tensors batch = inputs(lines);
    matches.resize(lines.size(), kNoLabel);
    batch[store_.target] = Tensor::copy_of({matches.data(), {std::ssize(matches)}});
    Ints weighed(rows.begin(), rows.end());
    weighed.resize(lines.size(), rows[0]);
    if (store_.weights) batch[rowWeightsInfo().name] = takeRows(*store_.weights, weighed);
    return batch;
  }

  const TokenStore store_;
  const TextModel& model_;
  const DatasetInfo info_;
};

}  // namespace

std::shared_ptr<Dataset> datasetOf(TokenStore store, DatasetInfo info) {
  return std::make_shared<TokenDataset>(std::move(store), std::move(info));
}

}  // namespace regrad::data
