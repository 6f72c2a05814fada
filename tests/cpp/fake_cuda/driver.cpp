#include <chrono>
#include <cstring>
#include <optional>
#include <utility>

#include "kernels.hpp"

using namespace fake;

namespace {

constexpr int kOutOfMemory = 2, kNoDevice = 100, kNotReady = 600, kCaptureInvalidated = 901;

struct Instance : Object {
  std::vector<Task> tasks;
};

struct Event : Object {
  using Time = std::optional<std::chrono::steady_clock::time_point>;
  std::shared_ptr<Time> time = std::make_shared<Time>();
  std::shared_ptr<Graph> capture;
  Graph::Places tips;
};

struct Pinned : Object {
  std::vector<char> bytes;
};

/// An asynchronous copy with pageable memory would wait, and cannot be captured.
template <class Pointer>
Pointer pinned(Pointer host, size_t bytes) {
  const auto* at = static_cast<const char*>(host);
  auto entry = objects().upper_bound(const_cast<char*>(at));
  const auto* block =
      entry != objects().begin() ? dynamic_cast<Pinned*>((--entry)->second.get()) : nullptr;
  require(block != nullptr && at + bytes <= block->bytes.data() + block->bytes.size(),
          "a copy uses host memory that is not pinned");
  return host;
}

int enqueue(Handle stream, const char* counter, int64_t amount, Task task) {
  return inContext([&] {
    figure(counter) += amount;
    objectAt<Stream>(stream).add(std::move(task));
  });
}

}  // namespace

EXPORTED int cuInit(unsigned /*flags*/) {
  return guarded([] { return figure("gpus") > 0 ? 0 : kNoDevice; });
}

EXPORTED int cuGetErrorString(int status, const char** text) {
  *text = describe(status);
  return 0;
}

EXPORTED int cuDriverGetVersion(int* version) {
  return guarded([&] { return *version = figure("version"), 0; });
}

EXPORTED int cuDeviceGetCount(int* count) {
  return guarded([&] { return *count = figure("gpus"), 0; });
}

EXPORTED int cuDeviceGet(int* device, int number) { return *device = number, 0; }

EXPORTED int cuDeviceGetPCIBusId(char* text, int room, int device) {
  return text[fmt::format("0000:{:02}:00.0", device).copy(text, room - 1)] = 0;
}

EXPORTED int cuDeviceGetAttribute(int* value, int name, int /*device*/) {
  return guarded([&] {
    require(name == 75 || name == 76, "attribute {} is unknown", name);
    *value = name == 75 ? figure("capability") / 10 : figure("capability") % 10;
    return 0;
  });
}

EXPORTED int cuDevicePrimaryCtxRetain(Handle* context, int /*device*/) {
  static int primary = 0;
  return *context = &primary, 0;
}

EXPORTED int cuCtxPushCurrent_v2(Handle /*context*/) { return ++contextDepth(), 0; }

EXPORTED int cuCtxPopCurrent_v2(Handle* /*context*/) {
  return inContext([] { --contextDepth(); });
}

EXPORTED int cuCtxSynchronize() {
  return inContext([] {
    ++figure("context waits");
    for (const auto& [handle, object] : objects()) {
      if (auto* stream = dynamic_cast<Stream*>(object.get())) stream->finish();
    }
  });
}

// Memory.

EXPORTED int cuMemGetInfo_v2(size_t* available, size_t* total) {
  return inContext([&] {
    *total = figure("memory");
    *available = std::max<int64_t>(figure("memory") - figure("allocated"), 0);
  });
}

EXPORTED int cuMemAlloc_v2(void** address, size_t bytes) {
  const int status = inContext([&] {
    requireNoCapture("allocating");
    *address = allocateOnDevice(bytes);
  });
  return status == 0 && *address == nullptr ? kOutOfMemory : status;
}

