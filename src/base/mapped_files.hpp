#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "base/file.hpp"
#include "regrad/error.hpp"

namespace regrad {

class MappedFile;

/// The size from which `readFile` maps a file.
constexpr size_t kMapFrom = size_t{64} << 20;

/// Maps an open file, and watches it. Where it is cut short, its bytes read as zeros. Windows keeps
/// writers out instead.
Bytes mapFile(int descriptor, const std::filesystem::path& path);

/// The mapped files that some bytes lie in. Such bytes change if a program rewrites the file in
/// place, so whatever is made from them counts only if the files are unchanged afterwards.
class MappedFiles {
 public:
  MappedFiles() = default;
  explicit MappedFiles(std::span<const std::byte> bytes) { add(bytes); }

  /// Ignores bytes that lie in no mapped file.
  void add(std::span<const std::byte> bytes);

  void requireUnchanged() const;

  /// The result of `work`, which reads the bytes. A change is reported in place of its own errors.
  template <class Work>
  auto guard(const Work& work) const {
    if constexpr (std::is_void_v<decltype(work())>) {
      guard([&] { return work(), true; });
    } else {
      requireUnchanged();
      try {
        auto result = work();
        requireUnchanged();
        return result;
      } catch (const Error&) {
        requireUnchanged();
        throw;
      }
    }
  }

 private:
  std::vector<std::shared_ptr<const MappedFile>> files_;
};

}  // namespace regrad
