#include "onnx/format/tensor_proto.hpp"

#include <algorithm>
#include <cstring>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/narrow.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/format/source_files.hpp"

namespace regrad::onnx {
namespace {

/// The field that holds this type when raw_data does not.
int typedField(DType dtype) {
  switch (dtype) {
    case DType::float32: return TensorField::floatData;
    case DType::float64: return TensorField::doubleData;
    case DType::int64: return TensorField::int64Data;
    case DType::uint32:
    case DType::uint64: return TensorField::uint64Data;
    default: return TensorField::int32Data;  // the 16-bit floats as their bits
  }
}

/// The elements as they lie in memory, unless the file has them as varints.
std::optional<Bytes> plainData(const Message& tensor, DType dtype) {
  const int typed = typedField(dtype);
  Bytes raw = tensor.bytes(TensorField::rawData);
  if (!raw.span.empty() || !tensor.has(typed)) return raw;
  if (dtype == DType::float32 || dtype == DType::float64) {
    return tensor.fixed(typed, bytesOf(dtype));
  }
  return std::nullopt;
}

Tensor narrowed(const Ints& values, DType dtype, const Ints& shape) {
  Tensor tensor(dtype, shape);
  require(std::ssize(values) == tensor.size(), "a tensor's data does not fill its shape");
  const int64_t width = bytesOf(dtype);
  auto* target = static_cast<std::byte*>(tensor.mutable_data());
  for (const int64_t value : values) {
    const int64_t stored = dtype == DType::boolean ? value != 0 : value;
    std::memcpy(target, &stored, width);
    target += width;
  }
  return tensor;
}

/// Whether elements share bytes. In int32_data those of 6 bits do not.
bool isPacked(const Message& tensor, DType dtype) {
  return bitsOf(dtype) == 6 ? plainData(tensor, dtype).has_value() : bitsOf(dtype) < 8;
}

Tensor decodePacked(const Message& tensor, DType dtype, const Ints& shape) {
  if (const std::optional<Bytes> data = plainData(tensor, dtype)) {
    return unpacked(data->span, dtype, shape);
  }
  const Ints values = tensor.integers(typedField(dtype));
  const Tensor bytes = narrowed(values, DType::uint8, {std::ssize(values)});
  return unpacked(std::as_bytes(bytes.values<uint8_t>()), dtype, shape);
}

Tensor decoded(const Message& tensor, DType dtype, const Ints& shape) {
  if (dtype == DType::string) return Tensor::strings(tensor.texts(TensorField::stringData), shape);
  if (isPacked(tensor, dtype)) return decodePacked(tensor, dtype, shape);

  const std::optional<Bytes> data = plainData(tensor, dtype);
  if (!data) return narrowed(tensor.integers(typedField(dtype)), dtype, shape);
  const TensorView view(dtype, data->span.data(), shape);
  if (view.size() == 0) return {dtype, shape};
  if (dtype == DType::boolean) {
    // Kernels rely on true being 1.
    Tensor truths(dtype, shape);
    std::transform(data->span.begin(), data->span.end(), truths.mutable_values<bool>().begin(),
                   [](std::byte stored) { return stored != std::byte{0}; });
    return truths;
  }
  const bool aligned = reinterpret_cast<uintptr_t>(view.data()) % bytesOf(dtype) == 0;
  if (aligned) return {view, data->owner};
  Tensor copy = Tensor::copy_of(view);
  dropPages(*data);
  return copy;
}

}  // namespace

TensorProto::TensorProto(Message message)
    : message_(std::move(message)),
      name_(message_.text(TensorField::name)),
      shape_(message_.integers(TensorField::dims)) {
  try {
    const int64_t count = product(shape_);
    require(message_.integer(TensorField::dtype) > 0, "it has no element type");
    const std::optional<DType> type = dtype();
    if (!type || !(isComputable(*type) || isNarrow(*type))) return;
    const int64_t stored = storedBytes(*type);
    const int64_t needed =
        isPacked(message_, *type) ? packedBytesOf(*type, count) : bytesOf(*type, count);
    if (stored != needed) {
      fail("{} of shape {} takes {} bytes, but it holds {}", dtype_name(*type), toString(shape_),
           needed, stored);
    }
  } catch (const Error& error) {
    fail("tensor '{}': {}", name_, error.what());
  }
}

std::optional<DType> TensorProto::dtype() const {
  return dtypeFromCode(message_.integer(TensorField::dtype));
}

int64_t TensorProto::storedBytes(DType dtype) const {
  if (const std::optional<Bytes> data = plainData(message_, dtype)) return std::ssize(data->span);
  return bytesOf(dtype, std::ssize(message_.integers(typedField(dtype))));
}

std::string TensorProto::note() const { return message_.text(TensorField::docString); }

Tensor TensorProto::decode() const {
  const std::optional<DType> type = dtype();
  require(type.has_value(), "tensor '{}' has the unknown element type {}", name_,
          message_.integer(TensorField::dtype));
  require(*type == DType::string || isStorable(*type),
          "tensor '{}' holds {}, which is not supported", name_, dtype_name(*type));
  return mappedFilesOf(message_).guard([&] { return decoded(message_, *type, shape_); });
}

void TensorProto::release() const { dropPages(message_.bytes(TensorField::rawData)); }

void setData(Message& tensor, const Tensor& values) {
  const auto stored =
      std::make_shared<const Tensor>(bitsOf(values.dtype()) < 8 ? packed(values) : values);
  const std::span bytes(static_cast<const std::byte*>(stored->data()), stored->nbytes());
  tensor.remove(typedField(values.dtype())).set(TensorField::rawData, Bytes{bytes, stored});
}

}  // namespace regrad::onnx
