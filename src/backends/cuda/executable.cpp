#include "backends/cuda/executable.hpp"

#include <list>

#include "backends/cuda/branches.hpp"
#include "backends/cuda/fused.hpp"
#include "backends/cuda/passes.hpp"
#include "backends/cuda/primitives.hpp"
#include "base/memory.hpp"

namespace regrad::backends::cuda {
namespace {

using plan::Buffer;

// Smaller constants are packed into one block for each plan.
constexpr size_t kSharedConstant = size_t{16} << 10;
// A graph holds addresses, and a caller's tensors on the GPU may take turns among a few.
constexpr size_t kMostReplays = 4;
// Steps take their scratch from a ring, which has this much more than the largest needs.
constexpr size_t kSpareScratch = size_t{128} << 20;

size_t aligned(size_t bytes) { return roundUp(bytes, kBlockAlignment); }

/// The arena is space 0, and each input and result is one of its own.
Access accessTo(const Buffer& buffer, bool writes) {
  switch (buffer.kind) {
    case Buffer::Kind::arena: return {0, buffer.place, buffer.place + buffer.bytes, writes};
    case Buffer::Kind::input: return {2 * buffer.place + 1, 0, buffer.bytes, writes};
    case Buffer::Kind::result: return {2 * buffer.place + 2, 0, buffer.bytes, writes};
    default: return {};
  }
}

/// As in device/threads.cuh.
struct Fault {
  uint64_t code = 0;
  uint64_t value = 0;
};

/// A primitive that has no kernel here. Its plain loops run on copies.
struct HostStep {
  Kernel kernel;
  std::vector<Array> inputs, outputs;
  Origin origin;
};

/// Steps that the GPU runs with no word from the host, or else one step on the host.
struct Segment {
  size_t begin, end;
  bool updates;
  std::shared_ptr<const HostStep> host{};
};

/// The graphs that were captured with one set of addresses.
struct Replay {
  struct Recording {
    int runs = 0;
    Owned graph;
  };
  std::vector<std::byte*> addresses;  ///< of the arena, the inputs and the results
  Frame frame;
  std::vector<Recording> recordings;  ///< one for each segment
};

// The arena holds the plan's tensors, the fault, the kernels' scratch, and then the inputs and the
// results that the caller has on the host.
class CudaExecutable : public plan::Executable {
 public:
  CudaExecutable(Resources& resources, const plan::Plan& plan)
      : resources_(resources),
        gpu_(resources.context.gpu),
        queue_(resources.queue),
        buffers_(plan.buffers),
        tensorBytes_(aligned(plan.arenaBytes)),
        inputBytes_(plan.inputs.size()) {
    std::vector<Function*> functions;
    for (const plan::Step& step : plan.steps) {
      const bool updates = works_.size() >= plan.firstUpdateStep;
      add(step, updates);
      if (!updates) resultAsserts_ = asserts_.size();
      std::ranges::copy(works_.back().functions(), std::back_inserter(functions));
    }
    noteAccesses(plan);
    gpu_.load(functions, resources_.context.threads);
    for (const Buffer& buffer : buffers_) {
      if (buffer.kind == Buffer::Kind::input) inputBytes_[buffer.place] = buffer.bytes;
      if (buffer.kind != Buffer::Kind::result) continue;
      resultBytes_.resize(std::max(resultBytes_.size(), buffer.place + 1));
      resultBytes_[buffer.place] = buffer.bytes;
    }
    uploadConstants();
  }

  void expect(const plan::Residence& residence) override { residence_ = residence; }

  void compute(std::span<const void* const> inputs, std::span<void* const> results) override {
    const Gpu::Scope scope(gpu_);
    // DLPack has a tensor's maker order its work before the default stream's.
    if (residence_.isShared) Driver::get().waitForStream(nullptr);
    const std::vector<std::byte*>& addresses = locate(inputs, results).addresses;
    for (size_t i = 0; i < inputs.size(); ++i) {
      std::byte* place = addresses[1 + i];
      if (!residence_.inputs[i]) {
        queue_.upload(place, inputs[i], inputBytes_[i]);
      } else if (place != inputs[i] && inputBytes_[i] > 0) {
        Driver::get().copy(place, inputs[i], inputBytes_[i], queue_.stream());
      }
    }
    run(false);
    finish([&] {
      for (size_t i = 0; i < results.size(); ++i) {
        if (residence_.results[i]) continue;
        queue_.download(results[i], addresses[1 + inputs.size() + i], resultBytes_[i]);
      }
    });
    noteTimes(false);
  }

