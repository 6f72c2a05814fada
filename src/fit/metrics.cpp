#include "fit/metrics.hpp"

#include <algorithm>
#include <cmath>

#include "base/element.hpp"
#include "regrad/data.hpp"
#include "task/traced_loss.hpp"

namespace regrad {
namespace {

using train::Compared;

struct MetricKind {
  std::string_view name;
  bool isOfValues, isBetterHigh;
};
constexpr MetricKind kMetrics[] = {{"accuracy", false, true},    {"f1", false, true},
                                   {"precision", false, true},   {"recall", false, true},
                                   {"auc", false, true},         {"iou", false, true},
                                   {"perplexity", false, false}, {"mae", true, false},
                                   {"rmse", true, false},        {"r2", true, true}};

const MetricKind* kindOf(std::string_view name) {
  const MetricKind* kind = std::ranges::find(kMetrics, name, &MetricKind::name);
  return kind != std::end(kMetrics) ? kind : nullptr;
}

/// 0 where nothing was predicted or present, as in scikit-learn.
double share(double part, double whole) { return whole > 0 ? part / whole : 0; }

}  // namespace

MetricRequest::MetricRequest(const std::vector<std::string>& asked, bool needsConfusion)
    : confusion(needsConfusion) {
  std::vector<std::string> known;
  for (const MetricKind& kind : kMetrics) known.emplace_back(kind.name);
  for (const std::string& name : asked) {
    if (name == "loss" || std::ranges::count(names, name) > 0) continue;
    require(kindOf(name) != nullptr, "there is no metric '{}'; there are {}{}", name,
            quotedList(known), didYouMean(name, known));
    names.push_back(name);
  }
}

void MetricRequest::requireSuits(Compared compared) const {
  const bool hasClasses = compared == Compared::classes || compared == Compared::truths;
  require(!confusion || hasClasses, "a confusion matrix needs a loss that has classes");
  for (const std::string& name : names) {
    const bool isOfValues = kindOf(name)->isOfValues;
    require(
        isOfValues ? compared == Compared::values : hasClasses,
        "the metric '{}' needs a loss that has {}", name,
        isOfValues ? "values: MSE, L1 or Huber" : "classes: CrossEntropy, NLL or BCEWithLogits");
  }
}

bool isBetterHigh(std::string_view metric) {
  const MetricKind* kind = kindOf(metric.starts_with("val_") ? metric.substr(4) : metric);
  return kind != nullptr && kind->isBetterHigh;
}

// The scatter is summed as by Chan, Golub and LeVeque, so that a large mean costs no digits.
void MetricSums::Column::add(const Column& more) {
  const double gap = more.mean - mean, part = share(more.weight, weight + more.weight);
  scatter += more.scatter + gap * gap * weight * part;
  mean += gap * part;
  for (const auto sum : {&Column::hits, &Column::predicted, &Column::actual, &Column::weight,
                         &Column::absolute, &Column::squared}) {
    this->*sum += more.*sum;
  }
}

MetricSums::MetricSums(const MetricRequest& request, Compared compared, const Tensors& results)
    : compared_(compared),
      keepsRanks_(std::ranges::count(request.names, "auc") > 0),
      keepsConfusion_(request.confusion) {
  if (!results.contains(kScores)) return;
  const Tensor& scores = results.at(kScores);
  columns_.resize(scores.shape()[1]);
  if (compared == Compared::classes) {
    const bool isSingle = scores.dtype() == DType::float32;
    addClasses(isSingle ? scores : convert(scores, DType::float32), results.at(kTargets),
               results.at(kWeights));
  } else {
    addElements(scores, results.at(kTargets), results.at(kWeights));
  }
}

void MetricSums::addClasses(const Tensor& scores, const Tensor& labels, const Tensor& weights) {
  const auto classes = static_cast<int32_t>(columns_.size());
  for (int64_t i = 0; i < labels.size(); ++i) {
    const auto weight = elementOf<double>(weights, i);
    if (weight == 0) continue;
    const std::span row = scores.values<float>().subspan(i * classes, classes);
    const int64_t label = elementOf<int64_t>(labels, i),
                  best = std::ranges::max_element(row) - row.begin();
    columns_[label].actual += weight;
    columns_[best].predicted += weight;
    if (best == label) columns_[label].hits += weight;
    weight_ += weight;
    logLikelihood_ += weight * row[label];
    if (keepsConfusion_) confusion_[{label, best}] += weight;
    // The odds of two classes keep their order where the probabilities have rounded to 1.
    for (int32_t c = classes == 2 ? 1 : 0; keepsRanks_ && c < classes; ++c) {
      ranked_.push_back(
          {c, classes == 2 ? row[1] - row[0] : row[c], static_cast<float>(weight), c == label});
    }
  }
}

void MetricSums::addElements(const Tensor& scores, const Tensor& targets, const Tensor& weights) {
  require(!keepsConfusion_ || columns_.size() == 1,
          "a confusion matrix needs one class for each row, and these have {} labels",
          columns_.size());
  for (int64_t i = 0; i < scores.size(); ++i) {
    const auto y = elementOf<double>(scores, i), t = elementOf<double>(targets, i),
               w = elementOf<double>(weights, i);
    if (w == 0) continue;
    const auto column = static_cast<int32_t>(i % std::ssize(columns_));
    weight_ += w;
    if (compared_ == Compared::values) {
      columns_[column].add({.weight = w,
                            .mean = t,
                            .absolute = w * std::abs(y - t),
                            .squared = w * (y - t) * (y - t)});
      continue;
    }
    const bool isPredicted = y > 0, isActual = t > 0.5;
    columns_[column].add({isPredicted && isActual ? w : 0, isPredicted ? w : 0, isActual ? w : 0});
    logLikelihood_ -= w * (std::max(y, 0.0) - t * y + std::log1p(std::exp(-std::abs(y))));
    if (keepsConfusion_) confusion_[{isActual ? 1 : 0, isPredicted ? 1 : 0}] += w;
    if (keepsRanks_)
      ranked_.push_back({column, static_cast<float>(y), static_cast<float>(w), isActual});
  }
}

void MetricSums::add(const MetricSums& more) {
  if (isEmpty()) return void(*this = more);
  if (more.isEmpty()) return;
  columns_.resize(std::max(columns_.size(), more.columns_.size()));
  for (size_t i = 0; i < more.columns_.size(); ++i) columns_[i].add(more.columns_[i]);
  weight_ += more.weight_;
  logLikelihood_ += more.logLikelihood_;
  keepsRanks_ = keepsRanks_ && more.keepsRanks_;
  ranked_.insert(ranked_.end(), more.ranked_.begin(), more.ranked_.end());
  for (const auto& [cell, weight] : more.confusion_) confusion_[cell] += weight;
}

std::vector<double> MetricSums::packed() const {
  std::vector<double> all;
  const auto put = [&](auto... numbers) { (all.push_back(static_cast<double>(numbers)), ...); };
  put(compared_, keepsRanks_, weight_, logLikelihood_, columns_.size(), ranked_.size(),
      confusion_.size());
  for (const Column& c : columns_)
    put(c.hits, c.predicted, c.actual, c.weight, c.mean, c.scatter, c.absolute, c.squared);
  for (const Ranked& r : ranked_) put(r.column, r.score, r.weight, r.isPositive);
  for (const auto& [cell, weight] : confusion_) put(cell.first, cell.second, weight);
  return all;
}

MetricSums::MetricSums(std::span<const double> packed) {
  const auto take = [&] {
    require(!packed.empty(), "the sums of the metrics are cut short");
    return std::exchange(packed, packed.subspan(1))[0];
  };
  const auto whole = [&] { return convertNumber<int64_t>(take()); };
  compared_ = static_cast<Compared>(whole() & 3);
  keepsRanks_ = take() != 0;
  weight_ = take();
  logLikelihood_ = take();
  const int64_t columns = whole(), ranked = whole(), cells = whole();
  for (int64_t i = 0; i < columns; ++i)
    columns_.push_back({take(), take(), take(), take(), take(), take(), take(), take()});
  for (int64_t i = 0; i < ranked; ++i) {
    ranked_.push_back({static_cast<int32_t>(whole()), static_cast<float>(take()),
                       static_cast<float>(take()), take() != 0});
  }
  for (int64_t i = 0; i < cells; ++i) {
    const std::pair cell{whole(), whole()};
    confusion_[cell] = take();
  }
}

Metrics MetricSums::metrics(const MetricRequest& request) const {
  Metrics all;
  for (const std::string& name : request.names) {
    if (isEmpty() || name == "accuracy" || (name == "auc" && !keepsRanks_)) continue;
    all[name] = weight_ > 0 ? valueOf(name) : NAN;
  }
  return all;
}

double MetricSums::valueOf(const std::string& name) const {
  if (name == "perplexity") return std::exp(-logLikelihood_ / weight_);
  if (name == "auc") return areaUnderCurve();
  const auto ofColumn = [&](const Column& c) {
    if (name == "precision") return share(c.hits, c.predicted);
    if (name == "recall") return share(c.hits, c.actual);
    if (name == "f1") return share(2 * c.hits, c.predicted + c.actual);
    if (name == "iou") return share(c.hits, c.predicted + c.actual - c.hits);
    if (name == "mae") return share(c.absolute, c.weight);
    if (name == "rmse") return std::sqrt(share(c.squared, c.weight));
    return c.scatter > 0 ? 1 - c.squared / c.scatter : c.squared > 0 ? 0.0 : 1.0;
  };
  const bool hasClasses = compared_ == Compared::classes;
  if (hasClasses && columns_.size() == 2) return ofColumn(columns_[1]);
  double sum = 0, count = 0;
  for (const Column& column : columns_) {
    if (hasClasses && column.predicted + column.actual == 0) continue;
    sum += ofColumn(column);
    ++count;
  }
  return sum / count;
}

// The chance that a positive scores above a negative, where a tie counts half. It is the mean over
// the columns that have both.
double MetricSums::areaUnderCurve() const {
  if (std::ranges::any_of(ranked_, [](const Ranked& r) { return std::isnan(r.score); })) return NAN;
  std::vector<Ranked> sorted = ranked_;
  const auto place = [](const Ranked& r) { return std::pair(r.column, r.score); };
  std::ranges::stable_sort(sorted, {}, place);
  double sum = 0, count = 0;
  for (auto at = sorted.begin(); at != sorted.end();) {
    double positives = 0, negatives = 0, won = 0;
    for (const int32_t column = at->column; at != sorted.end() && at->column == column;) {
      double up = 0, down = 0;
      for (const auto tie = place(*at); at != sorted.end() && place(*at) == tie; ++at)
        (at->isPositive ? up : down) += at->weight;
      won += up * (negatives + down / 2);
      positives += up;
      negatives += down;
    }
    if (positives == 0 || negatives == 0) continue;
    sum += won / (positives * negatives);
    ++count;
  }
  return count > 0 ? sum / count : NAN;
}

}  // namespace regrad
