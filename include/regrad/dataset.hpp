#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "regrad/losses.hpp"
#include "regrad/model.hpp"
#include "regrad/tensor.hpp"
#include "regrad/text.hpp"

namespace regrad::data {
struct TextModel;
}  // namespace regrad::data

#pragma GCC visibility push(default)
namespace regrad {

/// Of CSV and TSV files, and of data frames. What is not set is found from the file.
struct TableOptions {
  std::optional<char> separator{};
  std::optional<char> decimal{};  ///< '.' or ','
  std::optional<bool> header{};
  /// The columns that feed the model, in order. By default, all but the target and `ignore`.
  std::vector<std::string> columns{};
  std::vector<std::string> ignore{};
  /// Of a file with no byte-order mark, as iconv names it: "cp1252". By default UTF-8.
  std::string encoding{};
};

/// How files became rows. A trained model stores it, so that later data is read in the same way.
struct Preprocessing {
  struct Table {
    std::vector<std::string> names;  ///< of all columns; without a header, their numbers
    bool has_header = false;
    /// These two are places in `names`. A model of several inputs lists no features.
    std::vector<std::size_t> features{};
    std::vector<std::size_t> target{};
  };
  struct Images {
    std::array<std::int64_t, 2> size{};
    std::optional<std::int64_t> resize{};
    double scale = 1;
    std::vector<double> mean{};
    std::vector<double> std{};
  };
  struct Scale {
    double factor = 1;
    bool of_integers = false;  ///< whether the arrays held integers, as pixels are
  };
  struct Text {
    TextTask task = TextTask::chat;
    std::vector<std::string> fields{};         ///< that hold text
    std::string target{};                      ///< the one that holds a label
    std::optional<std::int64_t> max_length{};  ///< these two are as they were given
    bool raw = false;
  };

  std::optional<Table> table{};
  std::optional<Images> images{};
  std::optional<Scale> scale{};  ///< of arrays and tables
  std::string target_array{};    ///< unless it has the name under which the target is fed
  std::optional<Text> text{};

  /// The factor for an array. Fractions up to 1 in the place of integers are scaled already, and
  /// any others there are an error.
  double scale_for(const TensorView& array) const;
};

/// What opening a dataset decided.
struct DatasetInfo {
  std::vector<std::string> classes{};  ///< where labels are words: the word of each index
  std::vector<std::string> columns{};  ///< of a table with a header: those that feed the model
  std::vector<std::string> notes{};    ///< sentences for the user
  /// The files or the folder that it reads, which a session then refuses to write over.
  std::vector<std::filesystem::path> files{};
  Preprocessing preprocessing{};
  /// These three are as they were given. Validation data is read with them too.
  TableOptions table{};
  std::optional<std::int64_t> ignore_index{};
  std::string sample_weight{};
  /// The arrays of `Dataset::read_kept`: those of `DatasetOptions::keep`, or an image's "file".
  std::vector<std::string> kept{};
  /// Of text: how it was tokenized, the most tokens of a row, and whether it is to learn from.
  TextOptions text{};
  std::shared_ptr<Tokenizer> tokenizer{};
  std::int64_t longest = 0;
  bool has_target = false;
};

/// Rows that are read on demand, and so may be more than memory holds.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual std::int64_t rows() const = 0;

  /// The listed rows, along the first axis of each array. It may be called from any one thread at a
  /// time. Rows for training come with a `seed`, which alone decides any random crop or flip.
  virtual Tensors read(std::span<const std::int64_t> rows,
                       std::optional<std::uint64_t> seed) const = 0;

  /// What tells the listed rows apart in a table of predictions.
  virtual Tensors read_kept(std::span<const std::int64_t> /*rows*/) const { return {}; }

  virtual DatasetInfo info() const { return {}; }

  /// What a batch of this row alone is padded to, or 0 if rows are not padded. Rows of like lengths
  /// are batched together, unless training is told not to shuffle.
  virtual std::int64_t length(std::int64_t /*row*/) const { return 0; }

  /// A number that differs between datasets, such as a hash of the contents or a version. `fit`
  /// goes on with a run only where this, the number of rows and the run's first rows are the same.
  virtual std::uint64_t digest() const { return 0; }
};

/// What a model's encoders and imputers take in one column of an input.
struct FeatureInfo {
  /// What an empty cell is fed as, such as "nan". With nothing here, an empty cell is an error.
  std::optional<std::string> missing{};
  std::vector<std::string> categories{};  ///< the words that an encoder knows
  bool is_closed = false;                 ///< whether any other word is an error
};

