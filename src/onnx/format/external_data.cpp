#include "onnx/format/external_data.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <random>

#include "base/error.hpp"
#include "base/file_lock.hpp"
#include "base/memory.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/format/foreign_formats.hpp"

namespace regrad::onnx {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kExternal = 1;
/// Smaller tensors stay in the model, where shape inference can read them.
constexpr size_t kDetachFrom = 1024;

struct Reference {
  std::string location;
  uint64_t offset = 0;
  std::optional<uint64_t> length;
};

uint64_t parseCount(const std::string& key, const std::string& text) {
  uint64_t count = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, count);
  require(error == std::errc() && stop == end, "its {} '{}' is not a count of bytes", key, text);
  return count;
}

Reference referenceOf(const Message& tensor) {
  Reference reference;
  for (const Message& entry : tensor.children(TensorField::externalData)) {
    const std::string key = entry.text(EntryField::key);
    const std::string value = entry.text(EntryField::value);
    if (key == "location") reference.location = value;
    if (key == "offset") reference.offset = parseCount(key, value);
    if (key == "length") reference.length = parseCount(key, value);
  }
  return reference;
}

/// The check is on the words alone: a hub's cache links each file to a folder of blobs elsewhere.
void requireInsideFolder(const std::string& location) {
  require(!location.empty() && location.find('\0') == std::string::npos,
          "it has no valid location");
  const fs::path path(location);
  require(!path.has_root_path() && std::find(path.begin(), path.end(), "..") == path.end(),
          "its location '{}' is refused: it must be a relative path without '..'", location);
}

/// Reads each file once.
class DataFiles {
 public:
  explicit DataFiles(SourceFiles* names) : names_(names) {}

  Bytes read(const Reference& reference) {
    const Bytes& file = open(reference.location);
    const uint64_t size = file.span.size();
    const uint64_t length = reference.length.value_or(size - std::min(size, reference.offset));
    if (reference.offset > size || length > size - reference.offset) {
      if (isGitLfsPointer(file)) fail("'{}' is {}", reference.location, *foreignFormat(file));
      fail("it is {} bytes at offset {} of '{}', which has only {}", length, reference.offset,
           reference.location, size);
    }
    return {file.span.subspan(reference.offset, length), file.owner};
  }

 private:
  const Bytes& open(const std::string& location) {
    requireInsideFolder(location);
    const fs::path path = names_->model.parent_path() / fs::path(location).lexically_normal();
    if (const auto found = files_.find(path); found != files_.end()) return found->second;
    std::error_code ignored;
    require(!fs::is_other(path, ignored), "'{}' is not a regular file", path.string());
    names_->externalData.push_back(path);
    return files_.emplace(path, readFile(path)).first->second;
  }

  SourceFiles* names_;
  std::map<fs::path, Bytes> files_;
};

Message entry(std::string_view key, std::string_view value) {
  return Message().add(EntryField::key, key).add(EntryField::value, value);
}

/// The model whose large tensors are at `location`. Their bytes go to `sink`.
Message detached(Message model, FunctionRef<void(std::span<const std::byte>)> sink,
                 const std::string& location) {
  constexpr std::array<std::byte, kAlignment> kPadding{};
  int64_t end = 0;
  return editAll(std::move(model), Kind::tensor, [&](Message& tensor) {
    Bytes raw = tensor.bytes(TensorField::rawData);
    if (raw.span.empty()) raw = tensor.fixed(TensorField::floatData, sizeof(float));
    if (raw.span.empty()) raw = tensor.fixed(TensorField::doubleData, sizeof(double));
    if (raw.span.size() < kDetachFrom) return false;

    const int64_t offset = roundUp(end, kAlignment);
    sink(std::span(kPadding).first(offset - end));
    sink(raw.span);
    end = offset + std::ssize(raw.span);
    for (const int field : {TensorField::rawData, TensorField::floatData, TensorField::doubleData,
                            TensorField::externalData}) {
      tensor.remove(field);
    }
    tensor.add(TensorField::externalData, entry("location", location))
        .add(TensorField::externalData, entry("offset", std::to_string(offset)))
        .add(TensorField::externalData, entry("length", std::to_string(raw.span.size())))
        .set(TensorField::dataLocation, kExternal);
    return true;
  });
}

/// Gathers the many small fields into few writes.
void writeBuffered(const Message& message, FileWriter& file) {
  constexpr size_t kWriteBuffer = size_t{1} << 20;
  std::vector<std::byte> buffer;
  message.write([&](std::span<const std::byte> bytes) {
    if (buffer.size() + bytes.size() <= kWriteBuffer) {
      buffer.insert(buffer.end(), bytes.begin(), bytes.end());
      return;
    }
    file.write(buffer);
    file.write(bytes);
    buffer.clear();
  });
  file.write(buffer);
}

}  // namespace

Message attachExternalData(Message model, SourceFiles* files) {
  DataFiles data(files);
  return editAll(std::move(model), Kind::tensor, [&](Message& tensor) {
    if (tensor.integer(TensorField::dataLocation) != kExternal) return false;
    try {
      const Reference reference = referenceOf(tensor);
      require(files != nullptr,
              "it is in '{}', and bytes have no folder to look in; load the model by its path",
              reference.location);
      tensor.set(TensorField::rawData, data.read(reference));
    } catch (const Error& error) {
      fail("external data of tensor '{}': {}", tensor.text(TensorField::name), error.what());
    }
    tensor.remove(TensorField::externalData).remove(TensorField::dataLocation);
    return true;
  });
}

void saveWhole(const Message& model, const fs::path& path) {
  require(model.size() <= kProtobufLimit,
          "cannot save '{}': it passes protobuf's limit of 2 GB even without its weights",
          path.string());
  FileWriter file(path);
  mappedFilesOf(model).guard([&] { writeBuffered(model, file); });
  file.commit();
}

fs::path dataPathOf(const fs::path& model) { return model.string() + ".data"; }

// Two files cannot be replaced at once. So the data is first written under a name of its own, and
// the model is switched to that. Then nothing refers to the usual name, which can be linked to the
// new data, and the model is switched again. From the first name on, saves to one path take turns.
void saveWithExternalData(const Message& model, const fs::path& path) {
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  const std::string usual = dataPathOf(path).filename().string();
  const std::string stem = usual + ".saving-";
  const std::string interim = fmt::format("{}{:08x}", stem, std::random_device()());
  std::error_code error;

  FileWriter data(folder / interim);
  const MappedFiles mapped = mappedFilesOf(model);
  const Message first = mapped.guard(
      [&] { return detached(model, [&](auto bytes) { data.write(bytes); }, interim); });
  const Message second = mapped.guard([&] { return detached(model, [](auto) {}, usual); });
  const FileLock lock(folder / ("." + path.filename().string() + ".lock"));
  data.commit();
  try {
    saveWhole(first, path);
  } catch (const Error&) {
    fs::remove(folder / interim, error);
    throw;
  }

  fs::remove(folder / usual, error);
  fs::create_hard_link(folder / interim, folder / usual, error);
  const bool linked = !error;  // a file system without links keeps the interim name
  if (linked) saveWhole(second, path);
  for (const fs::directory_entry& file : fs::directory_iterator(folder, error)) {
    const std::string name = file.path().filename().string();
    if (name.starts_with(stem) && (linked || name != interim)) fs::remove(file, error);
  }
}

}  // namespace regrad::onnx
