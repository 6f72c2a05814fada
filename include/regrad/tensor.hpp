#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace regrad {

/// Element types, numbered as in ONNX's TensorProto. An element of under 8 bits has a byte to
/// itself, in the low bits, as in ml_dtypes. A string is a std::string_view of UTF-8.
enum class DType : std::int32_t {
  float32 = 1,
  uint8,
  int8,
  uint16,
  int16,
  int32,
  int64,
  string,
  boolean,
  float16,
  float64,
  uint32,
  uint64,
  complex64,
  complex128,
  bfloat16,
  float8_e4m3fn,
  float8_e4m3fnuz,
  float8_e5m2,
  float8_e5m2fnuz,
  uint4,
  int4,
  float4_e2m1fn,
  float8_e8m0fnu,
  uint2,
  int2,
  float6_e2m3fn,
  float6_e3m2fn,
};

/// The name that NumPy or ml_dtypes gives the type: "float32", "bool", "bfloat16".
std::string_view dtype_name(DType dtype);

/// The element type that the C++ type T stands for.
template <class T>
constexpr DType dtype_of() {
  constexpr bool is_string = std::is_same_v<std::remove_cv_t<T>, std::string_view>;
  static_assert(is_string || (std::is_arithmetic_v<T> && sizeof(T) <= 8),
                "no tensor holds this type");
  if (is_string) return DType::string;
  constexpr bool is_signed = std::is_signed_v<T>;
  if (std::is_same_v<std::remove_cv_t<T>, bool>) return DType::boolean;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::float32 : DType::float64;
  if (sizeof(T) == 1) return is_signed ? DType::int8 : DType::uint8;
  if (sizeof(T) == 2) return is_signed ? DType::int16 : DType::uint16;
  if (sizeof(T) == 4) return is_signed ? DType::int32 : DType::uint32;
  return is_signed ? DType::int64 : DType::uint64;
}

class Tensor;

/// A dense row-major array in memory that someone else owns.
class TensorView {
 public:
  /// A model's input or output may also be a sequence, a map, or an optional that holds nothing.
  /// Those have no elements of their own, and are made by the functions of Tensor.
  enum class Kind { tensor, sequence, map, none };

  TensorView() = default;
  TensorView(DType dtype, const void* data, std::vector<std::int64_t> shape);
  template <class T>
  TensorView(const T* data, std::vector<std::int64_t> shape)
      : TensorView(dtype_of<T>(), data, std::move(shape)) {}
  /// An array in the memory of an NVIDIA GPU, to feed to a session on that GPU.
  static TensorView on_gpu(int gpu, DType dtype, const void* address,
                           std::vector<std::int64_t> shape);

  DType dtype() const { return dtype_; }
  const std::vector<std::int64_t>& shape() const { return shape_; }
  /// The number of elements.
  std::int64_t size() const { return size_; }
  std::size_t nbytes() const;
  /// Throws for an array on a GPU, as does all else that reads the elements.
  const void* data() const {
    if (gpu_ >= 0) refuse_gpu();
    return data_;
  }
  /// The number of the GPU that holds the elements, or -1.
  int gpu() const { return gpu_; }
  /// Where the elements are, in whichever memory.
  const void* address() const { return data_; }

  Kind kind() const { return kind_; }
  /// The members of a sequence, or the vectors of a map's keys and values.
  std::span<const Tensor> items() const;

  /// The elements. Throws unless T is the element type.
  template <class T>
  std::span<const T> values() const {
    expect(dtype_of<T>());
    return {static_cast<const T*>(data()), static_cast<std::size_t>(size_)};
  }

  /// The only element, converted to T. Throws unless there is exactly one.
  template <class T>
  T item() const {
    if constexpr (std::is_integral_v<T>) return static_cast<T>(integer_item());
    return static_cast<T>(real_item());
  }

 protected:
  void expect(DType dtype) const;

 private:
  friend class Tensor;

  [[noreturn]] void refuse_gpu() const;
  double real_item() const;
  std::int64_t integer_item() const;

  DType dtype_ = DType::float32;
  const void* data_ = nullptr;
  std::vector<std::int64_t> shape_ = {0};
  std::int64_t size_ = 0;
  Kind kind_ = Kind::tensor;
  int gpu_ = -1;
  std::shared_ptr<const std::vector<Tensor>> items_;
};

/// An array that keeps its memory alive. Copies share that memory; `copy_of` makes a new one.
class Tensor : public TensorView {
 public:
  Tensor() = default;
  /// Allocates, and leaves the elements unset.
  Tensor(DType dtype, const std::vector<std::int64_t>& shape);
  /// Holds `owner` for as long as the memory of `view` is in use.
  Tensor(TensorView view, std::shared_ptr<const void> owner)
      : TensorView(std::move(view)), owner_(std::move(owner)) {}

  static Tensor copy_of(const TensorView& view);
  static Tensor zeros(DType dtype, const std::vector<std::int64_t>& shape);

  /// Copies the characters.
  static Tensor strings(const std::vector<std::string>& values, std::vector<std::int64_t> shape);

  static Tensor sequence(std::vector<Tensor> members);
  static Tensor map(Tensor keys, Tensor values);
  static Tensor none();

  void* mutable_data() { return const_cast<void*>(data()); }
  template <class T>
  std::span<T> mutable_values() {
    expect(dtype_of<T>());
    return {static_cast<T*>(mutable_data()), static_cast<std::size_t>(size())};
  }

  /// The same elements under another shape.
  Tensor reshaped(std::vector<std::int64_t> shape) const;

 private:
  Tensor(Kind kind, std::vector<Tensor> items);

  std::shared_ptr<const void> owner_;
};

/// Inputs by name. A call borrows them until it returns.
using Feed = std::map<std::string, TensorView, std::less<>>;
/// Results by name. No later call changes them.
using Tensors = std::map<std::string, Tensor, std::less<>>;

}  // namespace regrad
#pragma GCC visibility pop
