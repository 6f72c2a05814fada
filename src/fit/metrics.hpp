#pragma once

#include <map>
#include <span>

#include "regrad/fit.hpp"
#include "train/criteria.hpp"

namespace regrad {

/// What is to be measured, beside the loss and the accuracy that a tally has.
struct MetricRequest {
  /// Throws on a name that is no metric.
  explicit MetricRequest(const std::vector<std::string>& asked = {}, bool needsConfusion = false);

  bool isEmpty() const { return names.empty() && !confusion; }
  /// Throws unless a loss that compares such things has them all.
  void requireSuits(train::Compared compared) const;

  std::vector<std::string> names;
  bool confusion = false;
};

/// Whether a metric is the better the greater it is. "val_" may come before its name.
bool isBetterHigh(std::string_view metric);

/// All that the metrics of some rows follow from. They have scikit-learn's values.
class MetricSums {
 public:
  /// The weight of the rows of each true and predicted class.
  using Confusion = std::map<std::pair<int64_t, int64_t>, double>;

  MetricSums() = default;
  /// Of one batch, from the internal results of its run.
  MetricSums(const MetricRequest& request, train::Compared compared, const Tensors& results);
  void add(const MetricSums& more);

  /// For other ranks and for checkpoints. The second throws unless the numbers are such.
  std::vector<double> packed() const;
  explicit MetricSums(std::span<const double> packed);

  bool isEmpty() const { return columns_.empty(); }
  train::Compared compared() const { return compared_; }
  /// Those that it can give.
  Metrics metrics(const MetricRequest& request) const;
  const Confusion& confusion() const { return confusion_; }

 private:
  /// A class, a truth or a value.
  struct Column {
    double hits = 0, predicted = 0, actual = 0;  ///< weights of positives
    double weight = 0, mean = 0, scatter = 0;    ///< of the targets
    double absolute = 0, squared = 0;            ///< errors

    void add(const Column& more);
  };
  struct Ranked {
    int32_t column;
    float score, weight;
    bool isPositive;
  };

  void addClasses(const Tensor& scores, const Tensor& labels, const Tensor& weights);
  void addElements(const Tensor& scores, const Tensor& targets, const Tensor& weights);
  double valueOf(const std::string& name) const;
  double areaUnderCurve() const;

  train::Compared compared_ = train::Compared::nothing;
  bool keepsRanks_ = false, keepsConfusion_ = false;
  double weight_ = 0, logLikelihood_ = 0;
  std::vector<Column> columns_;
  std::vector<Ranked> ranked_;
  Confusion confusion_;
};

}  // namespace regrad
