#include <unordered_map>

#include "backends/backends.hpp"
#include "backends/cpu/chunks.hpp"
#include "backends/cpu/epilogue.hpp"
#include "backends/cpu/fused.hpp"
#include "backends/cpu/slabs.hpp"
#include "backends/cpu/tuned.hpp"
#include "backends/cpu/widened.hpp"
#include "backends/host.hpp"
#include "base/forced_paths.hpp"
#include "base/memory.hpp"
#include "kernels/instruction_set.hpp"
#include "kernels/movement.hpp"
#include "kernels/peak.hpp"
#include "ops/chunked.hpp"
#include "ops/folds.hpp"
#include "ops/indexing.hpp"
#include "ops/windows.hpp"

namespace regrad::backends {
namespace {

using plan::Step;

int64_t offsetOf(const plan::Placed& at) { return bytesOf(at.value.dtype(), at.layout.offset); }

/// The kernels of a step that can have an input packed, if that lies in such a buffer.
std::optional<kernels::Prepacked> prepackedFor(plan::Buffer::Kind kind, const Step& step,
                                               const plan::Plan& plan, int threads) {
  const Tuned* tuned = step.kind == Step::Kind::node ? tunedFor(*step.nodes[0]) : nullptr;
  if (tuned == nullptr || tuned->prepack == nullptr ||
      plan.buffers[step.inputs[tuned->packedOperand].buffer].kind != kind)
    return std::nullopt;
  std::optional<kernels::Prepacked> prepacked = tuned->prepack(step, threads);
  if (prepacked && isWidened(*tuned, *step.nodes[0])) prepacked = widened(*prepacked, step);
  return prepacked;
}

/// For a step of a slab whose input 1 is the same memory in all slabs.
std::optional<Compiled> withSharedPacking(const Step& step, const plan::Slabs::Form& form,
                                          const plan::Slabs& slabs, bool takesConstants,
                                          int threads, std::vector<SharedPacking>& packings) {
  using enum plan::Buffer::Kind;
  auto prepacked = prepackedFor(input, step, form.plan, threads);
  if (!prepacked && takesConstants) prepacked = prepackedFor(constant, step, form.plan, threads);
  if (!prepacked || tunedFor(*step.nodes[0])->packedOperand != 1) return std::nullopt;
  const plan::Buffer& buffer = form.plan.buffers[step.inputs[1].buffer];
  const size_t source = buffer.kind == input ? form.sources[buffer.place] : 0;
  const auto isAtStart = [&](const plan::Slabs::Slab& slab) { return slab.inputs[source] == 0; };
  if (buffer.kind == input && !std::ranges::all_of(slabs.slabs, isAtStart)) return std::nullopt;
  const int64_t offset = offsetOf(step.inputs[1]);
  const auto isIt = [&](const SharedPacking& known) {
    return known.source == source && known.constant == buffer.constant && known.offset == offset &&
           known.prepacked.format == prepacked->format;
  };
  const size_t number = std::ranges::find_if(packings, isIt) - packings.begin();
  if (number == packings.size()) packings.push_back({source, buffer.constant, offset, *prepacked});
  return Compiled{.kernel = prepacked->kernel, .packedInput = form.sources.size() + number};
}

class Cpu : public HostBackend, public ForcedPaths {
 public:
  using HostBackend::HostBackend;

  plan::Capabilities capabilities() const override {
    return {.usesViews = true,
            .runsSlabs = true,
            .fusesFloat64Apart = true,
            .marksMixedPrecision = true,
            .roundsOperands = kernels::hasBfloat16Products(),
            .runsSideBySide = true};
  }

  bool hasKernel(const Node& composite) const override {
    return HostBackend::hasKernel(composite) || composite.is(ops::kInChunks) ||
           tunedFor(composite) != nullptr;
  }
  bool fuses(const Node& node) const override { return isFusible(node); }

  bool continues(const Node& node, std::span<const Node* const> chain) const override {
    return epilogueOf(node, chain).has_value();
  }

  bool reads(const Node& node, size_t input, const ops::Layout& layout) const override {
    if (node.is(ops::kScan)) return plan::isWalkedInPlace(node, input, layout);
    const Tuned* tuned = tunedFor(node);
    if (tuned == nullptr || tuned->reads == nullptr || !tuned->reads(node, input, layout))
      return false;
    // Widening converts the gaps between the elements too.
    const Value x = node.input(input);
    const auto isForward = [](int64_t stride) { return stride >= 0; };
    return !isWidened(*tuned, node) || (std::ranges::all_of(layout.strides, isForward) &&
                                        extentOf(x, layout) <= product(x.sizes()));
  }

  bool writes(const Node& node, const ops::Layout& layout) const override {
    const Tuned* tuned = tunedFor(node);
    return tuned != nullptr && tuned->writes != nullptr && tuned->writes(node, layout);
  }

  bool overwrites(const Step& step, size_t output, size_t input) const override {
    if (step.kind == Step::Kind::copy) return false;
    if (step.slabs) return std::ranges::count(step.slabs->overwrites, std::pair(output, input)) > 0;
    if (step.kind == Step::Kind::fused) return !step.outputs[output].value.is(ops::kSum);
    const Tuned* tuned = tunedFor(*step.nodes[0]);
    if (tuned == nullptr) return step.nodes[0]->is(ops::kScatter) && input == 0;
    return tuned->overwrites != nullptr && tuned->overwrites(output, input);
  }

  std::set<std::string> takeWarnings() override { return takeForcedWarnings(); }

