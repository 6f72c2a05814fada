#include "task/classifier.hpp"

#include <algorithm>
#include <cmath>

#include "base/element.hpp"
#include "data/labels.hpp"
#include "onnx/lower/infer.hpp"
#include "ops/ops.hpp"
#include "train/loss_options.hpp"
#include "train/losses.hpp"
#include "train/probabilities.hpp"

namespace regrad {
namespace {

/// Whether it has one score for each row or pixel.
bool hasOneScore(const TensorInfo& y) {
  const Axis one = int64_t{1};
  return y.shape.size() == 1 || (y.shape.size() > 1 && y.shape.back() == one) ||
         (y.shape.size() == 4 && y.shape[1] == one);
}

std::string labelAt(const Tensor& labels, int64_t i) {
  return labels.dtype() == DType::string ? std::string(labels.values<std::string_view>()[i])
                                         : std::to_string(elementOf<int64_t>(labels, i));
}

}  // namespace

std::optional<Classifier> Classifier::of(const Task& task, const onnx::File& file,
                                         std::optional<int64_t> top) {
  using train::Compared;
  require(top.value_or(1) >= 1, "top must be at least 1, not {}", top.value_or(1));
  const std::optional<std::string> predicted = predictedTensor(task, file);
  require(predicted || !top, "top needs classes, and the model has no floating output");
  if (!predicted) return std::nullopt;
  Classifier made;
  made.tensor_ = *predicted;
  made.evidence_ = evidenceOf(file, {*predicted})[0];
  made.top_ = top;
  made.classes_ = task.classes;
  made.graph_ = labelsOf(file);
  const TensorInfo y = onnx::inferTensors(file, {*predicted})[0];

  const auto own = std::ranges::find(task.loss.terms(), *predicted, &Loss::Term::tensor);
  if (own == task.loss.terms().end()) {
    made.isCalibrated_ = made.graph_.output.empty() || areProbabilities(made.evidence_);
    // One number that is called a logit may as well be a regression's.
    const bool isShown =
        hasOneScore(y) ? areProbabilities(made.evidence_)
                       : made.evidence_ == Evidence::shared || made.evidence_ == Evidence::logits;
    const bool hasClasses = !made.classes_.empty() || !made.graph_.classes.empty();
    return hasClasses || top || (isShown && y.shape.size() <= 2) ? std::optional(made)
                                                                 : std::nullopt;
  }
  Loss::Term term = *own;
  if (const auto* axis = train::optionOf<std::optional<int64_t>>(term, "axis")) made.axis_ = *axis;
  const Compared compared = train::comparedBy(term);
  require(!top || compared != Compared::values, "top needs classes, and the model predicts values");
  made.areIndependent_ = compared == Compared::truths;
  const bool hasOneLabel =
      compared == Compared::classes || (made.areIndependent_ && hasOneScore(y));
  return hasOneLabel || top ? std::optional(made) : std::nullopt;
}

// Tokens have their classes last, and pixels have fewer classes than the image is wide.
int64_t Classifier::classAxis(const Ints& shape) const {
  if (axis_) return *axis_;
  const int64_t named = std::ssize(classes_);
  if ((shape[1] == named) != (shape.back() == named)) return shape[1] == named ? 1 : -1;
  return shape.size() > 3 && shape[1] < shape.back() ? 1 : -1;
}

Value Classifier::probabilitiesOf(Value y, const TraceContext& context) const {
  using namespace ops;
  require(y.rank() > 0, "'{}' is a scalar, so it has no classes", tensor_);
  const bool isGiven =
      areProbabilities(evidence_) || train::probabilitiesIn(y) != train::Probabilities::none;
  y = cast(y.rank() == 1 ? unsqueeze(y, {1}) : y, DType::float32);
  if (y.rank() > 2) y = moveAxis(y, classAxis(context.measure(y.shape())), -1);
  const bool isSingle = context.measure({y.dim(-1)})[0] == 1;
  const Value p = isGiven ? y : isSingle || areIndependent_ ? sigmoid(y) : softmax(y, -1);
  return isSingle ? concat({isGiven ? 1 - p : sigmoid(-y), p}, -1) : p;
}

void Classifier::label(Predictions& predictions, const Tensor& probabilities) const {
  Ints shape = probabilities.shape();
  const int64_t width = shape.back();
  shape.pop_back();
  const bool isOneARow = shape.size() == 1;
  // A head may have more units than there are classes.
  const int64_t classes = classes_.empty() ? width : std::min<int64_t>(width, std::ssize(classes_));
  const int64_t count = product(shape), kept = std::min(top_.value_or(1), classes);
  // The model's own label need not be the likeliest, as a support vector machine's is not.
  const auto own =
      std::ranges::find(predictions.outputs, graph_.output, &NamedTensors::value_type::first);
  const bool takesOwn = !top_ && own != predictions.outputs.end() && own->second.size() == count;
  if (top_) shape.push_back(kept);

  Tensor indices(DType::int64, shape), chances(DType::float32, shape);
  Ints order = sequence(0, classes);
  for (int64_t i = 0; i < count; ++i) {
    const std::span row = probabilities.values<float>().subspan(i * width, width);
    require(!std::isnan(row[0]),
            "the model predicts NaN, which has no label; look for NaN or infinity in the data");
    std::ranges::partial_sort(order, order.begin() + kept, {}, [&](int64_t c) {
      return std::pair(std::isnan(row[c]) ? 1 : -row[c], c);
    });
    for (int64_t k = 0; k < kept; ++k) {
      const int64_t best = takesOwn ? std::ranges::find(graph_.classes, labelAt(own->second, i)) -
                                          graph_.classes.begin()
                                    : order[k];
      indices.mutable_values<int64_t>()[i * kept + k] = best;
      chances.mutable_values<float>()[i * kept + k] = best < width ? row[best] : NAN;
    }
  }
  predictions.label = named(indices, isOneARow);
  if (isCalibrated_ || top_) predictions.probability = chances;
}

Tensor Classifier::named(const Tensor& indices, bool isOneARow) const {
  const std::optional<Ints> numbers = data::classNumbers(classes_);
  if (!numbers && (classes_.empty() || !isOneARow)) return indices;
  Ints values;
  std::vector<std::string> words;
  for (const int64_t index : indices.values<int64_t>()) {
    require(index < std::ssize(classes_), "the model has more classes than the {} that it names",
            classes_.size());
    numbers ? values.push_back((*numbers)[index]) : words.push_back(classes_[index]);
  }
  return numbers ? Tensor::copy_of({values.data(), indices.shape()})
                 : Tensor::strings(words, indices.shape());
}

}  // namespace regrad
