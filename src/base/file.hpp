#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

namespace regrad {

/// Read-only bytes that keep their memory alive.
struct Bytes {
  std::span<const std::byte> span;
  std::shared_ptr<const void> owner;
};

/// A file's contents. Large files are mapped; the others are copied, so that another program may
/// rewrite them while they are in use.
Bytes readFile(const std::filesystem::path& path);

/// Takes mapped bytes out of the resident memory until they are next read. Others stay as they are.
void dropPages(const Bytes& bytes);

/// Writes a file under a temporary name. `commit` syncs and renames it; without that call, or on
/// any failure, whatever was at `path` stays whole.
class FileWriter {
 public:
  explicit FileWriter(const std::filesystem::path& path);
  FileWriter(const FileWriter&) = delete;
  FileWriter& operator=(const FileWriter&) = delete;
  ~FileWriter();

  void write(std::span<const std::byte> bytes);
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_;
  int descriptor_ = -1;
};

}  // namespace regrad
