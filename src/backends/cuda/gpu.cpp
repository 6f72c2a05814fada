#include "backends/cuda/gpu.hpp"

#include <algorithm>
#include <array>
#include <atomic>

#include "base/error.hpp"
#include "base/system.hpp"

namespace regrad::backends::cuda {
namespace {

constexpr std::string_view kNoGpu =
    "the NVIDIA driver finds no GPU; check CUDA_VISIBLE_DEVICES, or use the device 'cpu'";

/// The fork depth of the process that started the driver, or -1.
std::atomic<int>& starter() {
  static std::atomic<int> depth = -1;
  return depth;
}

bool isForked() { return starter() >= 0 && starter() != system::forkDepth(); }

void refuseFork() {
  require(!isForked(),
          "CUDA does not work in the child of a fork once the parent has used it; start the "
          "process with the method 'spawn', or fork before the first use of the GPU");
}

int deviceNumbered(int number) {
  const int count = Gpu::count();
  require(number < count, "there is no device 'cuda:{}'; the driver finds {} GPU{}", number, count,
          count == 1 ? "" : "s");
  int device = 0;
  Driver::get().device(&device, number);
  return device;
}

int capabilityOf(int device) {
  int major = 0, minor = 0;
  Driver::get().deviceAttribute(&major, nv::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  Driver::get().deviceAttribute(&minor, nv::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
  return 10 * major + minor;
}

std::shared_ptr<std::byte> asBytes(const Owned& memory) {
  return std::static_pointer_cast<std::byte>(memory);
}

}  // namespace

int Gpu::count() {
  refuseFork();
  const Driver& driver = Driver::get();
  const int status = driver.init.status(0);
  require(status != nv::CUDA_ERROR_NO_DEVICE, kNoGpu);
  require(status != nv::CUDA_ERROR_NOT_INITIALIZED,
          "the NVIDIA driver does not start, as happens in the child of a fork once the parent has "
          "used CUDA");
  driver.check("cuInit", status);
  starter() = system::forkDepth();
  int count = 0;
  driver.deviceCount(&count);
  require(count > 0, kNoGpu);
  return count;
}

Gpu& Gpu::numbered(int number) {
  refuseFork();
  static std::mutex mutex;
  static auto& gpus = *new std::map<int, std::unique_ptr<Gpu>>;  // sessions may outlive statics
  const std::scoped_lock lock(mutex);
  std::unique_ptr<Gpu>& gpu = gpus[number];
  if (!gpu) gpu.reset(new Gpu(number));  // NOLINT(modernize-make-unique): it is private
  return *gpu;
}

Gpu::Gpu(int number)
    : number_(number),
      device_(deviceNumbered(number)),
      capability_(capabilityOf(device_)),
      compiler_(capability_) {
  Driver::get().retainContext(&context_, device_);
}

std::string Gpu::busId() const {
  std::array<char, 32> text{};
  Driver::get().busId(text.data(), text.size(), device_);
  return text.data();
}

Gpu::Scope::Scope(const Gpu& gpu) {
  refuseFork();
  Driver::get().pushContext(gpu.context_);
}

Gpu::Scope::~Scope() {
  Handle context = nullptr;
  Driver::get().popContext.status(&context);
}

Owned Gpu::own(Handle handle, const Entry<Handle>& destroy, bool waits) {
  const auto release = [this, &destroy, waits](Handle done) {
    const Driver& driver = Driver::get();
    if (isForked() || driver.pushContext.status(context_) != 0) return;
    std::unique_lock lock(captureMutex_, std::defer_lock);
    if (waits) {
      lock.lock();
      driver.waitForContext.status();
    }
    destroy.status(done);
    driver.popContext.status(&done);
  };
  return {handle, release};
}

Owned Gpu::makeWaiting(const Entry<Handle>& destroy, const Entry<Handle*>& create) {
  Handle handle = nullptr;
  create(&handle);
  return own(handle, destroy, true);
}

std::shared_ptr<std::byte> Gpu::allocate(size_t bytes, FunctionRef<void()> makeRoom) {
  const Driver& driver = Driver::get();
  const Scope scope(*this);
  void* memory = nullptr;
  const auto attempt = [&] { return driver.allocate.status(&memory, std::max<size_t>(bytes, 1)); };
  int status = attempt();
  if (status == nv::CUDA_ERROR_OUT_OF_MEMORY) {
    makeRoom();
    status = attempt();
  }
  if (status == nv::CUDA_ERROR_OUT_OF_MEMORY) {
    size_t available = 0, total = 0;
    driver.memoryInfo(&available, &total);
    fail(
        "out of memory on GPU {}: {} bytes are needed at once, and {} of its {} are free; use "
        "smaller batches and accumulate, or set memory_limit",
        number_, bytes, available, total);
  }
  driver.check("cuMemAlloc", status);
  return asBytes(own(memory, driver.free, true));
}

std::shared_ptr<std::byte> Gpu::allocatePinned(size_t bytes) {
  void* memory = nullptr;
  Driver::get().allocatePinned(&memory, bytes, 0);
  return asBytes(own(memory, Driver::get().freePinned, true));
}

void Gpu::wait() {
  const Scope scope(*this);
  const std::scoped_lock lock(captureMutex_);
  Driver::get().waitForContext();
}

Function& Gpu::function(std::string_view name, FunctionRef<std::string(std::string_view)> source) {
  const std::string unique = fmt::format("{}_{}", name, digestOf(source(name)).substr(0, 16));
  const std::scoped_lock lock(functionsMutex_);
  const auto found = functions_.find(unique);
  return found != functions_.end() ? found->second : functions_[unique] = {unique, source(unique)};
}

void Gpu::load(std::span<Function* const> functions, int threads) {
  const std::scoped_lock lock(functionsMutex_);
  std::vector<Function*> missing;
  std::vector<std::string_view> sources;
  for (Function* function : functions) {
    if (function->handle != nullptr || std::ranges::count(missing, function) > 0) continue;
    missing.push_back(function);
    sources.emplace_back(function->source);
  }
  if (missing.empty()) return;
  const std::vector<std::string> images = compiler_.compile(sources, threads);
  for (size_t i = 0; i < missing.size(); ++i) {
    Handle module = nullptr;
    Driver::get().loadModule(&module, images[i].c_str());
    Driver::get().function(&missing[i]->handle, module, missing[i]->name.c_str());
  }
}

Owned Gpu::capture(Handle stream, FunctionRef<void()> enqueue) {
  const Driver& driver = Driver::get();
  const std::scoped_lock lock(captureMutex_);
  // In this mode, other threads may go on allocating.
  driver.beginCapture(stream, nv::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  bool isWhole = true;
  try {
    enqueue();
  } catch (const std::exception&) {
    isWhole = false;  // a true fault shows again when the work is launched without a graph
  }
  Handle graph = nullptr, instance = nullptr;
  isWhole &= driver.endCapture.status(stream, &graph) == 0;
  isWhole = isWhole && driver.instantiate.status(&instance, graph, 0) == 0;
  if (graph != nullptr) driver.destroyGraph.status(graph);
  return isWhole ? own(instance, driver.destroyInstance, false) : nullptr;
}

}  // namespace regrad::backends::cuda
