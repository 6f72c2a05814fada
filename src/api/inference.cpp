#include "regrad/inference.hpp"

#include <cstring>

#include "base/session_mutex.hpp"
#include "base/thread_pool.hpp"
#include "model/lowered_model.hpp"
#include "model/model_access.hpp"
#include "onnx/format/source_files.hpp"

namespace regrad {

namespace {

/// All that one run changes. Runners share only the file, and so the weights as it has them.
struct Runner {
  Runner(const onnx::File& file, const InferenceOptions& options, const MappedFiles& mapped)
      : runtime(options.device, options.threads, options.patterns),
        function(
            runtime, feedRulesOf(file),
            [&](const TraceContext& context) {
              const LoweredModel lowered(file, context, {});
              Outputs outputs = lowered.outputs();
              for (const std::string& anchor : options.anchors)
                outputs.add(anchor, lowered.tensor(anchor));
              return outputs;
            },
            mapped) {
    runtime.profiling = options.profile;
    onnx::requireSupported(file);
    for (const std::string& warning : file.warnings()) runtime.warn(warning);
    for (const std::string& anchor : options.anchors) requireTensor(file, anchor, "an anchor");
    function.prepare();
  }

  Runtime runtime;
  TracedFunction function;
  Plans lastPlans;
};

/// Room for one run at a time. Its runner is made when it is first needed.
struct Lane {
  bool tryToTake() {
    if (!mutex.takeIfAbandoned()) return mutex.try_lock();
    std::ignore = runner.release();  // the fork caught it in the middle of a run
    return true;
  }

  SessionMutex mutex;
  std::unique_ptr<Runner> runner;
};

/// As many as can run without taking cores from each other.
size_t laneCount(const InferenceOptions& options, const plan::Backend& backend) {
  if (!backend.capabilities().runsSideBySide || options.profile || options.threads.value_or(0) < 1)
    return 1;
  return std::max(availableCores() / *options.threads, 1);
}

void requireFit(const std::string& name, const Tensor& result, const MutableView& buffer) {
  require(result.kind() == Tensor::Kind::tensor && result.dtype() != DType::string,
          "'{}' is not a tensor of numbers, and so cannot be written to a buffer", name);
  if (result.dtype() == buffer.dtype() && result.shape() == buffer.shape()) return;
  fail("'{}' is {}{}, but its buffer is {}{}", name, dtype_name(result.dtype()),
       toString(result.shape()), dtype_name(buffer.dtype()), toString(buffer.shape()));
}

}  // namespace

struct InferenceSession::State {
  State(Model source, InferenceOptions chosen)
      : model(std::move(source)),
        file(ModelAccess::file(model)),
        mapped(onnx::mappedFilesOf(file.message())),
        options(std::move(chosen)) {
    std::unique_ptr<Runner> first = newRunner();
    lanes = std::vector<Lane>(laneCount(options, *first->runtime.backend));
    lanes[0].runner = std::move(first);
  }

  std::unique_ptr<Runner> newRunner() const {
    return mapped.guard([&] { return std::make_unique<Runner>(file, options, mapped); });
  }

  /// Calls `work` with the runner of a lane, after waiting for that.
  template <class Work>
  auto inLane(size_t index, bool isTaken, Work work) {
    Lane& lane = lanes[index];
    if (!isTaken && !lane.tryToTake()) lane.mutex.lock();
    const std::lock_guard lock(lane.mutex, std::adopt_lock);
    if (!lane.runner) lane.runner = newRunner();
    return work(*lane.runner);
  }

  /// The first free lane is taken, so that one thread alone only ever uses one.
  Tensors run(const Feed& feed) {
    size_t index = 0;
    while (index < lanes.size() && !lanes[index].tryToTake()) ++index;
    const bool isTaken = index < lanes.size();
    if (!isTaken) index = waits++ % lanes.size();
    return inLane(index, isTaken, [&](Runner& runner) {
      runner.runtime.randomKey()[1] = runs++;
      Run run = runner.function.run(feed);
      runner.lastPlans = std::move(run.plans);
      lastLane = index;
      return std::move(run.results);
    });
  }

