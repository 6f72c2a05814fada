#include <algorithm>

#include "base/file.hpp"
#include "data/idx.hpp"
#include "data/inflate.hpp"
#include "data/npy.hpp"
#include "data/safetensors.hpp"
#include "data/zip.hpp"
#include "regrad/data.hpp"

namespace regrad {
namespace {

using data::ByteSpan;

constexpr std::string_view kFormats =
    "the formats read are npy, npz, safetensors and IDX, plain or gzipped";

/// Calls `work`, and says of any error of its that it concerns `name`.
template <class Work>
auto concerning(std::string_view prefix, const std::string& name, Work work) {
  try {
    return work();
  } catch (const Error& error) {
    fail("{}'{}': {}", prefix, name, error.what());
  }
}

[[noreturn]] void refuseForeign(ByteSpan bytes) {
  const std::string_view start = data::asText(bytes).substr(0, 512);
  require(!start.empty(), "the file is empty; {}", kFormats);
  require(!start.starts_with("version https://git-lfs"),
          "it is a Git LFS pointer; `git lfs pull` fetches the data");
  const bool is_utf16 = start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF");
  const bool is_text = is_utf16 || std::ranges::none_of(start, [](unsigned char c) {
                         return c < ' ' && c != '\t' && c != '\n' && c != '\r';
                       });
  fail("{}; {}", is_text ? "it is text, such as CSV" : "its format is not known", kFormats);
}

/// Folders, and what macOS adds to the archives that it makes.
bool isClutter(std::string_view member) {
  return member.ends_with('/') || member.starts_with("__MACOSX/") || member.ends_with(".DS_Store");
}

Tensors parseNpz(ByteSpan archive) {
  Tensors arrays;
  for (const data::ZipMember& member : data::zipMembers(archive)) {
    if (isClutter(member.name)) continue;
    std::string name = member.name;
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    require(!arrays.contains(name), "two arrays are named '{}'", name);
    arrays[name] = concerning("member ", member.name, [&] {
      const Bytes contents = data::unzip(archive, member);
      require(data::isNpy(contents.span), "it is not an npy array; {}", kFormats);
      return data::parseNpy(contents.span);
    });
  }
  return arrays;
}

Tensors parse(ByteSpan bytes, const std::string& name) {
  if (data::isZip(bytes)) return parseNpz(bytes);
  if (data::isNpy(bytes)) return {{name, data::parseNpy(bytes)}};
  if (data::isSafetensors(bytes)) {
    Tensors t;
    for (const auto& [n, a] : data::locateSafetensors({bytes}))
      t[n] = data::readElements(a.stored, a.elements.span);
    return t;
  }
  if (data::isIdx(bytes)) return {{name, data::parseIdx(bytes)}};
  refuseForeign(bytes);
}

ByteSpan elementsOf(const TensorView& array) {
  return {static_cast<const std::byte*>(array.data()), array.nbytes()};
}

}  // namespace

Tensors read_arrays(const std::filesystem::path& path) {
  const Bytes file = readFile(path);
  const std::string name = (path.extension() == ".gz" ? path.stem() : path).stem();
  return concerning("cannot read ", path, [&] {
    return data::isGzip(file.span) ? parse(data::gunzip(file.span), name) : parse(file.span, name);
  });
}

Tensor read_array(const std::filesystem::path& path) {
  const Tensors arrays = read_arrays(path);
  if (arrays.size() == 1) return arrays.begin()->second;
  std::vector<std::string> names;
  for (const auto& [name, array] : arrays) names.push_back(name);
  fail("'{}' should hold one array, but holds {}", path.string(),
       names.empty() ? "none" : quotedList(names));
}

void write_npy(const std::filesystem::path& path, const TensorView& array) {
  const std::string header =
      concerning("cannot write ", path, [&] { return data::npyHeader(array); });
  FileWriter file(path);
  file.write(data::asBytes(header));
  file.write(elementsOf(array));
  file.commit();
}

void write_npz(const std::filesystem::path& path, const Tensors& arrays) {
  data::ZipWriter archive(path);
  for (const auto& entry : arrays) {
    const std::string header =
        concerning("cannot write ", entry.first, [&] { return data::npyHeader(entry.second); });
    archive.add(entry.first + ".npy", {data::asBytes(header), elementsOf(entry.second)});
  }
  archive.commit();
}

}  // namespace regrad
