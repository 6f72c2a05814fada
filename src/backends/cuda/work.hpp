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

/// A place in one of the plan's buffers, or in one of the two below. Each run says where they are.
struct Address {
  static constexpr size_t kScratch = SIZE_MAX, kFault = SIZE_MAX - 1;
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
  std::optional<Address> address;  ///< in place of the words
};

/// The step's inputs and outputs, and then `more`.
std::vector<Argument> operandsOf(const plan::Step& step, const std::vector<Argument>& more);

/// Where everything is in one run.
struct Frame {
  void* operator()(Address address) const;

  Handle stream = nullptr;
  std::vector<std::byte*> buffers;
  std::byte* scratch = nullptr;
  std::byte* fault = nullptr;
  bool capturing = false;
};

/// A failure that a kernel can report.
struct DeviceAssert {
  Origin origin;
  std::function<std::string(uint64_t value)> explain;
};

class CudnnGraph;

/// How a session uses its GPU, and the libraries' handles, which are made when first needed.
class Context {
 public:
  explicit Context(Gpu& owner) : gpu(owner) {}

  Handle cublas();
  Handle cudnn();  ///< each call sets its stream
  /// `refusal` is a clause, such as "cuDNN has no algorithm for a convolution".
  void warnOfFallback(std::string_view refusal);

  Gpu& gpu;
  int threads = 1;  ///< for compiling
  bool tf32 = false;
  bool usesLibraries = true;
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
  /// `asserts` belongs to the whole plan.
  Work(Context& context, std::vector<DeviceAssert>& asserts)
      : context_(&context), asserts_(&asserts) {}

  Context& context() const { return *context_; }

  /// A kernel with the statements `body`, in which the arguments are a0, a1 and so on, and which
  /// may use `header` under device/. Sizes belong among the arguments, so that a new shape compiles
  /// nothing.
  void launch(std::string_view name, std::string_view header, const std::string& body,
              std::vector<Argument> arguments, int64_t threads);
  /// The same where the body only passes the arguments to `function`.
  void call(std::string_view function, std::string_view header, std::vector<Argument> arguments,
            int64_t threads);
  /// Does nothing where the two are one place.
  void copyBytes(Address to, Address from, size_t bytes);

  void add(std::function<void(const Frame&)> task) { tasks_.push_back(std::move(task)); }
  /// A call to `library`, which returns a status. If it ever fails, what `fallback` adds is used
  /// from then on, and only then compiled.
  void tryLibrary(const char* library, std::function<int(const Frame&)> call,
                  FunctionRef<void(Work&)> fallback);

  /// Memory that lasts for this step.
  Array scratch(DType dtype, const Ints& sizes);
  /// The two arguments with which a kernel reports this failure.
  std::array<Argument, 2> addAssert(DeviceAssert check);

  void run(const Frame& frame) const;
  size_t scratchBytes() const { return scratchBytes_; }
  const std::vector<Function*>& functions() const { return functions_; }

 private:
  Context* context_;
  std::vector<DeviceAssert>* asserts_;
  std::vector<std::function<void(const Frame&)>> tasks_;
  std::vector<Function*> functions_;
  size_t scratchBytes_ = 0;
};

int cudnnTypeOf(DType dtype);
/// 1 or 0 on the host, in the type that the libraries scale results of `dtype` by.
const void* factorFor(DType dtype, bool isOne);
/// The least power of two that is at least `wanted`, between 1 and `most`.
int64_t powerOfTwo(int64_t wanted, int64_t most);
/// The size of a team that folds `length` elements for each of `items`. See device/threads.cuh.
int64_t lanesFor(int64_t items, int64_t length, bool interleaved);

}  // namespace regrad::backends::cuda
