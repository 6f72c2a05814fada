#pragma once

#include <functional>
#include <optional>
#include <set>

#include "backends/cuda/gpu.hpp"
#include "plan/plan.hpp"

namespace regrad::backends::cuda {

/// The threads of every block, as in device/threads.cuh.
constexpr int64_t kBlock = 256, kWarp = 32;
/// The side of the square that a block of device/products.cuh computes.
constexpr int64_t kTile = 16;

/// The elements that one instruction loads or stores, where the layout allows.
constexpr int64_t kPack = 4;

/// A place in one of the buffers of a plan, or else its fault. Each run says where they are.
struct Address {
  static constexpr size_t kFault = SIZE_MAX;
  size_t buffer = 0;
  int64_t offset = 0;  ///< in bytes
};

/// A tensor on the GPU.
struct Array {
  Array(DType type, Address place, Ints shape, std::optional<Ints> steps = {});
  Array(const plan::Placed& placed);

  int64_t count() const { return product(sizes); }
  /// With its last two axes swapped.
  Array transposed() const;
  /// The same elements of a dense array, in another shape.
  Array as(Ints shape) const { return {dtype, at, std::move(shape)}; }
  /// The power of two that its address is sure to be a multiple of.
  int64_t alignment() const;
  /// Whether, if it is dense, each row of its last axis is made of aligned packs of `width`.
  bool hasPacks(int64_t width = kPack) const;

  DType dtype;
  Address at;
  Ints sizes;
  Ints strides;
};

/// kPack if all the step's tensors have packs, and else 1.
int64_t packOf(const plan::Step& step);

/// The type of device/numbers.cuh for an element.
std::string_view typeName(DType dtype);
/// The unsigned type of that width, if any. Types that are only moved share a kernel that way.
DType bitsLike(DType dtype);

/// What a kernel is given.
struct Argument {
  Argument(int64_t number) : type("i64"), words{number} {}
  /// A struct of 64-bit integers, or a smaller type in the low bytes of one.
  Argument(std::string name, Ints contents) : type(std::move(name)), words(std::move(contents)) {}

  static Argument real(double number);
  static Argument reading(const Array& array);
  static Argument writing(const Array& array);

  std::string type;
  Ints words;
  std::vector<std::pair<size_t, Address>> addresses;  ///< in place of the words of those numbers
  bool writes = false;
};

/// The step's inputs and outputs, and then `more`.
std::vector<Argument> operandsOf(const plan::Step& step, const std::vector<Argument>& more);

/// The text that passes a kernel's first arguments, as many as these, to `function`.
std::string statementCalling(std::string_view function, const std::vector<Argument>& arguments);

/// Where everything is in one run.
struct Frame {
  void* operator()(Address address) const;

  Handle stream = nullptr;
  std::vector<std::byte*> buffers;
  std::byte* fault = nullptr;
  bool capturing = false;
};

/// A failure that a kernel can report.
struct DeviceAssert {
  Origin origin;
  std::function<std::string(uint64_t value)> explain;
  /// If it checks a whole tensor of indices: that, and their limit. One check of each is enough.
  std::optional<std::pair<Value, int64_t>> indices{};
};

/// What the steps of one plan add to.
struct Tables {
  std::vector<plan::Buffer> buffers;  ///< the plan's own, and then scratch memory
  std::vector<DeviceAssert> asserts;
};

/// A launch that may share a kernel with others of the same text, and so numbers its blocks by the
/// variable `block`.
struct Job {
  std::string name, body;
  std::vector<Argument> arguments;
  int64_t threads;
};

class CudnnGraph;

/// How a session uses its GPU, and the libraries' handles, which are made when first needed.
class Context {
 public:
  explicit Context(Gpu& owner) : gpu(owner) {}

  Handle cublas();
  bool usesCublas() const { return cublas_ != nullptr; }
  Handle cudnn();  ///< each call sets its stream
  /// `refusal` is a clause, such as "cuDNN has no algorithm for a convolution".
  void warnOfFallback(std::string_view refusal);

  Gpu& gpu;
  int threads = 1;  ///< for compiling
  bool tf32 = false;
  bool usesLibraries = true;
  bool separates = false;  ///< whether each buffer is an allocation, as a sanitizer needs
  std::set<std::string> warnings;

 private:
  Owned cublas_, cudnn_;

 public:
  /// What cuDNN has compiled, by its sizes, or null for what it has refused. These go before the
  /// handles.
  std::map<Ints, std::shared_ptr<const CudnnGraph>> graphs;
};

/// What one step of a plan puts on the stream. All of it may be captured in a graph.
class Work {
 public:
  Work(Context& context, Tables& tables) : context_(&context), tables_(&tables) {}

  Context& context() const { return *context_; }

  /// A kernel with the statements `body`, in which the arguments are a0, a1 and so on, and which
  /// may use `header` under device/. Sizes belong among the arguments, so that a new shape compiles
  /// nothing.
  void launch(std::string_view name, std::string_view header, const std::string& body,
              std::vector<Argument> arguments, int64_t threads);
  /// The same where the body only passes the arguments to `function`.
  void call(std::string_view function, std::string_view header, std::vector<Argument> arguments,
            int64_t threads);
  /// A job may use device/scalars.cuh.
  void add(Job job) { jobs_.push_back(std::move(job)); }
  /// Does nothing where the two are one place.
  void copyBytes(Address to, Address from, size_t bytes);

  void add(std::function<void(const Frame&)> task);
  /// A call to `library`, which returns a status. If it ever fails, what `fallback` adds is used
  /// from then on, and only then compiled.
  void tryLibrary(const char* library, std::function<int(const Frame&)> call,
                  FunctionRef<void(Work&)> fallback);

  /// Memory that lasts for this step.
  Array scratch(DType dtype, const Ints& sizes);
  /// The two arguments with which a kernel reports this failure.
  std::array<Argument, 2> addAssert(DeviceAssert check);

  /// Whether it is nothing but jobs, which may then be launched apart from each other.
  bool isJobs() const { return tasks_.empty(); }
  const std::vector<Job>& jobs() const { return jobs_; }
  /// Gives each job so far a launch of its own. This comes before the two below.
  void launchJobs();

  void run(const Frame& frame) const;
  const std::vector<Function*>& functions() const { return functions_; }

 private:
  Context* context_;
  Tables* tables_;
  std::vector<std::function<void(const Frame&)>> tasks_;
  std::vector<Function*> functions_;
  std::vector<Job> jobs_;  ///< which follow the tasks
};

int cudnnTypeOf(DType dtype);
/// 1 or 0 on the host, in the type that the libraries scale results of `dtype` by.
const void* factorFor(DType dtype, bool isOne);
/// The least power of two that is at least `wanted`, between 1 and `most`.
int64_t powerOfTwo(int64_t wanted, int64_t most);
/// The size of a team that folds `length` elements for each of `items`. See device/threads.cuh.
int64_t lanesFor(int64_t items, int64_t length, bool interleaved);

}  // namespace regrad::backends::cuda
