#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "regrad/data.hpp"
#include "regrad/dataset.hpp"
#include "regrad/files.hpp"

// The files that flags name.

namespace regrad::cli {

/// The uses of one flag, each as FILE or NAME=FILE.
std::vector<DataFile> filesOf(const std::string& flag, const std::vector<std::string>& uses);

/// The arrays that the uses of one flag give, each use as FILE or NAME=FILE.
class GivenArrays {
 public:
  GivenArrays(std::string flag, const std::vector<std::string>& uses);

  bool has(const std::string& name) const { return arrays_.contains(name); }
  const Tensor& at(const std::string& name) const { return arrays_.at(name); }
  /// Whether the name comes from the command line, and not from a file.
  bool namedByUser(const std::string& name) const { return named_by_user_.contains(name); }
  /// The names that are not among `used`.
  std::vector<std::string> others(const std::vector<std::string>& used) const;

  /// Says which arrays are not among `used`. Throws if the user named one, as a likely mistake.
  void reportUnused(const std::vector<std::string>& used) const;
  /// Throws, saying what there is instead.
  [[noreturn]] void failMissing(const std::string& what, const std::string& remedy) const;

 private:
  void add(const std::string& name, const Tensor& array);

  std::string flag_;
  Tensors arrays_;
  std::set<std::string> named_by_user_;
};

/// Throws now if writing `path` would fail after the work is done. Leaves nothing behind.
void checkWritable(const std::filesystem::path& path);

/// The same for a model, whose folder it makes if it is saved as one.
void checkSavable(const std::filesystem::path& path, const Model& model);

/// For a subcommand that reads a model and the uses of --input, and writes one file: throws unless
/// that can be written, and is none of those.
void checkOutput(const std::string& flag, const std::filesystem::path& path, const Model& model,
                 const std::vector<std::string>& inputs, const std::string& role = "--input");

/// That of `--output`, by its ending.
RowWriter::Format formatOf(const std::string& path);

}  // namespace regrad::cli