  // It does not wait where it need not, so the host prepares the next step meanwhile.
  void update() override {
    const Gpu::Scope scope(gpu_);
    run(true);
    if (residence_.isShared || asserts_.size() > resultAsserts_ || !seconds_.empty()) finish([] {});
    noteTimes(true);
  }

  size_t arenaBytes() const override { return tensorBytes_ + kBlockAlignment + scratchBytes_; }

  void profile(std::span<double> seconds) override {
    const Gpu::Scope scope(gpu_);
    seconds_ = seconds;
    while (events_.size() < 2 * works_.size()) {
      events_.push_back(gpu_.make(Driver::get().destroyEvent, Driver::get().createEvent, 0));
    }
  }

 private:
  void add(const plan::Step& step, bool updates) {
    const size_t number = works_.size();
    Work& work = works_.emplace_back(resources_.context, asserts_);
    if (step.kind == plan::Step::Kind::copy) {
      addCopy(work, step.outputs[0], step.inputs[0]);
    } else if (step.kind == plan::Step::Kind::fused) {
      addFused(work, step);
    } else if (const Rule* rule = ruleFor(*step.nodes[0])) {
      rule->add(work, step);
    } else {
      const Node& node = *step.nodes[0];
      const auto host = std::make_shared<HostStep>(HostStep{
          node.op().reference(node), std::vector<Array>(step.inputs.begin(), step.inputs.end()),
          std::vector<Array>(step.outputs.begin(), step.outputs.end()), node.origin()});
      segments_.push_back({number, number + 1, updates, host});
      return;
    }
    if (segments_.empty() || segments_.back().host || segments_.back().updates != updates) {
      segments_.push_back({number, number, updates});
    }
    ++segments_.back().end;
  }

  /// Gives each step its scratch, and lists the memory that it uses.
  void noteAccesses(const plan::Plan& plan) {
    size_t ring = 0;
    for (const Work& work : works_) ring = std::max(ring, work.scratchBytes());
    if (plan.overlap > 0) ring += kSpareScratch;
    for (size_t i = 0, next = 0; i < works_.size(); ++i) {
      const size_t bytes = works_[i].scratchBytes();
      if (next + bytes > ring) next = 0;
      scratchOf_.push_back(std::exchange(next, next + bytes));
      scratchBytes_ = std::max(scratchBytes_, next);
      std::vector<Access>& accesses = accesses_.emplace_back();
      accesses.push_back({0, tensorBytes_ + scratchOf_[i], tensorBytes_ + next, true});
      for (const plan::Placed& at : plan.steps[i].inputs) {
        accesses.push_back(accessTo(buffers_[at.buffer], false));
      }
      for (const plan::Placed& at : plan.steps[i].outputs) {
        accesses.push_back(accessTo(buffers_[at.buffer], true));
      }
    }
  }

  /// Afterwards a constant buffer points to the GPU.
  void uploadConstants() {
    std::vector<std::byte> packed;
    std::vector<Buffer*> small;
    for (Buffer& buffer : buffers_) {
      if (buffer.kind != Buffer::Kind::constant) continue;
      if (buffer.bytes >= kSharedConstant) {
        buffer.constant =
            constants_.emplace_back(resources_.constant(buffer.constant, buffer.bytes)).get();
        continue;
      }
      small.push_back(&buffer);
      buffer.place = packed.size();
      packed.resize(buffer.place + roundUp(buffer.bytes, kAlignment));
      std::copy_n(static_cast<const std::byte*>(buffer.constant), buffer.bytes,
                  packed.data() + buffer.place);
    }
    if (small.empty()) return;
    std::byte* block = constants_.emplace_back(gpu_.allocate(packed.size())).get();
    queue_.upload(block, packed.data(), packed.size());
    for (Buffer* buffer : small) buffer->constant = block + buffer->place;
  }

