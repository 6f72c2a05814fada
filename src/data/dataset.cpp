#include "regrad/dataset.hpp"

#include <algorithm>
#include <cmath>

#include "base/digest.hpp"
#include "base/dtype.hpp"
#include "base/mapped_files.hpp"
#include "base/paths.hpp"
#include "data/files.hpp"
#include "data/images/listing.hpp"
#include "data/sources.hpp"

namespace regrad {
namespace data {
namespace {

uint64_t digestOf(const std::string& name, DType dtype, ByteSpan elements, double scale) {
  Digest digest;
  digest.text(name).number(static_cast<uint64_t>(dtype)).numbers(std::span(&scale, 1));
  return digest.bytes(elements).value();
}

Tensor rowsOfField(const Field& field, std::span<const int64_t> rows) {
  if (!field.has_rows) return readElements(field.array.stored, field.array.elements.span);
  Tensor stored = readRows(field.array, rows);
  if (field.words.empty()) return stored;
  std::vector<std::string> words;
  words.reserve(stored.size());
  for (const int64_t index : stored.values<int64_t>()) words.push_back(field.words[index]);
  return Tensor::strings(words, stored.shape());
}

class FieldDataset : public Dataset {
 public:
  FieldDataset(std::vector<Field> fields, int64_t rows, DatasetInfo info, KeptRows kept)
      : fields_(std::move(fields)), rows_(rows), info_(std::move(info)), kept_(std::move(kept)) {
    for (const Field& field : fields_) mapped_.add(field.array.elements.span);
  }

  int64_t rows() const override { return rows_; }
  DatasetInfo info() const override { return info_; }

  Tensors read(std::span<const int64_t> rows, std::optional<uint64_t>) const override {
    checkRows(*this, rows);
    return mapped_.guard([&] { return gather(rows); });
  }

  Tensors read_kept(std::span<const int64_t> rows) const override {
    checkRows(*this, rows);
    return kept_ ? kept_(rows) : Tensors();
  }

  uint64_t digest() const override {
    return mapped_.guard([&] {
      uint64_t sum = 0;
      for (const auto& [source, array, wanted, scale, words, has_rows] : fields_) {
        sum += digestOf(wanted.name, array.stored.dtype, array.elements.span, scale);
        Digest spellings;
        for (const std::string& word : words) spellings.text(wanted.name).text(word);
        sum += spellings.value();
      }
      return sum;
    });
  }

 private:
  Tensors gather(std::span<const int64_t> rows) const {
    Tensors batch;
    for (const Field& field : fields_) {
      try {
        batch[field.wanted.name] = conform(rowsOfField(field, rows), field.wanted, field.scale);
      } catch (const Error& error) {
        fail("{} must become {}: in a batch, {}", field.source, dtype_name(field.wanted.dtype),
             error.what());
      }
    }
    return batch;
  }

