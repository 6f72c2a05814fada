#include "regrad/inference.hpp"

#include <cstring>
#include <mutex>

#include "api/buffers.hpp"
#include "base/session_mutex.hpp"
#include "base/thread_pool.hpp"
#include "model/lowered_model.hpp"
#include "model/model_access.hpp"
#include "onnx/edit/parameters.hpp"
#include "onnx/format/source_files.hpp"
#include "onnx/lower/requests.hpp"
#include "regrad/data.hpp"

namespace regrad {

namespace {

std::string keyOfWeight(const std::string& name) { return "weight:" + name; }

using NameSet = std::set<std::string>;

/// The outputs, and then the anchors.
onnx::Names resultsOf(const onnx::File& file, const InferenceOptions& options) {
  onnx::Names names;
  for (const TensorInfo& output : file.outputs()) names.push_back(output.name);
  names.insert(names.end(), options.anchors.begin(), options.anchors.end());
  return names;
}

NameSet setOf(const onnx::Names& names) { return {names.begin(), names.end()}; }

/// The inputs that are not `needed` may still be fed.
FeedRules askingOnlyFor(const NameSet& needed, FeedRules rules) {
  for (std::vector<TensorInfo>* inputs : {&rules.required, &rules.optional}) {
    std::erase_if(*inputs, [&](const TensorInfo& input) {
      if (!needed.contains(input.name)) rules.ignored.push_back(input.name);
      return !needed.contains(input.name);
    });
  }
  return rules;
}

/// All that one run changes. Runners share only the file and the weights that were set.
class Runner {
 public:
  Runner(const onnx::File& file, const InferenceOptions& options, const MappedFiles& mapped,
         const Tensors& weights)
      : runtime(options.device, options.threads, options.patterns),
        file_(file),
        mapped_(mapped),
        variables_(weights),
        all_(setOf(resultsOf(file, options))),
        whole_(runtime, feedRulesOf(file), bodyFor(resultsOf(file, options), {}), mapped) {
    runtime.profiling = options.profile;
    for (const auto& [name, weight] : weights) runtime.state[keyOfWeight(name)] = weight;
    onnx::requireSupported(file);
    for (const std::string& warning : file.warnings()) runtime.warn(warning);
    for (const std::string& anchor : options.anchors) requireTensor(file, anchor, "an anchor");
    whole_.prepare();
  }

  /// The function that gives these results, or all if none is named.
  TracedFunction& functionFor(const NameSet& results) {
    constexpr size_t kMostSubsets = 16;
    if (results.empty() || results == all_) return whole_;
    if (const auto known = subsets_.find(results); known != subsets_.end()) return known->second;
    if (subsets_.size() >= kMostSubsets) subsets_.clear();
    const onnx::Names names(results.begin(), results.end());
    const NameSet needed = onnx::ancestors(file_, names);
    return subsets_
        .try_emplace(results, runtime, askingOnlyFor(needed, feedRulesOf(file_)),
                     bodyFor(names, needed), mapped_)
        .first->second;
  }

  /// The same without allocating; null if there is none yet.
  TracedFunction* knownFor(const Buffers& buffers) {
    const auto areNamed = [&](const NameSet& names) {
      return std::ranges::equal(names, buffers, {}, {}, &Buffers::value_type::first);
    };
    for (auto& [names, function] : subsets_) {
      if (areNamed(names)) return &function;
    }
    return areNamed(all_) ? &whole_ : nullptr;
  }

  Runtime runtime;
  Plans lastPlans;

 private:
  TracedFunction::Body bodyFor(const onnx::Names& results, const std::optional<NameSet>& needed) {
    return [this, results, needed](const TraceContext& context) {
      onnx::LowerOptions lowering{.needed = needed ? &*needed : nullptr, .decoded = &decoded_};
      for (const auto& [name, weight] : variables_) {
        if (!context.feed.contains(name))
          lowering.bindings[name] = context.state(keyOfWeight(name));
      }
      const LoweredModel lowered(file_, context, lowering);
      Outputs outputs;
      for (const std::string& name : results) outputs.add(name, lowered.tensor(name));
      return outputs;
    };
  }

  const onnx::File& file_;
  const MappedFiles& mapped_;
  const Tensors variables_;  ///< what its plans read at each run, where the rest is folded in
  Tensors decoded_;          ///< a packed form is shared by the address of its weight
  const NameSet all_;
  TracedFunction whole_;
  std::map<NameSet, TracedFunction> subsets_;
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

/// In the types of the initializers that they replace.
Tensors copiesFor(const onnx::File& file, const Feed& given) {
  std::vector<TensorInfo> floating = file.initializerInfo();
  std::erase_if(floating, [](const TensorInfo& info) { return !isFloat(info.dtype); });
  Tensors copies;
  for (const auto& [name, tensor] : given) {
    const auto own = std::ranges::find(floating, name, &TensorInfo::name);
    if (own == floating.end()) {
      std::vector<std::string> names(floating.size());
      std::ranges::transform(floating, names.begin(), &TensorInfo::name);
      fail("'{}' is not a weight of the model{}", name, didYouMean(name, names));
    }
    const Ints& shape = tensor.shape();
    if (!isFloat(tensor.dtype()) || own->shape != std::vector<Axis>(shape.begin(), shape.end())) {
      fail("the weight '{}' is {}{}, but {}{} is given", name, dtype_name(own->dtype),
           detail::shape_text(*own), dtype_name(tensor.dtype()), toString(shape));
    }
    copies[name] =
        tensor.dtype() == own->dtype ? Tensor::copy_of(tensor) : convert(tensor, own->dtype);
  }
  return copies;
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
    return mapped.guard([&] {
      return std::make_unique<Runner>(settable ? *settable : file, options, mapped, weights);
    });
  }

