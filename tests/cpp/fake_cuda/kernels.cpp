#include "kernels.hpp"

#include <dlfcn.h>
#include <setjmp.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/element.hpp"

struct Coordinates {
  unsigned x;
};

extern "C" {
__attribute__((visibility("default"))) Coordinates threadIdx, blockIdx;
}

namespace fake {
namespace {

namespace fs = std::filesystem;

// Compiling.

std::deque<Module>& modules() {
  static auto& all = *new std::deque<Module>;
  return all;
}

bool isSource(const Module& module) { return module.image.starts_with("#include"); }

std::string contentsOf(const fs::path& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

/// A folder for this version of the headers.
fs::path cacheFolder() {
  const char* root = std::getenv("FAKE_CUDA_CACHE");
  require(root != nullptr, "FAKE_CUDA_CACHE is not set");
  size_t hash = std::hash<std::string>()(contentsOf(SHIM) + SELF);
  for (const fs::path& path : fs::directory_iterator(DEVICE_FOLDER)) {
    hash += std::hash<std::string>()(contentsOf(path));
  }
  return fs::path(root) / std::to_string(hash);
}

/// The kernel, a function that unpacks its arguments, and their sizes.
std::string withEntry(const Module& module) {
  size_t at = module.image.find(module.name + "(") + module.name.size() + 1;
  const std::string list = module.image.substr(0, module.image.find(") {", at));
  std::string values, sizes;
  for (int i = 0; at < list.size(); ++i) {
    const std::string name = fmt::format(" a{}", i);
    const std::string type = list.substr(at, list.find(name, at) - at);
    at += type.size() + name.size() + 2;
    values += fmt::format("{}*({}*)p[{}]", i > 0 ? ", " : "", type, i);
    sizes += type.ends_with('*') ? "-1, " : fmt::format("sizeof({}), ", type);
  }
  return fmt::format(
      "{0}extern \"C\" void entry_{1}(void** p) {{ {1}({2}); }}\n"
      "extern \"C\" const int sizes_{1}[] = {{{3}0}};\n",
      module.image, module.name, values, sizes);
}

void compilePending() {
  static const fs::path folder = cacheFolder();
  fs::create_directories(folder);
  std::vector<Module*> pending, missing;
  std::string text;
  for (Module& module : modules()) {
    if (module.entry != nullptr || module.name.empty() || !isSource(module)) continue;
    pending.push_back(&module);
    if (fs::exists(folder / module.name)) continue;
    missing.push_back(&module);
    text += withEntry(module);
  }
  if (!missing.empty()) {
    const std::string stem = folder / fmt::format("batch{}", getpid());
    std::ofstream(stem + ".cpp") << text;
    const std::string command = fmt::format(
        "'{0}' -std=c++17 -O0 -pipe -w -shared -fPIC -Wl,-Bsymbolic {5} "
        "-include '{1}' -I '{2}' '{3}.cpp' '{4}' -o '{3}.so' 2> '{3}.log'",
        COMPILER, SHIM, DEVICE_FOLDER, stem, SELF, CHECK_ACCESSES);
    const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor)
    if (status != 0) {
      for (Module* module : missing) module->name.clear();  // so as not to fail later batches
      regrad::fail("a kernel does not compile: {}", contentsOf(stem + ".log").substr(0, 4000));
    }
    std::error_code madeByAnother;
    for (Module* module : missing)
      fs::create_hard_link(stem + ".so", folder / module->name, madeByAnother);
    for (const char* suffix : {".cpp", ".so", ".log"}) fs::remove(stem + suffix);
  }
  for (Module* module : pending) {
    void* library = dlopen((folder / module->name).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) regrad::fail("{}", dlerror());
    module->entry =
        reinterpret_cast<void (*)(void**)>(dlsym(library, ("entry_" + module->name).c_str()));
    module->sizes = static_cast<const int*>(dlsym(library, ("sizes_" + module->name).c_str()));
  }
}

// Running.

/// Runs the threads of a block one after another, each up to its next barrier. A fiber runs thread
/// after thread until one waits, so a kernel without barriers needs just one.
class Scheduler {
 public:
  static Scheduler& get() {
    static auto& only = *new Scheduler;
    return only;
  }

  /// Every other launch goes backward, which shows a result that depends on the order.
  void run(const Module& module, void** arguments, unsigned blocks, unsigned threads) {
    module_ = &module;
    arguments_ = arguments;
    threads_ = threads;
    backward_ = !backward_;
    for (unsigned block = 0; block < blocks; ++block) {
      blockIdx.x = backward_ ? blocks - 1 - block : block;
      started_ = finished_ = 0;
      size_t used = 0;
      while (started_ < threads) resume(used++);
      while (finished_ < threads) {
        if (finished_ > 0) fault = "a barrier is reached by only some of a block's threads";
        for (size_t i = 0; i < used; ++i) {
          if (fibers_[i].isWaiting) resume(i);
        }
      }
    }
  }

