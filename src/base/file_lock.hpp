#pragma once

#include <filesystem>

namespace regrad {

/// Makes the threads and processes that name one path take turns, where the file system has locks.
/// The file is there only while it is held, or after its holder was killed.
class FileLock {
 public:
  explicit FileLock(std::filesystem::path path);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
};

}  // namespace regrad