  void setWeights(const Feed& given) {
    std::vector<std::unique_lock<SessionMutex>> locks;
    for (Lane& lane : lanes) {
      if (!lane.tryToTake()) lane.mutex.lock();
      locks.emplace_back(lane.mutex, std::adopt_lock);
    }
    // The weights have the names and the ties that they train under.
    const std::shared_ptr<const onnx::File> source =
        weights.empty() ? mapped.guard([&] { return onnx::withSourceParameters(file); }) : settable;
    Tensors next = copiesFor(source ? *source : file, given);
    const auto isSet = [&](const auto& entry) { return weights.contains(entry.first); };
    if (std::ranges::all_of(next, isSet)) return overwrite(next);

    next.insert(weights.begin(), weights.end());
    auto first = mapped.guard(
        [&] { return std::make_unique<Runner>(source ? *source : file, options, mapped, next); });
    for (Lane& lane : lanes) lane.runner.reset();
    lanes[0].runner = std::move(first);
    lastLane = 0;
    settable = source;
    weights = std::move(next);
  }

  /// Each runner is asked for the tensor that all share, so that its device hears of the change.
  void overwrite(const Tensors& next) {
    for (const auto& [name, values] : next) {
      for (Lane& lane : lanes) {
        if (lane.runner) std::ignore = lane.runner->runtime.state.at(keyOfWeight(name));
      }
      if (values.size() > 0)
        std::memcpy(weights.at(name).mutable_data(), values.data(), values.nbytes());
    }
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
  template <class Work>
  auto inFreeLane(Work work) {
    size_t index = 0;
    while (index < lanes.size() && !lanes[index].tryToTake()) ++index;
    const bool isTaken = index < lanes.size();
    if (!isTaken) index = waits++ % lanes.size();
    return inLane(index, isTaken, [&](Runner& runner) {
      runner.runtime.randomKey()[1] = runs++;
      lastLane = index;
      return work(runner);
    });
  }

  Tensors run(const Feed& feed, const NameSet& results = {}) {
    return inFreeLane([&](Runner& runner) {
      Run run = runner.functionFor(results).run(feed);
      runner.lastPlans = std::move(run.plans);
      return std::move(run.results);
    });
  }

  /// No names mean all outputs. Throws unless each is an output or an anchor.
  onnx::Names resultsNamed(const onnx::Names& names) const {
    const onnx::Names offered = resultsOf(file, options);
    for (const std::string& name : names) {
      if (std::ranges::count(offered, name) > 0) continue;
      fail("'{}' is neither an output nor an anchor; those are {}{}", name, quotedList(offered),
           didYouMean(name, offered));
    }
    if (!names.empty()) return names;
    return {offered.begin(), offered.end() - std::ssize(options.anchors)};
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
  std::shared_ptr<const onnx::File> settable;  ///< in the place of `file`, where the two differ
  Tensors weights;  ///< that were set. These two change only while all lanes are taken.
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
  const onnx::Names wanted = state_->resultsNamed(names);
  const Tensors results = state_->run(feed, setOf(wanted));
  std::vector<Tensor> list;
  list.reserve(wanted.size());
  for (const std::string& name : wanted) list.push_back(results.at(name));
  return list;
}

void InferenceSession::run_into(const Feed& feed,
                                const std::map<std::string, MutableView>& buffers) {
  state_->inFreeLane([&](Runner& runner) {
    TracedFunction* function = runner.knownFor(buffers);
    if (function == nullptr) {
      onnx::Names names;
      for (const auto& [name, buffer] : buffers) names.push_back(name);
      function = &runner.functionFor(setOf(state_->resultsNamed(names)));
    }
    Run run = function->run(feed);
    runner.lastPlans = run.plans;
    copyInto(buffers, run.results);
    function->recycle(std::move(run));
  });
}

void InferenceSession::set_weights(const Feed& weights) { state_->setWeights(weights); }

std::vector<TensorInfo> InferenceSession::get_inputs() const { return state_->file.inputs(); }
std::vector<TensorInfo> InferenceSession::get_outputs() const { return state_->file.outputs(); }

Report InferenceSession::report() const {
  return state_->inLane(state_->lastLane, false, [&](Runner& runner) {
    if (const std::optional<Tensors> feed =
            runner.lastPlans.empty() ? state_->fixedFeed() : std::nullopt) {
      runner.lastPlans = runner.functionFor({}).run({feed->begin(), feed->end()}, false).plans;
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
