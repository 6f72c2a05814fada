#include "backends/cuda/executable.hpp"

#include <list>

#include "backends/cuda/branches.hpp"
#include "backends/cuda/schedule.hpp"
#include "base/memory.hpp"

namespace regrad::backends::cuda {
namespace {

using plan::Buffer;

// Smaller constants are packed into one block for each plan.
constexpr size_t kSharedConstant = size_t{16} << 10;
// A graph holds addresses, and a caller's tensors on the GPU may take turns among a few.
constexpr size_t kMostReplays = 4;

size_t aligned(size_t bytes) { return roundUp(bytes, kBlockAlignment); }

/// As in device/threads.cuh.
struct Fault {
  uint64_t code = 0;
  uint64_t value = 0;
};

/// The graphs that were captured with one set of addresses.
struct Replay {
  struct Recording {
    int runs = 0;
    Owned graph;
  };
  std::byte* arena;
  std::vector<void*> given;        ///< the inputs and the results that are used in place, or null
  std::vector<std::byte*> places;  ///< of all of them
  Frame frame;
  std::vector<Recording> recordings;  ///< one for each segment
};

// The arena holds what the schedule does, the fault, and then the inputs and the results that are
// not used where the caller has them. Those two are numbered as one list of slots.
class CudaExecutable : public plan::Executable {
 public:
  CudaExecutable(Resources& resources, const plan::Plan& plan)
      : resources_(resources),
        gpu_(resources.context.gpu),
        queue_(resources.queue),
        schedule_(resources.context, plan),
        slots_(plan.inputs.size()),
        inputs_(plan.inputs.size()) {
    std::vector<Function*> functions;
    for (const Segment& segment : schedule_.segments) {
      for (const Work& work : segment.works)
        std::ranges::copy(work.functions(), std::back_inserter(functions));
    }
    gpu_.load(functions, resources_.context.threads);
    for (const Buffer& buffer : schedule_.buffers) {
      if (buffer.kind != Buffer::Kind::input && buffer.kind != Buffer::Kind::result) continue;
      slots_.resize(std::max(slots_.size(), slotOf(buffer) + 1));
      slots_[slotOf(buffer)].bytes = buffer.bytes;
    }
    if (resources.context.separates) separate();
    uploadConstants();
  }

  void expect(const plan::Residence& residence) override { residence_ = residence; }

  void compute(std::span<const void* const> inputs, std::span<void* const> results) override {
    const Gpu::Scope scope(gpu_);
    // DLPack has a tensor's maker order its work before the default stream's.
    if (residence_.isShared) Driver::get().waitForStream(nullptr);
    std::vector<void*> given;
    for (const void* input : inputs) given.push_back(const_cast<void*>(input));
    given.insert(given.end(), results.begin(), results.end());
    const std::vector<std::byte*>& places = locate(given).places;
    for (size_t i = 0; i < inputs_; ++i) {
      if (isOnGpu(i)) {
        copyWithin(places[i], given[i], slots_[i].bytes);
      } else {
        queue_.upload(places[i], given[i], slots_[i].bytes);
      }
    }
    run(false);
    finish([&] {
      for (size_t i = inputs_; i < given.size(); ++i) {
        if (isOnGpu(i)) {
          copyWithin(given[i], places[i], slots_[i].bytes);
        } else {
          queue_.download(given[i], places[i], slots_[i].bytes);
        }
      }
    });
    noteTimes(false);
  }

  // It does not wait where it need not, so the host prepares the next step meanwhile.
  void update() override {
    const Gpu::Scope scope(gpu_);
    run(true);
    const bool mayFail = schedule_.asserts.size() > schedule_.resultAsserts;
    if (residence_.isShared || mayFail || !seconds_.empty()) finish([] {});
    noteTimes(true);
  }

  size_t arenaBytes() const override { return schedule_.arenaBytes + kBlockAlignment; }

  void profile(std::span<double> seconds) override {
    const Gpu::Scope scope(gpu_);
    seconds_ = seconds;
    for (size_t i = events_.size(); i < schedule_.segments.size(); ++i) {
      std::generate_n(
          std::back_inserter(events_.emplace_back()), 2 * schedule_.segments[i].works.size(),
          [&] { return gpu_.make(Driver::get().destroyEvent, Driver::get().createEvent, 0); });
    }
  }

