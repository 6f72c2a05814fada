#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "base/file.hpp"

// What the library needs of an operating system, beside file.hpp. The folders linux/, macos/ and
// windows/ implement it, the first two with posix/.

namespace regrad::system {

/// The cores that this process may use, by its affinity mask and its cgroup's quota.
int64_t cores();
/// The memory and swap of the machine, or the limit of this process's cgroup where that is less.
size_t memoryBytes();
/// 0 where it is not known.
int64_t secondLevelCacheBytes();
/// How many forks lie between the first process that asked and this one.
int forkDepth();

/// Null where there is no such memory.
std::shared_ptr<std::byte> allocateAligned(size_t bytes, size_t alignment);
void preferHugePages(void* memory, size_t bytes);

/// A shared library, which stays open; null where the system lacks it. The symbols of a `global`
/// one serve the libraries that are opened later.
void* openLibrary(const char* name, bool global = false);
/// Null where the library lacks it.
void* findSymbol(void* library, const char* name);

/// The shell's `*`, `?` and `[...]`, with no escapes.
bool matchesGlob(const std::string& glob, const std::string& text);

/// A file in $TMPDIR that has no name, and so goes when its last user does.
class ScratchFile {
 public:
  ScratchFile();
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile();

  void write(std::span<const std::byte> bytes);
  /// All that was written, which must be something.
  Bytes contents() const;

 private:
  int descriptor_;
  size_t size_ = 0;
};

}  // namespace regrad::system
