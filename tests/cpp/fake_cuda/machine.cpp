#include "machine.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <mutex>
#include <utility>

namespace fake {
namespace {

constexpr int kViolation = 999;
/// With the setting "broken", as after a kernel has faulted on a GPU.
constexpr int kIllegalAddress = 700;
/// Makes a device address one that the processor refuses.
constexpr uintptr_t kTag = uintptr_t{0x5a} << 48;
constexpr size_t kRange = size_t{1} << 38, kGap = size_t{1} << 16;

struct Machine {
  std::recursive_mutex mutex;
  std::map<std::string, int64_t> figures = {{"memory", int64_t{1} << 30}, {"gpus", 2},
                                            {"capability", 90},           {"version", 13000},
                                            {"cublas", 130100},           {"cudnn", 91900}};
  std::map<Handle, std::shared_ptr<Object>> objects;
  std::string violation;
  char* range = static_cast<char*>(mmap(nullptr, kRange, PROT_READ | PROT_WRITE,
                                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  size_t used = kGap;
  std::map<char*, size_t> blocks;
};

/// Sessions may outlive the statics.
Machine& machine() {
  static auto& only = *new Machine;
  return only;
}

char* toggled(const void* address) {
  return std::bit_cast<char*>(reinterpret_cast<uintptr_t>(address) ^ kTag);
}

}  // namespace

int guarded(const std::function<int()>& call) {
  const std::scoped_lock lock(machine().mutex);
  try {
    return call();
  } catch (const std::exception& error) {
    machine().violation = error.what();
    ++figure("violations");
    return kViolation;
  }
}

int inContext(const Task& call) {
  return guarded([&] {
    require(contextDepth() > 0, "no context is current");
    if (figure("broken") != 0) return kIllegalAddress;
    call();
    return 0;
  });
}

int versionPart(const char* name, int kind, int* part) {
  return guarded(
      [&] { return *part = figure(name) / std::array{10000, 100, 1}.at(kind) % 100, 0; });
}

const char* describe(int status) {
  return status == kViolation ? machine().violation.c_str() : "as the test asked";
}

int64_t& figure(const std::string& name) { return machine().figures[name]; }
std::map<Handle, std::shared_ptr<Object>>& objects() { return machine().objects; }

int& contextDepth() {
  thread_local int depth = 0;
  return depth;
}

int& captureDepth() {
  thread_local int depth = 0;
  return depth;
}

void requireNoCapture(const char* what) {
  require(captureDepth() == 0, "{} is not permitted during a capture", what);
}

std::vector<Task> Graph::contrary() const {
  std::vector<std::vector<size_t>> later(nodes.size());
  std::vector<size_t> missing;
  Places ready;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const size_t earlier : nodes[i].earlier) later[earlier].push_back(i);
    if (missing.emplace_back(nodes[i].earlier.size()) == 0) ready.insert(i);
  }
  std::vector<Task> tasks;
  while (!ready.empty()) {
    const size_t next = ready.extract(std::prev(ready.end())).value();
    tasks.push_back(nodes[next].task);
    for (const size_t i : later[next]) {
      if (--missing[i] == 0) ready.insert(i);
    }
  }
  return tasks;
}

int64_t Graph::depth() const {
  std::vector<int64_t> depths = {0};
  for (const Node& node : nodes) {
    int64_t before = 0;
    for (const size_t earlier : node.earlier) before = std::max(before, depths[earlier + 1]);
    depths.push_back(before + 1);
  }
  return std::ranges::max(depths);
}

void Stream::add(Task task) {
  if (!capture) return queued.push_back(std::move(task));
  capture->nodes.push_back({std::move(task), std::exchange(tips, {capture->nodes.size()})});
}

void Stream::finish() {
  require(!capture, "a stream that is being captured cannot be waited for");
  require(awaited.empty(), "waiting for a stream that needs other ranks could last for ever");
  for (const Task& task : std::exchange(queued, {})) task();
}

void* allocateOnDevice(size_t bytes) {
  Machine& m = machine();
  require(bytes > 0 && m.range != MAP_FAILED, "an allocation has no bytes");
  if (std::cmp_greater(bytes, figure("memory") - figure("allocated"))) return nullptr;
  char* start = m.range + std::exchange(m.used, m.used + (bytes / kGap + 2) * kGap);
  require(m.used < kRange, "the double has run out of addresses");
  std::memset(start, 0xff, bytes);
  m.blocks[start] = bytes;
  figure("allocated") += bytes;
  ++figure("allocations");
  return toggled(start);
}

void freeOnDevice(void* address) {
  const auto block = machine().blocks.extract(toggled(address));
  require(!block.empty(), "what is freed is no allocation");
  figure("allocated") -= block.mapped();
  madvise(block.key(), block.mapped(), MADV_DONTNEED);
}

Block blockOf(const void* address) {
  char* place = toggled(address);
  require(isNearDevice(place), "a host pointer is given for device memory");
  constexpr std::string_view kGone = "device memory is used that is freed or was never allocated";
  const auto above = machine().blocks.upper_bound(place);
  require(above != machine().blocks.begin(), kGone);
  const auto block = std::prev(above);
  require(place <= block->first + block->second, kGone);
  return {block->first, block->second};
}

char* reach(const void* address, size_t bytes, size_t alignment) {
  const Block block = blockOf(address);
  char* place = toggled(address);
  require(place + bytes <= block.start + block.bytes, "{} bytes pass the end of an allocation",
          bytes);
  require((place - block.start) % alignment == 0, "an address is no multiple of {}", alignment);
  return place;
}

bool isDeviceAddress(const void* word) { return isNearDevice(toggled(word)); }

bool isNearDevice(const void* pointer) {
  static const auto start = reinterpret_cast<uintptr_t>(machine().range);
  return reinterpret_cast<uintptr_t>(pointer) - start < kRange;
}

}  // namespace fake

using namespace fake;

EXPORTED int64_t fake_get(const char* name) {
  const std::scoped_lock lock(machine().mutex);
  return std::string_view(name) == "objects" ? std::ssize(objects()) : figure(name);
}

EXPORTED void fake_set(const char* name, int64_t value) {
  const std::scoped_lock lock(machine().mutex);
  figure(name) = value;
}

EXPORTED const char* fake_violation() { return describe(kViolation); }