 private:
  struct Slot {
    size_t bytes = 0;
    bool moves = false;  ///< whether the caller has given it more addresses than there are graphs
    std::shared_ptr<std::byte> separate{};  ///< in place of its room in the arena
  };

  size_t slotOf(const Buffer& buffer) const {
    return buffer.place + (buffer.kind == Buffer::Kind::result ? inputs_ : 0);
  }

  bool isOnGpu(size_t slot) const {
    return slot < inputs_ ? residence_.inputs[slot] : residence_.results[slot - inputs_];
  }

  void copyWithin(void* to, const void* from, size_t bytes) const {
    if (to != from && bytes > 0) Driver::get().copy(to, from, bytes, queue_.stream());
  }

  /// Takes each tensor out of the arena, so that an access past its end is one past an allocation.
  void separate() {
    for (Slot& slot : slots_) slot.separate = resources_.allocate(slot.bytes);
    for (const Buffer& buffer : schedule_.buffers)
      separate_.push_back(buffer.kind == Buffer::Kind::arena ? resources_.allocate(buffer.bytes)
                                                             : nullptr);
  }

  /// Afterwards a constant buffer points to the GPU.
  void uploadConstants() {
    std::vector<std::byte> packed;
    std::vector<Buffer*> small;
    for (Buffer& buffer : schedule_.buffers) {
      if (buffer.kind != Buffer::Kind::constant) continue;
      if (buffer.bytes >= kSharedConstant || resources_.context.separates) {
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
    std::byte* block = constants_.emplace_back(resources_.allocate(packed.size())).get();
    queue_.upload(block, packed.data(), packed.size());
    for (Buffer* buffer : small) buffer->constant = block + buffer->place;
  }

  /// Settles where everything is in this run. Kernels rely on aligned buffers, so a tensor on the
  /// GPU that is not aligned gets a place in the arena, like one on the host. So does one whose
  /// address keeps changing, since a copy costs less than doing without graphs.
  const Replay& locate(std::vector<void*> given) {
    size_t end = arenaBytes();
    for (size_t i = 0; i < given.size(); ++i) {
      const bool isAligned = reinterpret_cast<uintptr_t>(given[i]) % kAlignment == 0;
      if (!isOnGpu(i) || !isAligned || slots_[i].moves) given[i] = nullptr;
      if (given[i] == nullptr) end += aligned(slots_[i].bytes);
    }
    std::byte* arena = resources_.arena(end);
    replays_.remove_if([&](const Replay& replay) { return replay.arena != arena; });
    const auto known = std::ranges::find(replays_, given, &Replay::given);
    if (known != replays_.end()) {
      replays_.splice(replays_.begin(), replays_, known);
      return replays_.front();
    }
    // The first addresses may well be exceptions, so each graph is replaced once.
    if (replays_.size() == kMostReplays && ++evictions_ <= kMostReplays) replays_.pop_back();
    if (replays_.size() < kMostReplays) return replays_.emplace_front(replayOf(arena, given));
    for (const Replay& replay : std::exchange(replays_, {})) {
      for (size_t i = 0; i < given.size(); ++i) slots_[i].moves |= replay.given[i] != given[i];
    }
    return locate(std::move(given));
  }

  Replay replayOf(std::byte* arena, const std::vector<void*>& given) const {
    Replay replay{arena,
                  given,
                  {},
                  {.stream = queue_.stream(), .fault = arena + schedule_.arenaBytes},
                  std::vector<Replay::Recording>(schedule_.segments.size())};
    std::byte* room = arena + arenaBytes();
    for (size_t i = 0; i < given.size(); ++i) {
      void* own = given[i] != nullptr ? given[i] : slots_[i].separate.get();
      replay.places.push_back(own != nullptr
                                  ? static_cast<std::byte*>(own)
                                  : std::exchange(room, room + aligned(slots_[i].bytes)));
    }
    const auto start = [&](size_t i) {
      const Buffer& buffer = schedule_.buffers[i];
      switch (buffer.kind) {
        case Buffer::Kind::arena:
          return separate_.empty() ? arena + buffer.place : separate_[i].get();
        case Buffer::Kind::constant:
          return static_cast<std::byte*>(const_cast<void*>(buffer.constant));
        default: return replay.places[slotOf(buffer)];
      }
    };
    for (size_t i = 0; i < schedule_.buffers.size(); ++i) replay.frame.buffers.push_back(start(i));
    return replay;
  }

  // A segment's first run is launched kernel by kernel, which lets the libraries load what they
  // need and shows which of them refuse. Its second is captured.
  void run(bool updates) {
    Replay& replay = replays_.front();
    const Frame& frame = replay.frame;
    if (!updates && !schedule_.asserts.empty())
      Driver::get().fill(frame.fault, 0, sizeof(Fault), frame.stream);
    for (size_t i = 0; i < schedule_.segments.size(); ++i) {
      const Segment& segment = schedule_.segments[i];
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
        launch(i, frame);
      }
      runs = std::min(runs + 1, 2);
    }
  }

  Owned capture(const Segment& segment, Frame frame) {
    const Branches branches(resources_.context, queue_, segment.accesses);
    frame.capturing = true;
    return gpu_.capture(queue_.stream(), [&] {
      branches.run([&](size_t i, Handle stream) {
        frame.stream = stream;
        segment.works[i].run(frame);
      });
    });
  }

  void launch(size_t number, const Frame& frame) {
    const Segment& segment = schedule_.segments[number];
    const auto mark = [&](size_t event) {
      if (!seconds_.empty()) Driver::get().recordEvent(events_[number][event].get(), frame.stream);
    };
    for (size_t i = 0; i < segment.works.size(); ++i) {
      mark(2 * i);
      if (segment.host) runOnHost(*segment.host, frame);
      segment.works[i].run(frame);
      mark(2 * i + 1);
    }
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
      step.kernel.run({places.data(), places.data() + inputs,
                       regrad::allocate(step.kernel.scratchBytes).get(), alone});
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
      if (!schedule_.asserts.empty())
        queue_.download(&fault, replays_.front().frame.fault, sizeof fault);
    });
    if (fault.code == 0) return;
    const DeviceAssert& check = schedule_.asserts.at(fault.code - 1);
    throw NodeError(check.origin, Error(check.explain(fault.value)));
  }

