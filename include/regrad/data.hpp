#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "regrad/tensor.hpp"

#pragma GCC visibility push(default)
namespace regrad {

/// Reads an npy or IDX file, plain or gzipped, or an npz or safetensors file of one array. The
/// contents, not the file's name, decide the format.
Tensor read_array(const std::filesystem::path& path);
/// Reads the arrays of an npz or safetensors file. A file of one unnamed array gives it the file's
/// stem as a name.
Tensors read_arrays(const std::filesystem::path& path);

void write_npy(const std::filesystem::path& path, const TensorView& array);
void write_npz(const std::filesystem::path& path, const Tensors& arrays);

namespace detail {
/// False for a pipe, which can be read only once, and for a file that cannot be read.
bool is_parquet(const std::filesystem::path& path);
/// Whether it is for `open_dataset`, and not for `read_arrays`. The same holds.
bool holds_table_or_images(const std::filesystem::path& path);
}  // namespace detail

/// Named tensors in an order.
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// Writes arrays a batch of rows at a time. A file appears whole at `commit`, or not at all.
class RowWriter {
 public:
  enum class Format { csv, tsv, jsonl, npy, npz };

  /// By its ending; npz where it has none. Throws on any other ending.
  static Format format_of(const std::filesystem::path& path);
  static std::unique_ptr<RowWriter> open(const std::filesystem::path& path);
  /// For the first three formats, which give `write` whole lines.
  static std::unique_ptr<RowWriter> open(Format format,
                                         std::function<void(std::string_view)> write);

  virtual ~RowWriter() = default;
  /// Each call has the same names and types, and rows of the same shapes.
  virtual void add(const NamedTensors& rows) = 0;
  virtual void commit() = 0;
};

/// The same values in another type. Throws on a value that an integer type cannot hold exactly.
Tensor convert(const TensorView& array, DType dtype);

}  // namespace regrad
#pragma GCC visibility pop