/// It does not wait, so work that is still queued finds the memory gone.
EXPORTED int cuMemFree_v2(void* address) {
  return inContext([&] {
    requireNoCapture("freeing");
    freeOnDevice(address);
  });
}

EXPORTED int cuMemHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  return inContext([&] {
    requireNoCapture("pinning");
    const auto block = std::make_shared<Pinned>();
    block->bytes.resize(bytes);
    objects()[*address = block->bytes.data()] = block;
  });
}

EXPORTED int cuMemFreeHost(void* address) { return destroy<Pinned>(address); }

EXPORTED int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, Handle stream) {
  return enqueue(stream, "uploaded", bytes,
                 [=] { std::memcpy(reach(to, bytes), pinned(from, bytes), bytes); });
}

EXPORTED int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, Handle stream) {
  return enqueue(stream, "downloaded", bytes,
                 [=] { std::memcpy(pinned(to, bytes), reach(from, bytes), bytes); });
}

EXPORTED int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, Handle stream) {
  return enqueue(stream, "copied", bytes, [=] {
    char* target = reach(to, bytes);
    const char* source = reach(from, bytes);
    require(std::cmp_greater_equal(std::abs(target - source), bytes), "a copy overlaps itself");
    std::memcpy(target, source, bytes);
  });
}

EXPORTED int cuMemsetD8Async(void* to, unsigned char byte, size_t bytes, Handle stream) {
  return enqueue(stream, "filled", bytes, [=] { std::memset(reach(to, bytes), byte, bytes); });
}

/// For tests that play another library with tensors on the GPU. It waits for nothing.
EXPORTED void* fake_reach(void* address, size_t bytes) {
  void* place = nullptr;
  guarded([&] { return place = reach(address, bytes), 0; });
  return place;
}

// Streams and graphs.

EXPORTED int cuStreamCreate(Handle* stream, unsigned /*flags*/) {
  return inContext([&] { create<Stream>(stream); });
}

EXPORTED int cuStreamSynchronize(Handle stream) {
  return inContext([&] {
    ++figure(stream != nullptr ? "waits" : "default stream waits");
    if (stream != nullptr) objectAt<Stream>(stream).finish();
  });
}

EXPORTED int cuStreamQuery(Handle handle) {
  bool isDone = false;
  const int status = inContext([&] {
    auto& stream = objectAt<Stream>(handle);
    std::erase_if(stream.awaited, [](const std::function<bool()>& ends) { return ends(); });
    isDone = stream.awaited.empty();
    if (isDone) stream.finish();
  });
  return status == 0 && !isDone ? kNotReady : status;
}

EXPORTED int cuStreamDestroy_v2(Handle stream) {
  const int status = cuStreamSynchronize(stream);
  return status != 0 ? status : destroy<Stream>(stream);
}

EXPORTED int cuEventCreate(Handle* event, unsigned /*flags*/) {
  return inContext([&] { create<Event>(event); });
}

EXPORTED int cuEventDestroy_v2(Handle event) { return destroy<Event>(event); }

EXPORTED int cuEventRecord(Handle handle, Handle queue) {
  return inContext([&] {
    auto& event = objectAt<Event>(handle);
    auto& stream = objectAt<Stream>(queue);
    event.time->reset();
    event.capture = stream.capture;
    event.tips = stream.tips;
    if (!stream.capture)
      stream.add([time = event.time] { *time = std::chrono::steady_clock::now(); });
  });
}

EXPORTED int cuStreamWaitEvent(Handle queue, Handle handle, unsigned /*flags*/) {
  return inContext([&] {
    const auto& event = objectAt<Event>(handle);
    auto& stream = objectAt<Stream>(queue);
    require(event.capture != nullptr, "the double waits only for events of a capture");
    require(!stream.capture || stream.capture == event.capture, "two captures are joined");
    stream.capture = event.capture;
    stream.tips.insert(event.tips.begin(), event.tips.end());
  });
}