  /// Settles where everything is in this run. Kernels rely on aligned buffers, so a tensor on the
  /// GPU that is not aligned gets a place in the arena, like one on the host.
  const Replay& locate(std::span<const void* const> inputs, std::span<void* const> results) {
    std::vector<std::byte*> addresses = {nullptr};
    std::vector<std::pair<size_t, size_t>> inArena;
    size_t end = arenaBytes();
    const auto place = [&](const void* given, bool isOnGpu, size_t bytes) {
      if (!isOnGpu || reinterpret_cast<uintptr_t>(given) % kAlignment != 0) {
        inArena.emplace_back(addresses.size(), std::exchange(end, end + aligned(bytes)));
      }
      addresses.push_back(static_cast<std::byte*>(const_cast<void*>(given)));
    };
    for (size_t i = 0; i < inputs.size(); ++i)
      place(inputs[i], residence_.inputs[i], inputBytes_[i]);
    for (size_t i = 0; i < results.size(); ++i)
      place(results[i], residence_.results[i], resultBytes_[i]);
    addresses[0] = resources_.arena(end);
    for (const auto& [i, offset] : inArena) addresses[i] = addresses[0] + offset;

    const auto known = std::ranges::find(replays_, addresses, &Replay::addresses);
    if (known != replays_.end()) {
      replays_.splice(replays_.begin(), replays_, known);
    } else {
      if (replays_.size() == kMostReplays) replays_.pop_back();
      replays_.push_front(
          {addresses, frameOf(addresses), std::vector<Replay::Recording>(segments_.size())});
    }
    return replays_.front();
  }

  Frame frameOf(const std::vector<std::byte*>& addresses) const {
    const auto start = [&](const Buffer& buffer) {
      switch (buffer.kind) {
        case Buffer::Kind::arena: return addresses[0] + buffer.place;
        case Buffer::Kind::input: return addresses[1 + buffer.place];
        case Buffer::Kind::result: return addresses[1 + inputBytes_.size() + buffer.place];
        default: return static_cast<std::byte*>(const_cast<void*>(buffer.constant));
      }
    };
    Frame frame{.stream = queue_.stream(), .fault = addresses[0] + tensorBytes_};
    std::ranges::transform(buffers_, std::back_inserter(frame.buffers), start);
    return frame;
  }

  // A segment's first run is launched kernel by kernel, which lets the libraries load what they
  // need and shows which of them refuse. Its second is captured.
  void run(bool updates) {
    Replay& replay = replays_.front();
    const Frame& frame = replay.frame;
    if (!updates && !asserts_.empty())
      Driver::get().fill(frame.fault, 0, sizeof(Fault), frame.stream);
    for (size_t i = 0; i < segments_.size(); ++i) {
      const Segment& segment = segments_[i];
      auto& [runs, graph] = replay.recordings[i];
      if (segment.updates != updates) continue;
      if (runs == 1 && !segment.host && seconds_.empty()) {
        graph = capture(segment, frame);
        if (!graph)
          resources_.context.warnings.insert(
              "a CUDA graph could not be captured, so its kernels are launched one by one");
      }
      if (graph) {
        Driver::get().launchGraph(graph.get(), frame.stream);
      } else {
        launch(segment, frame);
      }
      runs = std::min(runs + 1, 2);
    }
  }

  Owned capture(const Segment& segment, Frame frame) {
    const Branches branches(
        gpu_, queue_, std::span(accesses_).subspan(segment.begin, segment.end - segment.begin));
    frame.capturing = true;
    return gpu_.capture(queue_.stream(), [&] {
      branches.run([&](size_t step, Handle stream) {
        frame.stream = stream;
        enqueue(segment.begin + step, frame);
      });
    });
  }

