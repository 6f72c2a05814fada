#include "regrad/dataset.hpp"

#include <algorithm>
#include <cmath>

#include "base/dtype.hpp"
#include "data/files.hpp"
#include "data/sources.hpp"

namespace regrad {
namespace data {
namespace {

class FieldDataset : public Dataset {
 public:
  FieldDataset(std::vector<Field> fields, DatasetInfo info)
      : fields_(std::move(fields)), info_(std::move(info)) {}

  int64_t rows() const override { return fields_.front().array.stored.shape.front(); }
  DatasetInfo info() const override { return info_; }

  Tensors read(std::span<const int64_t> rows, std::optional<uint64_t>) const override {
    checkRows(*this, rows);
    Tensors batch;
    for (const Field& field : fields_) {
      try {
        batch[field.wanted.name] = conform(readRows(field.array, rows), field.wanted, field.scale);
      } catch (const Error& error) {
        fail("{} must become {}: in a batch, {}", field.source, dtype_name(field.wanted.dtype),
             error.what());
      }
    }
    return batch;
  }

 private:
  std::vector<Field> fields_;
  DatasetInfo info_;
};

void checkOptions(const DatasetOptions& options) {
  require(std::isfinite(options.scale.value_or(1)), "scale must be a finite number");
  require(options.target.empty() || options.targets.size() == 1,
          "target= and --target need a loss that has one target, not {}", options.targets.size());
  for (const TensorInfo& input : options.inputs) {
    require(input.kind == Tensor::Kind::tensor, "a file cannot feed '{}', which is no tensor",
            input.name);
  }
}

void refuseImageOptions(const ImageOptions& images) {
  require(!images.size && !images.resize && images.mean.empty() && images.std.empty() &&
              !images.crop && !images.flip,
          "sizes, means, crops and flips apply only to a folder of images");
}

}  // namespace

std::shared_ptr<Dataset> datasetOf(std::vector<Field> fields, DatasetInfo info) {
  require(!fields.empty(), "the data holds no arrays");
  for (const Field& field : fields) {
    const Ints& shape = field.array.stored.shape;
    require(!shape.empty(), "{} is a scalar, but data holds its rows along its first axis",
            field.source);
    const int64_t rows = fields[0].array.stored.shape[0];
    require(shape[0] == rows, "{} has {} rows, but {} has {}", field.source, shape[0],
            fields[0].source, rows);
    require(rows > 0, "{} has no rows", field.source);
  }
  return std::make_shared<FieldDataset>(std::move(fields), std::move(info));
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

std::shared_ptr<Dataset> open_dataset(std::span<const DataFile> files,
                                      const DatasetOptions& options) {
  data::checkOptions(options);
  data::ArraysInFile arrays;
  std::vector<std::string> named;
  for (const DataFile& file : files) {
    const auto alone = [&](auto open) {
      require(files.size() == 1 && file.name.empty(),
              "'{}' is a table or a folder, which is opened alone and takes no name",
              file.path.string());
      return data::concerning("cannot read ", file.path, open);
    };
    if (std::error_code ignored; is_directory(file.path, ignored)) {
      return alone([&] { return data::openImageFolder(file.path, options); });
    }
    data::refuseImageOptions(options.images);
    const Bytes contents = data::unpacked(file.path);
    if (data::isTable(contents.span))
      return alone([&] { return data::openTable(contents, options); });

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
  return data::openArrays(arrays, named, options);
}

}  // namespace regrad