  std::vector<Field> fields_;
  int64_t rows_;
  DatasetInfo info_;
  KeptRows kept_;
  MappedFiles mapped_;
};

void checkOptions(const DatasetOptions& options) {
  require(std::isfinite(options.scale.value_or(1)), "scale must be a finite number");
  require(options.target.empty() || options.targets.size() == 1,
          "target= and --target need a loss that has one target, not {}", options.targets.size());
  for (const TensorInfo& input : options.inputs) {
    require(input.kind == Tensor::Kind::tensor, "a file cannot feed '{}', which is no tensor",
            input.name);
    require(options.sample_weight.empty() || input.name != rowWeightsInfo().name,
            "the model has an input of its own named sample_weight; rename that to weigh the rows");
  }
}

/// What is known of a dataset before it is read.
DatasetInfo infoFor(const DatasetOptions& options) {
  checkOptions(options);
  return {.table = options.table,
          .ignore_index = options.ignore_index,
          .sample_weight = options.sample_weight,
          .kept = options.keep};
}

bool areImages(std::span<const DataFile> files, const DatasetOptions& options) {
  std::error_code ignored;
  const auto isOne = [&](const DataFile& file) {
    return isNamedAsImage(file.path) || is_directory(file.path, ignored);
  };
  return options.targets.empty() && options.images.split.empty() && !files.empty() &&
         std::ranges::all_of(files, isOne);
}

void refuseImageOptions(const ImageOptions& images) {
  require(!images.size && !images.resize && images.mean.empty() && images.std.empty() &&
              !images.crop && !images.flip && images.split.empty(),
          "sizes, means, crops, flips and splits apply only to a folder of images");
}

void refuseTextOptions(const TextOptions& text) {
  require(!text.max_length && !text.raw,
          "max_length and raw apply only to text, for a model that takes token ids");
}

}  // namespace

std::shared_ptr<Dataset> datasetOf(std::vector<Field> fields, DatasetInfo info, KeptRows kept) {
  const auto first = std::ranges::find(fields, true, &Field::has_rows);
  require(first != fields.end(), "the data holds no arrays");
  int64_t rows = 0;
  for (const Field& field : fields) {
    if (!field.has_rows) continue;
    const Ints& shape = field.array.stored.shape;
    require(!shape.empty(), "{} is a scalar, but data holds its rows along its first axis",
            field.source);
    rows = first->array.stored.shape[0];
    require(shape[0] == rows, "{} has {} rows, but {} has {}", field.source, shape[0],
            first->source, rows);
    require(rows > 0, "{} has no rows", field.source);
  }
  return std::make_shared<FieldDataset>(std::move(fields), rows, std::move(info), std::move(kept));
}

double scaleOf(const ArrayInFile& array, const DatasetOptions& options, DatasetInfo& info) {
  constexpr int64_t kSampledRows = 64;
  const StoredArray& stored = array.stored;
  if (options.scale) {
    info.preprocessing.scale = {*options.scale, isInteger(stored.dtype)};
    return *options.scale;
  }
  if (!options.known.scale || stored.shape.empty() || stored.shape[0] == 0) return 1;
  return options.known.scale_for(
      readRows(array, sequence(0, std::min(stored.shape[0], kSampledRows))));
}

uint64_t digestOfArray(const std::string& name, const TensorView& stored) {
  if (stored.dtype() == DType::string) return Digest().text(name).tensor(stored).value();
  const ByteSpan elements(static_cast<const std::byte*>(stored.data()), stored.nbytes());
  return digestOf(name, stored.dtype(), elements, 1);
}

void checkRows(const Dataset& dataset, std::span<const int64_t> rows) {
  for (const int64_t row : rows) {
    require(row >= 0 && row < dataset.rows(), "there is no row {}: the data has {} rows", row,
            dataset.rows());
  }
}

}  // namespace data

std::shared_ptr<Dataset> open_dataset(const std::filesystem::path& path,
                                      const DatasetOptions& options) {
  const DataFile file{path};
  return open_dataset(std::span(&file, 1), options);
}

std::shared_ptr<Dataset> open_dataset(const DataFrame& frame, const DatasetOptions& options) {
  DatasetInfo info = data::infoFor(options);
  data::refuseImageOptions(options.images);
  if (!frame.file.empty()) info.files = {absolutePath(frame.file)};
  if (data::holdsText(frame, options)) return data::openText(frame, options, std::move(info));
  data::refuseTextOptions(options.text);
  if (!frame.file.empty()) {
    return data::concerning("cannot read ", frame.file,
                            [&] { return data::openFrame(frame, options, info); });
  }
  try {
    return data::openFrame(frame, options, info);
  } catch (const Error& error) {
    fail("cannot read the data frame: {}", error.what());
  }
}

std::shared_ptr<Dataset> open_dataset(std::span<const DataFile> files,
                                      const DatasetOptions& options) {
  DatasetInfo info = data::infoFor(options);
  std::error_code ignored;
  for (const DataFile& file : files) info.files.push_back(absolutePath(file.path));
  if (data::holdsText(files, options)) {
    data::refuseImageOptions(options.images);
    return data::openText(files, options, std::move(info));
  }
  data::refuseTextOptions(options.text);
  if (data::areImages(files, options)) return data::openImages(files, options, std::move(info));
  data::ArraysInFile arrays;
  std::vector<std::string> named;
  MappedFiles mapped;
  for (const DataFile& file : files) {
    const auto alone = [&](auto open) {
      require(files.size() == 1 && file.name.empty(),
              "'{}' is a table or a folder, which is opened alone and takes no name",
              file.path.string());
      return data::concerning("cannot read ", file.path, open);
    };
    if (is_directory(file.path, ignored)) {
      return alone([&] { return data::openImageFolder(file.path, options, info); });
    }
    data::refuseImageOptions(options.images);
    const Bytes contents = data::unpacked(file.path);
    mapped.add(contents.span);
    const bool has_encoding = !options.table.encoding.empty();
    if (has_encoding ? !data::isBinaryFormat(contents.span) : data::isTable(contents.span)) {
      return mapped.guard(
          [&] { return alone([&] { return data::openTable(contents, options, info); }); });
    }

    const data::ArraysInFile found = data::locateArrays(contents, file.path);
    if (!file.name.empty()) {
      data::requireOneArray(found, file.path);
      named.push_back(file.name);
    }
    for (const auto& [stored, array] : found) {
      const std::string& name = file.name.empty() ? stored : file.name;
      require(arrays.emplace(name, array).second, "the files give two arrays named '{}'", name);
    }
  }
  return mapped.guard([&] { return data::openArrays(arrays, named, options, info); });
}

}  // namespace regrad
