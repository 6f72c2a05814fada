// Writes results in the format that the ending of a file's name stands for.

#include "data/spooled_rows.hpp"
#include "data/text.hpp"
#include "data/text_rows.hpp"
#include "regrad/data.hpp"

namespace regrad {
namespace data {
namespace {

using Format = RowWriter::Format;

class TextWriter : public RowWriter {
 public:
  TextWriter(Format format, std::function<void(std::string_view)> write,
             std::shared_ptr<FileWriter> file = nullptr)
      : format_(format), write_(std::move(write)), file_(std::move(file)) {}

  void add(const NamedTensors& rows) override {
    const char separator = format_ == Format::tsv ? '\t' : ',';
    if (format_ == Format::jsonl) return write_(jsonLines(rows));
    const std::string header = csvHeader(rows, separator);
    if (header_.empty()) write_(header_ = header);
    require(header == header_,
            "the rows differ in length, so they make no table; write JSON Lines");
    write_(csvLines(rows, separator));
  }

  void commit() override {
    if (file_) file_->commit();
  }

 private:
  Format format_;
  std::function<void(std::string_view)> write_;
  std::shared_ptr<FileWriter> file_;
  std::string header_;
};

/// A header has the count of rows, so the arrays wait until that is known.
class ArrayWriter : public RowWriter {
 public:
  explicit ArrayWriter(std::filesystem::path path) : path_(std::move(path)) {}

  void add(const NamedTensors& rows) override {
    for (const auto& [name, array] : rows) arrays_[name].add(name, array);
  }

  void commit() override {
    Tensors arrays;
    for (auto& [name, rows] : arrays_) arrays[name] = rows.finish();
    if (format_of(path_) == Format::npz) return write_npz(path_, arrays);
    require(arrays.size() == 1, "an npy file holds one array, and there are {}; name an npz",
            arrays.size());
    write_npy(path_, arrays.begin()->second);
  }

 private:
  std::filesystem::path path_;
  std::map<std::string, SpooledRows> arrays_;
};

}  // namespace
}  // namespace data

RowWriter::Format RowWriter::format_of(const std::filesystem::path& path) {
  using enum Format;
  const std::map<std::string, Format> endings = {
      {".csv", csv}, {".tsv", tsv}, {".jsonl", jsonl}, {".ndjson", jsonl},
      {".npy", npy}, {".npz", npz}, {"", npz}};
  const auto found = endings.find(data::folded(path.extension().string()));
  require(found != endings.end(),
          "cannot write '{}': the ending decides the format, and must be .csv, .tsv, .jsonl, .npy "
          "or .npz",
          path.string());
  return found->second;
}

std::unique_ptr<RowWriter> RowWriter::open(const std::filesystem::path& path) {
  const Format format = format_of(path);
  if (format >= Format::npy) return std::make_unique<data::ArrayWriter>(path);
  const auto file = std::make_shared<FileWriter>(path);
  const auto write = [file](std::string_view text) { file->write(data::asBytes(text)); };
  return std::make_unique<data::TextWriter>(format, write, file);
}

std::unique_ptr<RowWriter> RowWriter::open(Format format,
                                           std::function<void(std::string_view)> write) {
  require(format < Format::npy, "npy and npz are written only to files");
  return std::make_unique<data::TextWriter>(format, std::move(write));
}

}  // namespace regrad
