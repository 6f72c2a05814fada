#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "data/elements.hpp"
#include "regrad/dataset.hpp"

// The kinds of dataset.

namespace regrad::data {

/// An array of a dataset, and the name, type and shape in which its rows are handed out.
struct Field {
  std::string source;  ///< for errors
  ArrayInFile array;
  TensorInfo wanted;
  double scale = 1;
  std::vector<std::string> words{};  ///< if there are any, `array` holds int64 indices of them
  bool has_rows = true;              ///< or else each batch gets all of it
};

/// What `Dataset::read_kept` does.
using KeptRows = std::function<Tensors(std::span<const int64_t>)>;

/// The name under which the weights of the rows are fed, and their form.
inline TensorInfo rowWeightsInfo() { return {"sample_weight", DType::float32, {Axis()}}; }

/// Throws unless all have the same number of rows.
std::shared_ptr<Dataset> datasetOf(std::vector<Field> fields, DatasetInfo info, KeptRows kept = {});
/// The factor that is given, or else the known one, as the first rows show that it applies.
double scaleOf(const ArrayInFile& array, const DatasetOptions& options, DatasetInfo& info);
/// What one array adds to a dataset's digest. The same array in memory adds as much.
uint64_t digestOfArray(const std::string& name, const TensorView& stored);
/// Throws unless each of `rows` is one of the dataset's.
void checkRows(const Dataset& dataset, std::span<const int64_t> rows);

/// `named` lists the arrays that the user gave a name, and so must mean to be used.
std::shared_ptr<Dataset> openArrays(const ArraysInFile& arrays,
                                    const std::vector<std::string>& named,
                                    const DatasetOptions& options, DatasetInfo info);
std::shared_ptr<Dataset> openTable(const Bytes& file, const DatasetOptions& options,
                                   DatasetInfo info);
std::shared_ptr<Dataset> openFrame(const DataFrame& frame, const DatasetOptions& options,
                                   DatasetInfo info);
std::shared_ptr<Dataset> openImageFolder(const std::filesystem::path& folder,
                                         const DatasetOptions& options, DatasetInfo info);
/// Images without targets: each path is one, or a folder with some at any depth.
std::shared_ptr<Dataset> openImages(std::span<const DataFile> files, const DatasetOptions& options,
                                    DatasetInfo info);
/// Whether the data is text for `options.text_model`. It reads nothing of a pipe.
bool holdsText(std::span<const DataFile> files, const DatasetOptions& options);
bool holdsText(const DataFrame& frame, const DatasetOptions& options);
std::shared_ptr<Dataset> openText(std::span<const DataFile> files, const DatasetOptions& options,
                                  DatasetInfo info);
std::shared_ptr<Dataset> openText(const DataFrame& frame, const DatasetOptions& options,
                                  DatasetInfo info);
/// Whether `file` is one of the images that opening the folder would find, under any name.
bool holdsImage(const std::filesystem::path& folder, const std::filesystem::path& file);

}  // namespace regrad::data
