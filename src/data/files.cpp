#include "data/files.hpp"

#include <fstream>

#include "base/image.hpp"
#include "base/mapped_files.hpp"
#include "data/idx.hpp"
#include "data/images/listing.hpp"
#include "data/inflate.hpp"
#include "data/npy.hpp"
#include "data/safetensors.hpp"
#include "data/text.hpp"
#include "data/zip.hpp"
#include "regrad/data.hpp"

namespace regrad {
namespace data {
namespace {

constexpr std::string_view kFormats =
    "arrays are read from npy, npz, safetensors and IDX, and datasets also from CSV and TSV in "
    "UTF-8, in UTF-16 with its byte-order mark, or as encoding= or --encoding says";

bool isParquet(ByteSpan bytes) {
  return asText(bytes).starts_with("PAR1") && asText(bytes).ends_with("PAR1");
}

bool isLfsPointer(ByteSpan bytes) { return asText(bytes).starts_with("version https://git-lfs"); }

[[noreturn]] void refuseForeign(ByteSpan bytes) {
  require(!bytes.empty(), "the file is empty; {}", kFormats);
  require(!isImage(bytes) || isText(bytes),
          "it is an image, which has no target by itself; training and evaluating take a folder of "
          "images for each class, and predicting takes images with an ending such as .jpg");
  require(!isLfsPointer(bytes), "it is a Git LFS pointer; `git lfs pull` fetches the data");
  require(!isParquet(bytes),
          "it is Parquet, which Python and the command read as a dataset by itself, if it is not "
          "gzipped; elsewhere, save the table as CSV");
  fail("{}; {}",
       isText(bytes) ? "it is text, such as CSV"
                     : "its format is not known, and bytes such as NUL show that it is not text",
       kFormats);
}

/// Folders, and what macOS adds to the archives that it makes.
bool isClutter(std::string_view member) {
  return member.ends_with('/') || member.starts_with("__MACOSX/") || member.ends_with(".DS_Store");
}

ArraysInFile locateNpz(const Bytes& archive) {
  ArraysInFile arrays;
  for (const ZipMember& member : zipMembers(archive.span)) {
    if (isClutter(member.name)) continue;
    require(member.name != "[Content_Types].xml" && member.name != "mimetype",
            "it is a spreadsheet or a document; save it as CSV");
    std::string name = member.name;
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    require(!arrays.contains(name), "two arrays are named '{}'", name);
    arrays[name] = concerning("member ", member.name, [&] {
      const Bytes contents = unzip(archive, member);
      require(isNpy(contents.span), "it is not an npy array; {}", kFormats);
      return locateNpy(contents);
    });
  }
  return arrays;
}

}  // namespace

Bytes unpacked(const std::filesystem::path& path) {
  const Bytes file = readFile(path);
  return MappedFiles(file.span).guard([&] {
    return concerning("cannot read ", path,
                      [&] { return isGzip(file.span) ? gunzip(file.span) : file; });
  });
}

bool isTable(ByteSpan contents) {
  return !contents.empty() && isText(contents) && !isLfsPointer(contents);
}

bool isBinaryFormat(ByteSpan contents) {
  return isZip(contents) || isNpy(contents) || isSafetensors(contents) || isIdx(contents) ||
         isParquet(contents);
}

ArraysInFile locateArrays(const Bytes& contents, const std::filesystem::path& path) {
  const std::string name = (path.extension() == ".gz" ? path.stem() : path).stem().string();
  const auto locate = [&]() -> ArraysInFile {
    if (isZip(contents.span)) return locateNpz(contents);
    if (isNpy(contents.span)) return {{name, locateNpy(contents)}};
    if (isSafetensors(contents.span)) return locateSafetensors(contents);
    if (isIdx(contents.span)) return {{name, locateIdx(contents)}};
    refuseForeign(contents.span);
  };
  return MappedFiles(contents.span).guard([&] { return concerning("cannot read ", path, locate); });
}

void requireOneArray(const ArraysInFile& arrays, const std::filesystem::path& path) {
  std::vector<std::string> names;
  for (const auto& [name, array] : arrays) names.push_back(name);
  require(names.size() == 1, "'{}' should hold one array, but holds {}", path.string(),
          quotedList(names));
}

}  // namespace data

bool detail::is_parquet(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!is_regular_file(path, ignored)) return false;
  std::string ends(8, 0);
  std::ifstream(path, std::ios::binary)
      .read(ends.data(), 4)
      .seekg(-4, std::ios::end)
      .read(&ends[4], 4);
  return data::isParquet(data::asBytes(ends));
}

bool detail::holds_table_or_images(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!is_regular_file(path, ignored)) return is_directory(path, ignored);
  return data::isNamedAsImage(path) || is_parquet(path) || data::isTable(data::unpacked(path).span);
}

Tensors read_arrays(const std::filesystem::path& path) {
  Tensors arrays;
  for (const auto& [name, array] : data::locateArrays(data::unpacked(path), path)) {
    arrays[name] = data::readElements(array.stored, array.elements.span);
  }
  return arrays;
}

Tensor read_array(const std::filesystem::path& path) {
  const data::ArraysInFile arrays = data::locateArrays(data::unpacked(path), path);
  data::requireOneArray(arrays, path);
  const data::ArrayInFile& array = arrays.begin()->second;
  return data::readElements(array.stored, array.elements.span);
}

void write_npy(const std::filesystem::path& path, const TensorView& array) {
  const data::NpyParts parts =
      data::concerning("cannot write ", path, [&] { return data::npyParts(array); });
  FileWriter file(path);
  file.write(data::asBytes(parts.header));
  file.write(parts.elements.span);
  file.commit();
}

void write_npz(const std::filesystem::path& path, const Tensors& arrays) {
  data::ZipWriter archive(path);
  for (const auto& entry : arrays) {
    const data::NpyParts parts = data::concerning("cannot write ", entry.first,
                                                  [&] { return data::npyParts(entry.second); });
    archive.add(entry.first + ".npy", {data::asBytes(parts.header), parts.elements.span});
  }
  archive.commit();
}

}  // namespace regrad
