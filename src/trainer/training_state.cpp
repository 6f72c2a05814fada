#include "trainer/training_state.hpp"

#include <cstring>

#include "onnx/format/source_files.hpp"
#include "plan/host_memory.hpp"
#include "train/precision.hpp"
#include "trainer/accumulator.hpp"
#include "trainer/distributed/replicas.hpp"
#include "trainer/lbfgs_sink.hpp"

namespace regrad {
namespace {

bool hasFloat16(const TrainingOptions& options, const std::vector<Variable>& weights) {
  return train::precisionNamed(options.precision) == DType::float16 ||
         std::ranges::count(weights, DType::float16, &Variable::dtype) > 0;
}

std::unique_ptr<GradientSink> sinkFor(const TrainingOptions& options, comm::World& world,
                                      Runtime& runtime, const TrainedModel& model,
                                      OptimizerStep& optimizer, train::LbfgsMemory& lbfgs) {
  require(options.accumulate >= 1, "accumulate must be at least 1, not {}", options.accumulate);
  if (lbfgsOf(options) != nullptr)
    return std::make_unique<LbfgsSink>(runtime, model, optimizer, options, lbfgs);
  std::unique_ptr<GradientSink> sink;
  if (world.size() > 1) {
    sink = std::make_unique<Replicas>(world, runtime, model, optimizer, options.shard_optimizer);
  } else {
    sink = std::make_unique<GradientSink>(model.weights(), optimizer);
    for (size_t i = 0; i < model.weights().size(); ++i) optimizer.addSlots(i);
  }
  if (options.accumulate == 1) return sink;
  return std::make_unique<Accumulator>(runtime, std::move(sink),
                                       std::max<size_t>(options.loss.terms().size(), 1));
}

}  // namespace

TrainingState::TrainingState(const Model& source, const TrainingOptions& settings,
                             comm::World& ranks, const StoredChoice* stored)
    : options(settings),
      world(ranks),
      runtime(options.device, options.threads, options.patterns),
      model(source, options, runtime, stored),
      optimizer(runtime, model.file(), model.weights(), options),
      sink(sinkFor(options, world, runtime, model, optimizer, lbfgs)),
      lossScale(runtime, hasFloat16(options, model.weights())),
      seed(options.seed),
      mapped(onnx::mappedFilesOf(model.file().message())),
      fingerprint(mapped.guard([&] { return Fingerprint(model); })) {
  runtime.memoryLimit = options.memory_limit;
  if (auto* host = dynamic_cast<plan::HostMemory*>(runtime.backend.get())) {
    using enum plan::HostMemory::Weights;
    host->holdWeights(options.memory_limit ? streamed : inPlace);
  }
  runtime.profiling = options.profile;
}

void TrainingState::overwrite(const std::string& key, const TensorView& kept) {
  ++overwrites;
  Tensor& tensor = runtime.state.at(key);
  if (tensor.size() == 0) return;
  const int64_t first =
      kept.size() == tensor.size() ? 0 : optimizer.shardIn(key).value_or(comm::Range()).begin;
  std::memcpy(tensor.mutable_data(),
              static_cast<const std::byte*>(kept.data()) + bytesOf(kept.dtype(), first),
              tensor.nbytes());
}

}  // namespace regrad