  void launch(const Segment& segment, Frame frame) {
    for (size_t i = segment.begin; i < segment.end; ++i) {
      if (!seconds_.empty()) Driver::get().recordEvent(events_[2 * i].get(), frame.stream);
      if (segment.host) runOnHost(*segment.host, frame);
      enqueue(i, frame);
      if (!seconds_.empty()) Driver::get().recordEvent(events_[2 * i + 1].get(), frame.stream);
    }
  }

  void enqueue(size_t step, Frame& frame) {
    frame.scratch = frame.fault + kBlockAlignment + scratchOf_[step];
    works_[step].run(frame);
  }

  void runOnHost(const HostStep& step, const Frame& frame) {
    std::vector<Tensor> copies;
    std::vector<void*> places;
    for (const std::vector<Array>* arrays : {&step.inputs, &step.outputs}) {
      for (const Array& array : *arrays)
        places.push_back(copies.emplace_back(array.dtype, array.sizes).mutable_data());
    }
    const size_t inputs = step.inputs.size();
    finish([&] {
      for (size_t i = 0; i < inputs; ++i)
        queue_.download(places[i], frame(step.inputs[i].at), copies[i].nbytes());
    });
    try {
      ThreadPool alone(1);
      step.kernel.run(
          {places.data(), places.data() + inputs, allocate(step.kernel.scratchBytes).get(), alone});
    } catch (const Error& error) {
      throw NodeError(step.origin, error);
    }
    for (size_t i = inputs; i < copies.size(); ++i)
      queue_.upload(frame(step.outputs[i - inputs].at), places[i], copies[i].nbytes());
  }

  /// Waits for the GPU and for `downloads`, and throws the first failure that a kernel reported.
  void finish(FunctionRef<void()> downloads) {
    Fault fault;
    queue_.finish([&] {
      downloads();
      if (!asserts_.empty()) queue_.download(&fault, replays_.front().frame.fault, sizeof fault);
    });
    if (fault.code == 0) return;
    const DeviceAssert& check = asserts_.at(fault.code - 1);
    throw NodeError(check.origin, Error(check.explain(fault.value)));
  }

  void noteTimes(bool updates) {
    if (seconds_.empty()) return;
    for (const Segment& segment : segments_) {
      for (size_t i = segment.begin; i < segment.end && segment.updates == updates; ++i) {
        float milliseconds = 0;
        Driver::get().milliseconds(&milliseconds, events_[2 * i].get(), events_[2 * i + 1].get());
        seconds_[i] = std::min(seconds_[i], 1e-3 * milliseconds);
      }
    }
  }

  Resources& resources_;
  Gpu& gpu_;
  Queue& queue_;
  std::vector<Buffer> buffers_;
  size_t tensorBytes_;
  size_t scratchBytes_ = 0;
  std::vector<size_t> inputBytes_, resultBytes_;
  std::vector<std::shared_ptr<std::byte>> constants_;
  std::vector<DeviceAssert> asserts_;
  size_t resultAsserts_ = 0;  ///< the others belong to the updates
  std::vector<Work> works_;   ///< one for each step
  std::vector<size_t> scratchOf_;
  std::vector<std::vector<Access>> accesses_;
  std::vector<Segment> segments_;
  plan::Residence residence_;
  std::list<Replay> replays_;  ///< the last used first
  std::span<double> seconds_;
  std::vector<Owned> events_;  ///< before and after each step
};

}  // namespace

std::byte* Resources::arena(size_t bytes) {
  if (!arena_ || bytes > arenaBytes_) {
    arena_.reset();
    arena_ = context.gpu.allocate(bytes);
    arenaBytes_ = bytes;
  }
  return arena_.get();
}

std::shared_ptr<std::byte> Resources::constant(const void* data, size_t bytes) {
  if (std::shared_ptr<std::byte> known = constants_[{data, bytes}].lock()) return known;
  std::erase_if(constants_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<std::byte> copy = context.gpu.allocate(bytes);
  queue.upload(copy.get(), data, bytes);
  constants_[{data, bytes}] = copy;
  return copy;
}

std::unique_ptr<plan::Executable> makeExecutable(Resources& resources, const plan::Plan& plan) {
  return std::make_unique<CudaExecutable>(resources, plan);
}

}  // namespace regrad::backends::cuda
