#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>
#include <vector>

#include "base/file.hpp"
#include "data/bytes.hpp"

// As much of the zip format (PKWARE's APPNOTE.TXT) as npz files use.

namespace regrad::data {

/// A member of an archive, as the central directory lists it.
struct ZipMember {
  std::string name;
  uint64_t flags = 0;
  uint64_t method = 0;
  uint64_t crc = 0;
  uint64_t stored_size = 0;
  uint64_t size = 0;
  uint64_t offset = 0;  ///< of its local header
};

bool isZip(ByteSpan bytes);
std::vector<ZipMember> zipMembers(ByteSpan archive);
/// A member's contents, with their checksum verified. They may point into `archive`.
Bytes unzip(const Bytes& archive, const ZipMember& member);

/// Writes members uncompressed, and always with zip64's sizes, so that one form serves any size.
class ZipWriter {
 public:
  explicit ZipWriter(const std::filesystem::path& path) : file_(path) {}

  /// Adds a member whose contents are `parts`, joined.
  void add(const std::string& name, std::initializer_list<ByteSpan> parts);
  void commit();

 private:
  void write(ByteSpan bytes);

  FileWriter file_;
  uint64_t written_ = 0;
  uint64_t members_ = 0;
  std::string directory_;
};

}  // namespace regrad::data
