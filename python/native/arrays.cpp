#include <nanobind/stl/vector.h>
#include <algorithm>
#include <array>

#include "binding.hpp"
#include "regrad/error.hpp"

namespace regrad::python {
namespace {

using Array = nb::ndarray<nb::ro>;
using Code = nb::dlpack::dtype_code;

/// For the types that DLPack would pack, and ml_dtypes does not.
constexpr auto kNoCode = static_cast<Code>(255);

struct Type {
  DType dtype;
  Code code;
  uint8_t bits;

  nb::dlpack::dtype dlpack() const { return {static_cast<uint8_t>(code), bits, 1}; }
  bool inNumpy() const { return code != Code::Bfloat && code <= Code::Bool; }
};

constexpr std::array kTypes = std::to_array<Type>({
    {DType::float32, Code::Float, 32},
    {DType::int64, Code::Int, 64},
    {DType::float64, Code::Float, 64},
    {DType::float16, Code::Float, 16},
    {DType::int32, Code::Int, 32},
    {DType::int16, Code::Int, 16},
    {DType::int8, Code::Int, 8},
    {DType::uint64, Code::UInt, 64},
    {DType::uint32, Code::UInt, 32},
    {DType::uint16, Code::UInt, 16},
    {DType::uint8, Code::UInt, 8},
    {DType::boolean, Code::Bool, 8},
    {DType::complex64, Code::Complex, 64},
    {DType::complex128, Code::Complex, 128},
    {DType::bfloat16, Code::Bfloat, 16},
    {DType::float8_e4m3fn, Code::Float8_E4M3FN, 8},
    {DType::float8_e4m3fnuz, Code::Float8_E4M3FNUZ, 8},
    {DType::float8_e5m2, Code::Float8_E5M2, 8},
    {DType::float8_e5m2fnuz, Code::Float8_E5M2FNUZ, 8},
    {DType::float8_e8m0fnu, Code::Float8_E8M0FNU, 8},
    {DType::uint4, kNoCode, 8},
    {DType::int4, kNoCode, 8},
    {DType::uint2, kNoCode, 8},
    {DType::int2, kNoCode, 8},
    {DType::float4_e2m1fn, kNoCode, 8},
    {DType::float6_e2m3fn, kNoCode, 8},
    {DType::float6_e3m2fn, kNoCode, 8},
});

DType typeNamed(const std::string& input, const std::string& name) {
  for (const Type& type : kTypes) {
    if (dtype_name(type.dtype) == name) return type.dtype;
  }
  throw Error("'" + input + "' is an array of " + name + ", which is not supported");
}

DType typeOf(const std::string& input, const Array& array) {
  for (const Type& type : kTypes) {
    if (type.dlpack() == array.dtype()) return type.dtype;
  }
  throw Error("'" + input + "' has a DLPack element type that is not supported");
}

bool isDenseAndAligned(const Array& array) {
  int64_t dense_stride = 1;
  for (size_t axis = array.ndim(); axis-- > 0;) {
    if (array.shape(axis) > 1 && array.stride(axis) != dense_stride) return false;
    dense_stride *= array.shape_ptr()[axis];
  }
  return reinterpret_cast<uintptr_t>(array.data()) % array.itemsize() == 0;
}

/// Copies the axes of `array` from `axis` on, in row-major order. Returns the end of the copy.
char* gather(const Array& array, size_t axis, const char* from, char* to) {
  const auto width = static_cast<int64_t>(array.itemsize());
  if (axis == array.ndim()) return std::copy_n(from, width, to);
  const int64_t size = array.shape_ptr()[axis], stride = array.stride(axis) * width;
  if (axis + 1 == array.ndim() && stride == width) return std::copy_n(from, size * width, to);
  for (int64_t i = 0; i < size; ++i) to = gather(array, axis + 1, from + i * stride, to);
  return to;
}

nb::object toContainer(const Tensor& container) {
  if (container.kind() == Tensor::Kind::none) return nb::none();
  nb::list items;
  for (const Tensor& item : container.items()) items.append(toArray(item));
  if (container.kind() == Tensor::Kind::sequence) return items;
  return nb::module_::import_("regrad._arrays").attr("dict_of")(*items);
}

nb::object toStrings(const Tensor& tensor) {
  nb::list strings;
  for (const std::string_view text : tensor.values<std::string_view>())
    strings.append(std::string(text));
  return nb::module_::import_("regrad._arrays").attr("array_of_strings")(strings, tensor.shape());
}

}  // namespace

BorrowedFeed::BorrowedFeed(const nb::dict& arrays) {
  lent_.reserve(arrays.size());
  for (const auto [key, value] : arrays) {
    const auto name = nb::cast<std::string>(key);
    feed_.emplace(name, borrow(name, value));
  }
}

TensorView BorrowedFeed::borrow(const std::string& name, nb::handle value) {
  if (value.is_none()) return Tensor::none();
  if (nb::isinstance<nb::list>(value)) return borrowTagged(name, nb::borrow<nb::list>(value));
  const bool retyped = nb::isinstance<nb::tuple>(value);
  Array& array = lent_.emplace_back();
  if (!nb::try_cast(retyped ? nb::object(value[0]) : nb::borrow(value), array, false)) {
    throw Error("'" + name + "' cannot be read through DLPack; convert it to a NumPy array");
  }
  const bool isOnGpu = array.device_type() == nb::device::cuda::value;
  if (!isOnGpu && array.device_type() != nb::device::cpu::value &&
      array.device_type() != nb::device::cuda_host::value) {
    throw Error("'" + name + "' is in the memory of a device; copy it to the CPU");
  }
  const DType dtype =
      retyped ? typeNamed(name, nb::cast<std::string>(value[1])) : typeOf(name, array);
  std::vector<int64_t> shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  const bool isDense = array.size() == 0 || isDenseAndAligned(array);
  if (isOnGpu) {
    if (!isDense) throw Error("'" + name + "' is on a GPU, and so must be contiguous");
    return TensorView::on_gpu(array.device_id(), dtype, array.data(), std::move(shape));
  }
  if (isDense) return {dtype, array.data(), std::move(shape)};

  Tensor& copy = copies_.emplace_back(dtype, shape);
  gather(array, 0, static_cast<const char*>(array.data()), static_cast<char*>(copy.mutable_data()));
  return copy;
}

TensorView BorrowedFeed::borrowTagged(const std::string& name, const nb::list& parts) {
  const auto tag = nb::cast<std::string>(parts[0]);
  if (tag == "strings") {
    return copies_.emplace_back(Tensor::strings(nb::cast<std::vector<std::string>>(parts[1]),
                                                nb::cast<std::vector<int64_t>>(parts[2])));
  }
  std::vector<Tensor> items;
  for (size_t i = 1; i < parts.size(); ++i) items.emplace_back(borrow(name, parts[i]), nullptr);
  return tag == "map" ? Tensor::map(items.at(0), items.at(1)) : Tensor::sequence(std::move(items));
}

nb::object toArray(Tensor tensor) {
  if (tensor.kind() != Tensor::Kind::tensor) return toContainer(tensor);
  if (tensor.dtype() == DType::string) return toStrings(tensor);
  const auto* type = std::ranges::find(kTypes, tensor.dtype(), &Type::dtype);
  if (type == kTypes.end()) {
    throw Error("results of type " + std::string(dtype_name(tensor.dtype())) +
                " are not supported");
  }
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  void* data = const_cast<void*>(tensor.address());
  const int gpu = tensor.gpu();
  const nb::capsule owner(new Tensor(std::move(tensor)),
                          [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  if (gpu >= 0) {
    return nb::ndarray<nb::array_api>(data, shape.size(), shape.data(), owner, nullptr,
                                      type->dlpack(), nb::device::cuda::value, gpu)
        .cast();
  }
  const Type stored = type->inNumpy() ? *type : Type{type->dtype, Code::UInt, type->bits};
  nb::object array =
      nb::ndarray<nb::numpy>(data, shape.size(), shape.data(), owner, nullptr, stored.dlpack())
          .cast();
  if (type->inNumpy()) return array;
  const std::string name(dtype_name(type->dtype));
  return array.attr("view")(nb::module_::import_("regrad._arrays").attr("numpy_dtype")(name));
}

nb::dict toArrays(Tensors tensors) {
  nb::dict arrays;
  for (auto& [name, tensor] : tensors) arrays[nb::cast(name)] = toArray(std::move(tensor));
  return arrays;
}

}  // namespace regrad::python