  void barrier() {
    const Coordinates own = threadIdx;
    yield(true);
    threadIdx = own;
  }

  void check(const char* place, size_t bytes, size_t alignment) {
    if (!isNearDevice(place)) return;
    if (reinterpret_cast<uintptr_t>(place) % alignment != 0) fault = "an access is misaligned";
    for (const Block& block : blocks) {
      if (place >= block.start && place + bytes <= block.start + block.bytes) return;
    }
    fault = "an access is outside the allocations that the kernel was given";
  }

  std::vector<Block> blocks;
  const char* fault = nullptr;

 private:
  struct Fiber {
    jmp_buf place;
    std::vector<char> stack = std::vector<char>(size_t{64} << 10);
    bool isWaiting = false;
  };

  static void work() {
    for (Scheduler& s = get();; s.yield(false)) {
      for (; s.started_ < s.threads_; ++s.finished_) {
        threadIdx.x = s.backward_ ? s.threads_ - 1 - s.started_ : s.started_;
        ++s.started_;
        s.module_->entry(s.arguments_);
      }
    }
  }

  // swapcontext would make a system call at each switch, so a context only starts a fiber.
  void resume(size_t fiber) {
    current_ = fiber;
    if (_setjmp(home_) != 0) return;
    if (current_ < fibers_.size()) _longjmp(fibers_[current_].place, 1);
    getcontext(&start_);
    std::vector<char>& stack = fibers_.emplace_back().stack;
    start_.uc_stack = {.ss_sp = stack.data(), .ss_size = stack.size()};
    makecontext(&start_, work, 0);
    setcontext(&start_);
  }

  void yield(bool isWaiting) {
    fibers_[current_].isWaiting = isWaiting;
    if (_setjmp(fibers_[current_].place) == 0) _longjmp(home_, 1);
  }

  const Module* module_ = nullptr;
  void** arguments_ = nullptr;
  unsigned threads_ = 0, started_ = 0, finished_ = 0;
  bool backward_ = false;
  std::deque<Fiber> fibers_;
  size_t current_ = 0;
  jmp_buf home_{};
  ucontext_t start_{};
};

}  // namespace

Module& loadModule(const char* image) { return modules().emplace_back(Module{image}); }

Task launchOf(Module& module, unsigned blocks, unsigned threads, void** arguments) {
  require(isSource(module), "the double cannot run a kernel that is compiled for a GPU");
  if (module.entry == nullptr) compilePending();
  require(module.entry != nullptr, "a kernel did not compile");
  std::vector<std::vector<void*>> copies;
  size_t total = 0;
  for (const int* size = module.sizes; *size != 0; ++size, ++arguments) {
    const size_t bytes = *size < 0 ? sizeof(void*) : *size;
    std::memcpy(static_cast<void*>(copies.emplace_back((bytes + 7) / 8).data()), *arguments, bytes);
    total += bytes;
  }
  require(total <= 4096, "a kernel has {} bytes of arguments", total);
  return [=, &module] {
    Scheduler& scheduler = Scheduler::get();
    scheduler.blocks.clear();
    scheduler.fault = nullptr;
    std::vector<std::vector<void*>> values = copies;
    std::vector<void*> places;
    for (std::vector<void*>& value : values) {
      const bool isPointer = module.sizes[places.size()] < 0;
      for (void*& word : value) {
        if (isPointer ? word == nullptr : !isDeviceAddress(word)) continue;
        scheduler.blocks.push_back(blockOf(word));
        word = reach(word, 0);
      }
      places.push_back(static_cast<void*>(value.data()));
    }
    scheduler.run(module, places.data(), blocks, threads);
    if (scheduler.fault != nullptr) regrad::fail("in {}, {}", module.name, scheduler.fault);
  };
}

}  // namespace fake

// What compiled kernels call.
// NOLINTBEGIN(bugprone-reserved-identifier)

EXPORTED void __syncthreads() { fake::Scheduler::get().barrier(); }
EXPORTED float fromHalf(uint16_t bits) { return regrad::fromFloat16(bits); }
EXPORTED uint16_t toHalf(float x) { return regrad::toFloat16(x); }

#define HOOKS(access)                                                  \
  EXPORTED void __asan_##access##N_noabort(const char* at, size_t n) { \
    fake::Scheduler::get().check(at, n, 1);                            \
  }                                                                    \
  HOOK(access, 1) HOOK(access, 2) HOOK(access, 4) HOOK(access, 8) HOOK(access, 16)
#define HOOK(access, n)                                        \
  EXPORTED void __asan_##access##n##_noabort(const char* at) { \
    fake::Scheduler::get().check(at, n, n);                    \
  }

HOOKS(load)
HOOKS(store)

// NOLINTEND(bugprone-reserved-identifier)
