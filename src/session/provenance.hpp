#pragma once

#include <filesystem>
#include <set>

#include "base/mapped_files.hpp"
#include "regrad/files.hpp"
#include "session/fingerprint.hpp"

namespace regrad::session {

/// What a training session was made from. It is noted at the start, so that a checkpoint needs
/// nothing of the model's file.
class Provenance {
 public:
  explicit Provenance(const Trainer& trainer);

  const Fingerprint& fingerprint() const { return fingerprint_; }
  /// Guards all work that reads the model's tensors.
  const MappedFiles& mapped() const { return mapped_; }

  /// Notes a file or folder of data that the session has read.
  void addData(const std::filesystem::path& path) { data_.insert(path); }
  /// The model and the data, as files that no call of the session may destroy.
  detail::FileUses uses() const;
  /// Throws where writing `path` would destroy one of those.
  void requireSpare(const std::string& role, const std::filesystem::path& path) const;

 private:
  MappedFiles mapped_;
  Fingerprint fingerprint_;
  detail::FileUses model_;
  std::set<std::filesystem::path> data_;
};

}  // namespace regrad::session