struct ImageOptions {
  /// Height and width. By default those that the model fixes, or else those of the first image.
  std::optional<std::array<std::int64_t, 2>> size{};
  /// Scales the shorter side to this and takes the centre, where the default stretches to fit.
  std::optional<std::int64_t> resize{};
  /// One value, or one a channel: a pixel becomes (pixel * scale - mean) / std.
  std::vector<double> mean{};
  std::vector<double> std{};
  /// In training, takes a random part with at least this share of the area.
  std::optional<double> crop{};
  bool flip = false;  ///< in training, mirrors half of the images
  /// Which of a folder's splits to take: "train", "validation", "test" or a subfolder's name.
  /// "none" looks for no splits.
  std::string split{};
  /// Without `split`, takes the validation split or else the test split, and not that for training.
  bool held_out = false;
  std::optional<int> threads{};  ///< that decode a batch; by default, one for each core
};

struct DatasetOptions {
  /// A model's inputs, whose names, types and shapes the rows then take. With none, arrays come as
  /// they are stored, and a table's features or an image as float32 "x".
  std::vector<TensorInfo> inputs{};
  /// The name of each input that the loss adds, with the type and shape of the tensor that it is
  /// compared with. A target with as many values takes both; any other is int64 class indices.
  std::vector<TensorInfo> targets = {{.name = "target", .has_rank = false}};
  /// The array or the columns to predict. A column is a name, or a number counted from 1.
  std::vector<std::string> target{};
  /// The word of each class index. By default the words of the data, sorted.
  std::vector<std::string> classes{};
  /// Multiplies floating inputs. By default 1/255 for an image folder, and otherwise 1.
  std::optional<double> scale{};
  TableOptions table{};
  ImageOptions images{};
  /// The names of a model's outputs. A column that has one is a candidate for the target.
  std::vector<std::string> outputs{};
  /// By the name of an input: one for each of its columns, or one for them all.
  std::map<std::string, std::vector<FeatureInfo>> features{};
  /// The label, in a mask or a table, that the loss leaves out, where that is known.
  std::optional<std::int64_t> ignore_index{};
  /// The array or column that weighs the rows in the loss. It is fed as "sample_weight".
  std::string sample_weight{};
  bool may_lack_weights = false;
  /// Arrays or columns for `Dataset::read_kept`. A table gives the text of its cells.
  std::vector<std::string> keep{};
  /// How the model's data was read before. It settles what the options above leave open.
  Preprocessing known{};
  TextOptions text{};
  /// What `dataset_options` has found of a model that takes token ids.
  std::shared_ptr<const data::TextModel> text_model{};
};

/// Opens an npy, npz, safetensors, IDX, CSV or TSV file, plain or gzipped, or a folder that has a
/// folder of images for each class, or of images and of masks. With no `targets` it also opens an
/// image, or any folder of them. For a model of token ids it opens text, also from JSON Lines.
/// Throws where it would have to guess.
std::shared_ptr<Dataset> open_dataset(const std::filesystem::path& path,
                                      const DatasetOptions& options = {});

struct DataFile {
  std::filesystem::path path;
  std::string name{};  ///< for the file's one array; by default the name that it has there
};

/// The same, where the arrays or the images are spread over files.
std::shared_ptr<Dataset> open_dataset(std::span<const DataFile> files,
                                      const DatasetOptions& options = {});

/// A table in memory.
struct DataFrame {
  struct Column {
    std::string name;
    Tensor values;  ///< a vector of numbers, booleans or strings; NaN and "" are empty cells
  };
  std::vector<Column> columns;
  std::filesystem::path file{};  ///< that it was read from, if any
  /// In the place of `columns`: reads the whole file, or that part of its rows. Parts are read in
  /// order from 0, and the one after the last has no columns.
  std::function<DataFrame(std::optional<std::int64_t>)> read{};
};

/// Gives what the same table gives in a CSV file. Errors count its rows from 0.
std::shared_ptr<Dataset> open_dataset(const DataFrame& frame, const DatasetOptions& options = {});

struct TaskOptions {
  Loss loss{};
  std::string prediction{};  ///< the tensor that a loss reads, unless it names its own
};

/// The options that fit data to a model: its inputs and their features, its targets and classes,
/// and how its data was read in training. They are added to the caller's `own`.
DatasetOptions dataset_options(const Model& model, const TaskOptions& task = {},
                               DatasetOptions own = {});

/// The array in the type of `input`, multiplied by `scale` if that is floating. Its rows take the
/// shape of `input` where they differ from it only by axes of size 1 or by flattening.
Tensor conform(const Tensor& array, const TensorInfo& input, double scale = 1);

}  // namespace regrad
#pragma GCC visibility pop