  /// Steps that share a launch get equal parts of its time.
  void noteTimes(bool updates) {
    if (seconds_.empty()) return;
    std::map<size_t, double> times;
    for (size_t number = 0; number < schedule_.segments.size(); ++number) {
      const Segment& segment = schedule_.segments[number];
      const std::vector<Owned>& events = events_[number];
      for (size_t i = 0; i < segment.works.size() && segment.updates == updates; ++i) {
        float milliseconds = 0;
        Driver::get().milliseconds(&milliseconds, events[2 * i].get(), events[2 * i + 1].get());
        for (const size_t step : segment.steps[i])
          times[step] += 1e-3 * milliseconds / segment.steps[i].size();
      }
    }
    for (const auto& [step, time] : times) seconds_[step] = std::min(seconds_[step], time);
  }

  Resources& resources_;
  Gpu& gpu_;
  Queue& queue_;
  Schedule schedule_;
  std::vector<Slot> slots_;
  size_t inputs_;
  std::vector<std::shared_ptr<std::byte>> constants_;
  std::vector<std::shared_ptr<std::byte>> separate_;  ///< for each buffer, if they are apart
  plan::Residence residence_;
  std::list<Replay> replays_;  ///< the last used first
  size_t evictions_ = 0;
  std::span<double> seconds_;
  std::vector<std::vector<Owned>> events_;  ///< before and after each work of each segment
};

}  // namespace

std::shared_ptr<std::byte> Resources::allocate(size_t bytes) {
  return context.gpu.allocate(bytes, [this] { pool->clear(); });
}

std::byte* Resources::arena(size_t bytes) {
  if (!arena_ || bytes > arenaBytes_) {
    arena_.reset();
    arena_ = allocate(bytes);
    arenaBytes_ = bytes;
  }
  return arena_.get();
}

std::shared_ptr<std::byte> Resources::constant(const void* data, size_t bytes) {
  if (std::shared_ptr<std::byte> known = constants_[{data, bytes}].lock()) return known;
  std::erase_if(constants_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<std::byte> copy = allocate(bytes);
  queue.upload(copy.get(), data, bytes);
  constants_[{data, bytes}] = copy;
  return copy;
}

std::unique_ptr<plan::Executable> makeExecutable(Resources& resources, const plan::Plan& plan) {
  return std::make_unique<CudaExecutable>(resources, plan);
}

}  // namespace regrad::backends::cuda
