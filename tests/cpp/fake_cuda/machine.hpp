#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/error.hpp"

// A test double for a GPU, stricter than a real one. Work is put off until it is waited for, the
// host cannot read a device address, new memory holds NaN, and no address is used twice.

#define EXPORTED extern "C" __attribute__((visibility("default")))

namespace fake {

using regrad::require;
using Handle = void*;
using Task = std::function<void()>;

/// Runs a call of the interface. A broken rule, which is any exception, is counted under
/// "violations" and becomes its status.
int guarded(const std::function<int()>& call);
/// The same for a call that needs a current context, and succeeds if it breaks no rule.
int inContext(const Task& call);
/// Sets a part of the version that the setting `name` holds, as in 91002 for 9.10.2.
int versionPart(const char* name, int kind, int* part);
/// The text of the last broken rule.
const char* describe(int status);

/// Counters and settings, which tests reach through fake_get and fake_set.
int64_t& figure(const std::string& name);
int& contextDepth();

struct Object {
  virtual ~Object() = default;
};

/// The objects that handles stand for.
std::map<Handle, std::shared_ptr<Object>>& objects();

template <class T>
T& create(Handle* handle) {
  const auto object = std::make_shared<T>();
  *handle = object.get();
  objects()[*handle] = object;
  return *object;
}

template <class T>
T& objectAt(Handle handle) {
  const auto found = objects().find(handle);
  T* object = found != objects().end() ? dynamic_cast<T*>(found->second.get()) : nullptr;
  require(object != nullptr, "a handle is destroyed, or of another kind");
  return *object;
}

template <class T>
int destroy(Handle handle) {
  return inContext([&] {
    objectAt<T>(handle);
    objects().erase(handle);
  });
}

/// Tasks, each with those that it must follow.
struct Graph : Object {
  using Places = std::set<size_t>;
  struct Node {
    Task task;
    Places earlier;
  };

  /// The tasks in an order that is allowed, but as unlike that of their making as it can be.
  std::vector<Task> contrary() const;
  /// The tasks of the longest chain.
  int64_t depth() const;

  std::vector<Node> nodes;
};

struct Stream : Object {
  void add(Task task);
  /// The setting "dry" leaves arithmetic out, for tests that only want the kernels written.
  void compute(Task task) {
    add(figure("dry") == 0 ? std::move(task) : [] {});
  }
  void finish();

  std::vector<Task> queued;
  /// Work that needs other processes, and comes before `queued`. Each returns whether it is done.
  std::vector<std::function<bool()>> awaited;
  std::shared_ptr<Graph> capture;
  Graph::Places tips;  ///< what the next captured task follows
};

/// Refuses a call that a capture forbids in the capturing thread.
void requireNoCapture(const char* what);
int& captureDepth();

struct Block {
  char* start;
  size_t bytes;
};

/// Null for more than the setting "memory" leaves.
void* allocateOnDevice(size_t bytes);
void freeOnDevice(void* address);
/// The live allocation that holds a device address, or ends at it.
Block blockOf(const void* address);
/// Where the host reaches a stretch of device memory, which must lie in one live allocation.
char* reach(const void* address, size_t bytes, size_t alignment = 1);
/// Whether a word of a kernel's arguments is a device address.
bool isDeviceAddress(const void* word);
/// Whether a host pointer is in the range that device memory comes from.
bool isNearDevice(const void* pointer);

}  // namespace fake