  /// A feed of the declared shapes, if those are all fixed.
  std::optional<Tensors> fixedFeed() const {
    Tensors feed;
    for (const TensorInfo& info : file.inputs()) {
      Ints shape;
      for (const Axis& axis : info.shape) {
        if (const auto* size = std::get_if<int64_t>(&axis)) shape.push_back(*size);
      }
      if (!info.has_rank || info.kind != TensorView::Kind::tensor ||
          shape.size() < info.shape.size())
        return std::nullopt;
      feed[info.name] = Tensor::zeros(info.dtype, shape);
    }
    return feed;
  }

  Model model;
  const onnx::File& file;
  const MappedFiles mapped;
  const InferenceOptions options;
  std::vector<Lane> lanes;
  std::atomic<int64_t> runs = 0;
  std::atomic<size_t> waits = 0;
  std::atomic<size_t> lastLane = 0;
  SessionMutex warnedMutex;
  std::set<std::string> warned;
};

InferenceSession::InferenceSession(const Model& model, const InferenceOptions& options)
    : state_(std::make_unique<State>(model, options)) {}
InferenceSession::InferenceSession(InferenceSession&&) noexcept = default;
InferenceSession& InferenceSession::operator=(InferenceSession&&) noexcept = default;
InferenceSession::~InferenceSession() = default;

Tensors InferenceSession::run(const Feed& feed) { return state_->run(feed); }

std::vector<Tensor> InferenceSession::run(const std::vector<std::string>& names, const Feed& feed) {
  std::vector<std::string> offered;
  for (const TensorInfo& info : get_outputs()) offered.push_back(info.name);
  const std::vector<std::string> wanted = names.empty() ? offered : names;
  offered.insert(offered.end(), state_->options.anchors.begin(), state_->options.anchors.end());
  for (const std::string& name : wanted) {
    if (std::ranges::count(offered, name) > 0) continue;
    fail("'{}' is neither an output nor an anchor; those are {}{}", name, quotedList(offered),
         didYouMean(name, offered));
  }
  const Tensors results = run(feed);
  std::vector<Tensor> list;
  list.reserve(wanted.size());
  for (const std::string& name : wanted) list.push_back(results.at(name));
  return list;
}

void InferenceSession::run_into(const Feed& feed,
                                const std::map<std::string, MutableView>& buffers) {
  std::vector<std::string> names;
  names.reserve(buffers.size());
  for (const auto& [name, buffer] : buffers) names.push_back(name);
  const std::vector<Tensor> results = run(names, feed);

  for (size_t i = 0; i < names.size(); ++i) requireFit(names[i], results[i], buffers.at(names[i]));
  for (size_t i = 0; i < names.size(); ++i) {
    if (results[i].size() == 0) continue;
    std::memcpy(buffers.at(names[i]).mutable_data(), results[i].data(), results[i].nbytes());
  }
}

std::vector<TensorInfo> InferenceSession::get_inputs() const { return state_->file.inputs(); }
std::vector<TensorInfo> InferenceSession::get_outputs() const { return state_->file.outputs(); }

Report InferenceSession::report() const {
  return state_->inLane(state_->lastLane, false, [&](Runner& runner) {
    if (const std::optional<Tensors> feed =
            runner.lastPlans.empty() ? state_->fixedFeed() : std::nullopt) {
      runner.lastPlans = runner.function.run({feed->begin(), feed->end()}, false).plans;
    }
    return reportOn(runner.lastPlans, *runner.runtime.backend);
  });
}

// The warnings of a busy lane wait for the next call.
std::vector<std::string> InferenceSession::take_warnings() {
  std::vector<std::string> fresh;
  for (Lane& lane : state_->lanes) {
    if (!lane.tryToTake()) continue;
    const std::lock_guard lock(lane.mutex, std::adopt_lock);
    if (!lane.runner) break;
    for (std::string& warning : lane.runner->runtime.takeWarnings()) {
      const std::lock_guard noting(state_->warnedMutex);
      if (state_->warned.insert(warning).second) fresh.push_back(std::move(warning));
    }
  }
  return fresh;
}

}  // namespace regrad
