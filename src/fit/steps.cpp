#include "base/element.hpp"
#include "fit/opened_data.hpp"
#include "regrad/data.hpp"

namespace regrad {
namespace {

void checkKeep(const Keep& keep) {
  if (const auto* every = std::get_if<int64_t>(&keep)) {
    return require(*every >= 1, "to keep every n-th result, n must be at least 1, not {}", *every);
  }
  const auto& kind = std::get<std::string>(keep);
  require(kind == "all" || kind == "last" || kind == "sum",
          "keep must be 'all', 'last', 'sum' or a number, not '{}'", kind);
}

/// What is kept of one result over several steps.
class Collector {
 public:
  explicit Collector(Keep keep) : keep_(std::move(keep)) { checkKeep(keep_); }

  void add(const std::string& name, const Tensor& result) {
    const auto* every = std::get_if<int64_t>(&keep_);
    if (every != nullptr && ++seen_ % *every != 0) return;
    if (keep_ == Keep("last") || keep_ == Keep("sum")) {
      if (keep_ == Keep("sum")) addToSum(name, result);
      kept_.clear();
    }
    kept_.push_back(result);
  }

  /// A sum of floats is rounded once, and one of integers or truths is int64.
  std::vector<Tensor> take() {
    if (!sum_.empty()) {
      const DType dtype = isFloat(kept_[0].dtype()) ? kept_[0].dtype() : DType::int64;
      kept_[0] = convert({sum_.data(), kept_[0].shape()}, dtype);
    }
    return std::move(kept_);
  }

 private:
  void addToSum(const std::string& name, const Tensor& result) {
    if (!kept_.empty() && kept_[0].shape() != result.shape()) {
      fail("'{}' has no sum, since its shape changes from {} to {}", name,
           toString(kept_[0].shape()), toString(result.shape()));
    }
    sum_.resize(result.size());
    for (int64_t i = 0; i < result.size(); ++i) sum_[i] += elementOf<double>(result, i);
  }

  Keep keep_;
  int64_t seen_ = 0;
  std::vector<Tensor> kept_;
  std::vector<double> sum_;
};

}  // namespace

std::map<std::string, std::vector<Tensor>> takeSteps(TrainingJob& job, const Data& data,
                                                     const StepsOptions& options) {
  std::vector<std::string> names = job.trainer.state().options.anchors;
  names.emplace_back("loss");
  std::map<std::string, Collector> collectors;
  for (const auto& [name, keep] : options.keep_by_name) {
    require(std::ranges::count(names, name) > 0, "keep names '{}', but the results are {}", name,
            quotedList(names));
    collectors.emplace(name, keep);
  }
  for (const std::string& name : names) collectors.emplace(name, options.keep);

  TaskGuard guard(job.trainer);
  const OpenedData batches(job.trainer, readFor(job, data, data.options(), Use::training),
                           options.batch_size, Use::training);
  batches.begin({});
  while (const Feed* batch = batches.next()) {
    const auto lock = job.trainer.lock();
    const GradientRun run = job.trainer.step(Trainer::Function::step, *batch);
    guard.dismiss();
    for (const auto& [name, result] : run.results) collectors.at(name).add(name, result);
  }
  std::map<std::string, std::vector<Tensor>> kept;
  for (auto& [name, collector] : collectors) kept[name] = collector.take();
  return kept;
}

}  // namespace regrad