EXPORTED int cuEventElapsedTime(float* milliseconds, Handle start, Handle end) {
  return inContext([&] {
    const Event::Time first = *objectAt<Event>(start).time, last = *objectAt<Event>(end).time;
    require(first && last, "an event has not happened yet");
    *milliseconds = std::chrono::duration<float, std::milli>(*last - *first).count();
  });
}

EXPORTED int cuStreamBeginCapture_v2(Handle stream, int /*mode*/) {
  return inContext([&] {
    require(!std::exchange(objectAt<Stream>(stream).capture, std::make_shared<Graph>()),
            "a capture begins twice");
    ++captureDepth();
  });
}

EXPORTED int cuStreamEndCapture(Handle handle, Handle* graph) {
  *graph = nullptr;
  const int status = inContext([&] {
    auto& stream = objectAt<Stream>(handle);
    const std::shared_ptr<Graph> capture = stream.capture;
    require(capture && captureDepth()-- > 0, "there is no capture");
    Graph::Places followed = stream.tips;
    for (const Graph::Node& node : capture->nodes)
      followed.insert(node.earlier.begin(), node.earlier.end());
    for (const auto& [key, object] : objects()) {
      auto* branch = dynamic_cast<Stream*>(object.get());
      if (branch == nullptr || branch->capture != capture) continue;
      branch->capture.reset();
      branch->tips.clear();
    }
    require(followed.size() == capture->nodes.size(), "a branch of a capture is not joined again");
    if (figure("spoil captures") == 0) create<Graph>(graph).nodes = std::move(capture->nodes);
  });
  return status == 0 && *graph == nullptr ? kCaptureInvalidated : status;
}

EXPORTED int cuGraphInstantiateWithFlags(Handle* instance, Handle graph, uint64_t /*flags*/) {
  return inContext([&] {
    create<Instance>(instance).tasks = objectAt<Graph>(graph).contrary();
    figure("graph nodes") += std::ssize(objectAt<Graph>(graph).nodes);
    figure("graph depth") += objectAt<Graph>(graph).depth();
  });
}

EXPORTED int cuGraphDestroy(Handle graph) { return destroy<Graph>(graph); }
EXPORTED int cuGraphExecDestroy(Handle instance) { return destroy<Instance>(instance); }

EXPORTED int cuGraphLaunch(Handle instance, Handle stream) {
  return inContext([&] {
    ++figure("graph launches");
    for (const Task& task : objectAt<Instance>(instance).tasks) objectAt<Stream>(stream).add(task);
  });
}

// Kernels.

EXPORTED int cuModuleLoadData(Handle* module, const void* image) {
  return inContext([&] {
    requireNoCapture("loading a module");
    ++figure("modules");
    *module = &loadModule(static_cast<const char*>(image));
  });
}

EXPORTED int cuModuleGetFunction(Handle* function, Handle handle, const char* name) {
  return inContext([&] {
    auto& module = *static_cast<Module*>(*function = handle);
    module.name = name;
    require(module.image.starts_with("\177ELF") || module.image.find(name) != std::string::npos,
            "a module lacks {}", name);
  });
}

EXPORTED int cuLaunchKernel(Handle function, unsigned blocks, unsigned gridY, unsigned gridZ,
                            unsigned threads, unsigned blockY, unsigned blockZ, unsigned shared,
                            Handle stream, void** arguments, void** /*extra*/) {
  return inContext([&] {
    require(blocks > 0 && blocks <= INT32_MAX && threads > 0 && threads <= 1024,
            "a launch has {} blocks of {} threads", blocks, threads);
    require(gridY * gridZ * blockY * blockZ == 1 && shared == 0, "the double runs lines of blocks");
    ++figure("launches");
    Module& module = *static_cast<Module*>(function);
    ++figure("launches of " + module.name.substr(0, module.name.rfind('_')));
    objectAt<Stream>(stream).compute(
        figure("dry") == 0 ? launchOf(module, blocks, threads, arguments) : Task());
  });
}
