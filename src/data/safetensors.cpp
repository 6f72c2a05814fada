#include "data/safetensors.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/dtype.hpp"
#include "data/inflate.hpp"

namespace regrad::data {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kMetadataKey = "__metadata__";
constexpr const char* kChecksumKey = "crc32";
constexpr size_t kLengthBytes = 8;

struct TypeName {
  std::string_view name;
  DType dtype;
};

// clang-format off
constexpr auto kTypeNames = std::to_array<TypeName>({
    {"BOOL", DType::boolean}, {"C64", DType::complex64},
    {"U8", DType::uint8}, {"U16", DType::uint16}, {"U32", DType::uint32}, {"U64", DType::uint64},
    {"I8", DType::int8}, {"I16", DType::int16}, {"I32", DType::int32}, {"I64", DType::int64},
    {"F16", DType::float16}, {"BF16", DType::bfloat16},
    {"F32", DType::float32}, {"F64", DType::float64},
    {"F8_E4M3", DType::float8_e4m3fn}, {"F8_E5M2", DType::float8_e5m2},
    {"F8_E8M0", DType::float8_e8m0fnu},
});
// clang-format on

Ints countsIn(const Json& list) {
  require(list.is_array() && std::ranges::all_of(list, &Json::is_number_unsigned),
          "its sizes and offsets must be lists of whole numbers");
  return list.get<Ints>();
}

ArrayInFile locate(const Json& entry, const Bytes& body) {
  const auto name = entry.at("dtype").get<std::string>();
  const auto* type = std::ranges::find(kTypeNames, name, &TypeName::name);
  require(type != kTypeNames.end(), "its element type '{}' is not supported", name);
  const Ints offsets = countsIn(entry.at("data_offsets"));
  require(offsets.size() == 2 && 0 <= offsets[0] && offsets[0] <= offsets[1],
          "its offsets are damaged");
  Cursor cursor(body.span, "its data");
  cursor.take(offsets[0]);
  ArrayInFile array{{type->dtype, countsIn(entry.at("shape")), std::endian::little},
                    {cursor.take(offsets[1] - offsets[0]), body.owner}};
  checkSize(array.stored, array.elements.span.size());
  return array;
}

std::string headerOf(const std::vector<const Tensors::value_type*>& entries,
                     const Metadata& metadata) {
  Json header = Json::object();
  if (!metadata.empty()) header[kMetadataKey] = metadata;
  size_t offset = 0;
  for (const auto* entry : entries) {
    const auto& [name, tensor] = *entry;
    const auto* type = std::ranges::find(kTypeNames, tensor.dtype(), &TypeName::dtype);
    require(type != kTypeNames.end() && tensor.kind() == Tensor::Kind::tensor,
            "safetensors cannot hold '{}', of type {}", name, dtype_name(tensor.dtype()));
    require(name != kMetadataKey, "safetensors reserves the name '{}'", name);
    header[name] = {{"dtype", type->name},
                    {"shape", tensor.shape()},
                    {"data_offsets", {offset, offset + tensor.nbytes()}}};
    offset += tensor.nbytes();
  }
  try {
    std::string text = header.dump();
    text.resize(roundUp(std::ssize(text), kLengthBytes), ' ');
    return text;
  } catch (const Json::exception&) {
    fail("safetensors holds only names and metadata that are UTF-8");
  }
}

/// A sum of checksums, so that it outlasts a program that writes the same contents in another
/// order.
std::string checksumOf(const Tensors& tensors, const Metadata& metadata) {
  uint32_t sum = 0;
  for (const auto& [name, tensor] : tensors) {
    std::string heading = name;
    appendNumber(heading, static_cast<uint64_t>(tensor.dtype()), 1);
    for (const int64_t size : tensor.shape()) appendNumber(heading, size, 8);
    sum += crc32Of({static_cast<const std::byte*>(tensor.data()), tensor.nbytes()},
                   crc32Of(asBytes(heading)));
  }
  for (const auto& [key, value] : metadata) {
    if (key != kChecksumKey) sum += crc32Of(asBytes(value), crc32Of(asBytes(key)));
  }
  return fmt::format("{:08x}", sum);
}

}  // namespace

bool isSafetensors(ByteSpan bytes) {
  // The format caps a header at 100 MB, so the high bytes of its length are zero.
  return bytes.size() > kLengthBytes &&
         asText(bytes).substr(4).starts_with(std::string_view("\0\0\0\0{", 5));
}

ArraysInFile locateSafetensors(const Bytes& file, Metadata* metadata) {
  require(isSafetensors(file.span), "it is not a safetensors file");
  Cursor cursor(file.span, "the safetensors header");
  const std::string_view text = asText(cursor.take(cursor.number(kLengthBytes)));
  const Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  require(header.is_object(), "the safetensors header is damaged: it is not JSON");
  ArraysInFile arrays;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    try {
      if (name != kMetadataKey) {
        arrays[name] = locate(entry, {cursor.rest(), file.owner});
      } else if (metadata != nullptr && !entry.is_null()) {
        *metadata = entry.get<Metadata>();
      }
    } catch (const Json::exception&) {
      fail("the safetensors header is damaged at '{}'", name);
    } catch (const Error& error) {
      fail("tensor '{}': {}", name, error.what());
    }
  }
  return arrays;
}

Safetensors readSafetensors(const std::filesystem::path& path) {
  const Bytes file = readFile(path);
  try {
    Safetensors contents;
    for (const auto& [name, array] : locateSafetensors(file, &contents.metadata)) {
      contents.tensors[name] = readElements(array.stored, array.elements.span);
    }
    const auto checksum = contents.metadata.find(kChecksumKey);
    require(
        checksum == contents.metadata.end() ||
            checksum->second == checksumOf(contents.tensors, contents.metadata),
        "its checksum is wrong, so it is damaged; if you edited it, remove '{}' from its metadata",
        kChecksumKey);
    return contents;
  } catch (const Error& error) {
    fail("cannot read '{}': {}", path.string(), error.what());
  }
}

void writeSafetensors(const std::filesystem::path& path, const Tensors& tensors,
                      const Metadata& metadata) {
  static_assert(std::endian::native == std::endian::little);
  // The format allows no gaps. With the widest types first, every tensor is aligned without them.
  std::vector<const Tensors::value_type*> entries;
  for (const auto& entry : tensors) entries.push_back(&entry);
  std::ranges::sort(entries, {}, [](const auto* entry) {
    return std::pair(-bitsOf(entry->second.dtype()), std::string_view(entry->first));
  });
  Metadata sealed = metadata;
  sealed[kChecksumKey] = checksumOf(tensors, metadata);
  const std::string header = headerOf(entries, sealed);
  std::string length;
  appendNumber(length, header.size(), kLengthBytes);

  FileWriter file(path);
  file.write(asBytes(length + header));
  for (const auto* entry : entries) {
    file.write({static_cast<const std::byte*>(entry->second.data()), entry->second.nbytes()});
  }
  file.commit();
}

}  // namespace regrad::data
