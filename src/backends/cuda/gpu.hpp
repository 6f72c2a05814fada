#pragma once

#include <map>
#include <mutex>
#include <span>

#include "backends/cuda/api.hpp"
#include "backends/cuda/compiler.hpp"
#include "base/function_ref.hpp"

namespace regrad::backends::cuda {

/// What the driver aligns each block to, and what the libraries want of a workspace.
constexpr size_t kBlockAlignment = 256;

/// One `__global__` function.
struct Function {
  std::string name;
  std::string source;
  Handle handle = nullptr;  ///< once it is loaded
};

/// What all sessions on one GPU share. It lasts as long as the process, and works in the GPU's
/// primary context, as PyTorch does.
class Gpu {
 public:
  static Gpu& numbered(int number);
  /// Of those that this process sees. Throws if there is none.
  static int count();

  /// Makes the GPU current in this thread, as every call to NVIDIA's libraries needs. It throws in
  /// the child of a fork.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();
  };

  int number() const { return number_; }
  /// 90 for sm_90.
  int capability() const { return capability_; }
  /// Those of capability 10 and 11 have, and the libraries treat them apart.
  bool hasTensorMemory() const { return capability_ >= 100 && capability_ < 120; }
  /// The same in all processes of a host, however they number their GPUs.
  std::string busId() const;

  /// Freeing either waits for the GPU, which may still be using the memory. Where there is too
  /// little, `makeRoom` is called once.
  std::shared_ptr<std::byte> allocate(size_t bytes, FunctionRef<void()> makeRoom);
  std::shared_ptr<std::byte> allocatePinned(size_t bytes);
  /// For the work of all streams, other libraries' too.
  void wait();

  /// Calls create(&handle, arguments...), and gives the handle an owner that any thread may drop.
  template <class Create, class... Arguments>
  Owned make(const Entry<Handle>& destroy, const Create& create, Arguments... arguments) {
    Handle handle = nullptr;
    create(&handle, arguments...);
    return own(handle, destroy, false);
  }
  /// The same for a library's own handle, whose destruction waits for the GPU.
  Owned makeWaiting(const Entry<Handle>& destroy, const Entry<Handle*>& create);

  /// The one function with this text, in which `name` gets a suffix that no other has. `source`
  /// gives the text for a name.
  Function& function(std::string_view name, FunctionRef<std::string(std::string_view)> source);
  /// Compiles and loads those that are not yet.
  void load(std::span<Function* const> functions, int threads);

  /// What `enqueue` puts on `stream`, as a graph that is ready to launch and has not run. Null if
  /// it could not be captured.
  Owned capture(Handle stream, FunctionRef<void()> enqueue);

 private:
  explicit Gpu(int number);
  Owned own(Handle handle, const Entry<Handle>& destroy, bool waits);

  int number_;
  int device_;
  int capability_;
  Compiler compiler_;
  Handle context_ = nullptr;
  std::mutex functionsMutex_;
  std::map<std::string, Function> functions_;
  /// Waiting for the whole GPU would spoil a capture in another thread.
  std::mutex captureMutex_;
};

}  // namespace regrad::backends::cuda
