#include <charconv>
#include <cstdlib>

#include "backends/backends.hpp"
#include "backends/cuda/attention.hpp"
#include "backends/cuda/executable.hpp"
#include "backends/cuda/fused.hpp"
#include "backends/cuda/matmul.hpp"
#include "backends/cuda/nccl.hpp"
#include "backends/cuda/primitives.hpp"
#include "ops/ops.hpp"
#include "ops/tiled_attention.hpp"

namespace regrad::backends {
namespace cuda {
namespace {

using plan::Step;

/// What "cuda:1+tf32" says.
struct DeviceOptions {
  explicit DeviceOptions(std::string_view device) {
    std::string_view rest = device.substr(std::string_view("cuda").size());
    const auto take = [&](std::string_view word) {
      const bool found = rest.starts_with(word);
      if (found) rest.remove_prefix(word.size());
      return found;
    };
    bool isValid = true;
    if (take(":")) {
      const auto [end, error] = std::from_chars(rest.begin(), rest.end(), number);
      isValid = error == std::errc() && number >= 0;
      rest.remove_prefix(end - rest.begin());
    }
    while (isValid && !rest.empty()) {
      bool* flag = take("+tf32")        ? &tf32
                   : take("+dlpack")    ? &dlpack
                   : take("+generated") ? &generated
                                        : nullptr;
      isValid = flag != nullptr;
      if (isValid) *flag = true;
    }
    require(isValid,
            "there is no device '{}'; a GPU is 'cuda' or, by its number, 'cuda:1', and may be "
            "followed by '+tf32', '+dlpack' and '+generated'",
            device);
  }

  int number = 0;
  bool tf32 = false, dlpack = false, generated = false;
};

class Cuda : public plan::Backend, public plan::DeviceMemory {
 public:
  Cuda(Gpu& gpu, const DeviceOptions& options, int threads)
      : gpu_(gpu), resources_(gpu), keepsResults_(options.dlpack) {
    resources_.context.threads = threads;
    resources_.context.tf32 = options.tf32;
    resources_.context.usesLibraries = !options.generated;
    resources_.context.separates = std::getenv("REGRAD_CUDA_SEPARATE") != nullptr;
  }

  bool hasKernel(const Node& composite) const override {
    if (!composite.is(ops::kTiledAttention) && !composite.is(ops::kTiledAttentionGrad))
      return ruleFor(composite) != nullptr;
    const Gpu::Scope scope(gpu_);
    return hasFusedAttention(resources_.context, composite);
  }

  // A GPU has several times a CPU's arithmetic for each byte. The overlap is about a layer.
  plan::Capabilities capabilities() const override {
    return {.usesViews = true,
            .hasMatrixUnits = resources_.context.usesLibraries,
            .costOfAPass = 24,
            .overlap = 24};
  }

  bool fuses(const Node& node) const override { return isFusible(node); }

  bool continues(const Node& node, std::span<const Node* const> chain) const override {
    return isEpilogue(node, chain);
  }

  bool reads(const Node& node, size_t input, const ops::Layout& layout) const override {
    const Rule* rule = ruleFor(node);
    return rule != nullptr && rule->reads != nullptr && rule->reads(node, input, layout);
  }

  bool writes(const Node& node, const ops::Layout& layout) const override {
    // Matrices that lie among each other, as the heads of attention would, are left to a copy.
    return node.is(ops::kMatmul) && node.output().rank() == 2 && hasKernel(node) &&
           isMatrix(node.output(), layout);
  }

  bool overwrites(const Step& step, size_t output, size_t input) const override {
    if (step.kind == Step::Kind::copy) return false;
    if (step.kind == Step::Kind::fused) return !step.outputs[output].value.is(ops::kSum);
    const Rule* rule = ruleFor(*step.nodes[0]);
    return rule != nullptr && rule->overwrites != nullptr && rule->overwrites(output, input);
  }

  std::unique_ptr<plan::Executable> load(const plan::Plan& plan) override {
    const Gpu::Scope scope(gpu_);
    return makeExecutable(resources_, plan);
  }

  std::set<std::string> takeWarnings() override {
    return std::exchange(resources_.context.warnings, {});
  }

  plan::DeviceMemory* memory() override { return this; }
  int gpu() const override { return gpu_.number(); }
  bool keepsResults() const override { return keepsResults_; }
  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    return resources_.pool->take(bytes);
  }

  void upload(void* to, const void* from, size_t bytes) override {
    const Gpu::Scope scope(gpu_);
    resources_.queue.upload(to, from, bytes);
  }

  void download(void* to, const void* from, size_t bytes) override {
    const Gpu::Scope scope(gpu_);
    resources_.queue.finish([&] { resources_.queue.download(to, from, bytes); });
  }

  void zero(void* memory, size_t bytes) override {
    const Gpu::Scope scope(gpu_);
    if (bytes > 0) Driver::get().fill(memory, 0, bytes, resources_.queue.stream());
  }

  std::unique_ptr<plan::DeviceLink> link() override {
    require(resources_.context.usesLibraries, "its device has '+generated'");
    return makeNcclLink(gpu_, resources_.queue.stream());
  }

 private:
  Gpu& gpu_;
  mutable Resources resources_;  ///< asking cuDNN what it has fills a cache
  bool keepsResults_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<plan::Backend> nvidiaGpu(std::string_view device, int threads) {
  const cuda::DeviceOptions options(device);
  cuda::Gpu& gpu = cuda::Gpu::numbered(options.number);
  const cuda::Gpu::Scope scope(gpu);
  return std::make_unique<cuda::Cuda>(gpu, options, threads);
}

std::string deviceForRank(const std::string& device, int placeOnHost) {
  constexpr std::string_view kName = "cuda";
  if (device != kName && !device.starts_with("cuda+")) return device;
  return fmt::format("cuda:{}{}", placeOnHost % cuda::Gpu::count(), device.substr(kName.size()));
}

}  // namespace regrad::backends
