#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "regrad/model.hpp"

#pragma GCC visibility push(default)
namespace regrad::detail {

/// Bytes from which `load` makes the same model. Unlike `to_bytes`, they may pass 2 GB and leave
/// derivatives as requests, so they are for Regrad alone.
std::vector<std::byte> verbatim_bytes(const Model& model);

/// The files that one call reads and writes, which the library and the command check before they
/// do any work. A role is what an error calls a file: "the checkpoint", "--log".
class FileUses {
 public:
  /// The file that it was loaded from, and its external data.
  void reads(const Model& model);
  /// A file, or the images in a folder.
  void reads(const std::string& role, const std::filesystem::path& path);
  void writes(const std::string& role, const std::filesystem::path& path);
  /// The files, or the folder, of a model like this. They may replace a model that is read,
  /// together with its external data. Returns whether they do; so it follows `reads`.
  bool saves(const std::string& role, const std::filesystem::path& path, const Model& model);

  /// Throws if a file to be written is one that is read, or is written twice, under any spelling
  /// or link. Devices and pipes are exempt.
  void check() const;
  /// The same on all ranks. It also throws if one is to write a file that rank 0 is not.
  void check_on_all_ranks() const;

 private:
  struct Use {
    std::string role;
    std::filesystem::path path;
    /// Of a model's file or external data: the path of the model.
    std::filesystem::path model{};
    bool is_external_data = false;
  };

  bool savesFile(const std::string& role, const std::filesystem::path& path, const Model& model);
  static bool replaces(const Use& written, const Use& read);

  std::vector<Use> reads_;
  std::vector<Use> writes_;
};

}  // namespace regrad::detail
#pragma GCC visibility pop