  double peak() override {
    constexpr int kReadings = 30;
    double best = 0;
    for (int i = 0; i < kReadings; ++i) best = std::max(best, kernels::multiplyAddPeak(pool()));
    return best;
  }

 protected:
  Compiled compile(const Step& step, const plan::Plan& plan) override {
    if (!step.slabs) return compileFor(pool().size(), step, plan);
    const int threads = pool().teamSize(std::ssize(step.slabs->slabs));
    std::vector<Schedule> forms;
    std::vector<SharedPacking> packings;
    for (const plan::Slabs::Form& form : step.slabs->forms) {
      forms.emplace_back(form.plan, [&](const Step& part) {
        const std::optional<Compiled> shared =
            withSharedPacking(part, form, *step.slabs, !packsAhead(part), threads, packings);
        return shared ? *shared : compileFor(threads, part, form.plan);
      });
    }
    return {slabKernel(step.slabs, std::move(forms), std::move(packings), pool())};
  }

  std::optional<kernels::Prepacked> prepack(const Step& step, const plan::Plan& plan) override {
    auto prepacked = prepackedFor(plan::Buffer::Kind::input, step, plan, pool().size());
    return prepacked && tunedFor(*step.nodes[0])->packedOperand == 1 ? prepacked : std::nullopt;
  }

 private:
  Compiled compileFor(int threads, const Step& step, const plan::Plan& plan) {
    if (step.kind == Step::Kind::fused) return {fusedKernel(step, threads)};
    if (step.kind == Step::Kind::copy) {
      const Value value = step.inputs[0].value;
      return {kernels::copy(
          {{value.sizes(), step.inputs[0].layout.strides, step.outputs[0].layout.strides}},
          bytesOf(value.dtype()))};
    }
    const Node& node = *step.nodes[0];
    if (node.is(ops::kInChunks)) {
      const auto compilePart = [&](const Step& part, const plan::Plan& chunk) {
        return compileFor(threads, part, chunk);
      };
      return {.kernel = chunkKernel(node, *this, threads, compilePart), .isGeneral = false};
    }
    const Tuned* tuned = tunedFor(node);
    if (tuned == nullptr) return {node.op().reference(node)};
    if (const auto prepacked = packsAhead(step)
                                   ? prepackedFor(plan::Buffer::Kind::constant, step, plan, threads)
                                   : std::nullopt) {
      return {prepacked->kernel,
              [=, this, known = &packings_[prepacked->format]](const void* constant) {
                return packed(*prepacked, *known, constant, threads);
              },
              tuned->packedOperand};
    }
    const Kernel kernel = tuned->make(step, threads);
    return {.kernel = isWidened(*tuned, node) ? widened(kernel, step) : kernel,
            .isGeneral = !tuned->looksAtContents};
  }

  /// Whether a constant operand of the step is packed once, and not on each run. Packing a filter
  /// may transform it, which costs much more than copying a matrix does.
  bool packsAhead(const Step& step) const {
    if (weights() == Weights::packed || !hasLargeWeights_) return true;
    return weights() == Weights::inPlace && step.kind == Step::Kind::node &&
           (step.nodes[0]->is(ops::kConv) || step.nodes[0]->is(ops::kConvInputGrad));
  }

  /// Those of one format, by the address of the constant.
  using Packings = std::unordered_map<const void*, std::weak_ptr<const std::byte>>;

  /// Plans for different shapes share a constant's packing for as long as one of them lives.
  std::shared_ptr<const std::byte> packed(const kernels::Prepacked& prepacked, Packings& known,
                                          const void* constant, int threads) {
    if (std::shared_ptr<const std::byte> memory = known[constant].lock()) return memory;
    const std::shared_ptr<std::byte> memory = allocate(prepacked.packedBytes);
    void* output = memory.get();
    ThreadPool alone(1);
    prepacked.pack.run({&constant, &output, arena(prepacked.pack.scratchBytes),
                        threads == pool().size() ? pool() : alone});
    known[constant] = memory;
    ++packedSinceSweep_;
    return memory;
  }

  void beginLoad(const plan::Plan& plan) override {
    constexpr size_t kLargeWeights = size_t{64} << 20;
    size_t constants = 0;
    for (const plan::Buffer& buffer : plan.buffers)
      constants += buffer.kind == plan::Buffer::Kind::constant ? buffer.bytes : 0;
    hasLargeWeights_ |=
        constants >= kLargeWeights || (weights() != Weights::packed && isForced(Path::packing));
    sweepPackings();
  }

  /// Forgets the packings whose plans are gone, once there may be as many of them as of others.
  void sweepPackings() {
    if (packedSinceSweep_ <= livePackings_) return;
    packedSinceSweep_ = livePackings_ = 0;
    for (auto& [format, known] : packings_) {
      std::erase_if(known, [](const auto& entry) { return entry.second.expired(); });
      livePackings_ += known.size();
    }
    std::erase_if(packings_, [](const auto& entry) { return entry.second.empty(); });
  }

  std::unordered_map<std::string, Packings> packings_;
  size_t livePackings_ = 0;  ///< at the last sweep
  size_t packedSinceSweep_ = 0;
  bool hasLargeWeights_ = false;  ///< in any plan so far, since the others read the same
};

}  // namespace

std::unique_ptr<plan::Backend> cpu(int threads) {
  kernels::capInstructionSet();
  return std::make_unique<Cpu>(threads);
}

}  // namespace regrad::backends
