#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace regrad::backends::cuda {

/// 32 hexadecimal digits.
std::string digestOf(std::string_view text);

/// Compiled kernels on disk, one file each. Processes may share the folder. A file that cannot be
/// read or written only costs a compilation.
class DiskCache {
 public:
  /// By REGRAD_CUDA_CACHE and REGRAD_CUDA_CACHE_BYTES.
  DiskCache();

  std::optional<std::string> find(const std::string& key) const;
  void add(const std::string& key, const std::string& image) const;
  /// Removes the files that were used longest ago, until the rest are within the bound.
  void trim() const;

 private:
  std::filesystem::path pathOf(const std::string& key) const { return folder_ / (key + ".kernel"); }

  std::filesystem::path folder_;  ///< empty for no cache
  uintmax_t bound_ = uintmax_t{256} << 20;
};

/// Turns CUDA C++ into what the driver loads.
class Compiler {
 public:
  /// `capability` is 90 for sm_90.
  explicit Compiler(int capability);

  /// An image for each source, which may include the files under device/.
  std::vector<std::string> compile(const std::vector<std::string_view>& sources, int threads) const;

 private:
  std::string run(const std::string& source) const;

  bool isBinary_ = true;
  std::vector<std::string> options_;
  std::string identity_;  ///< all else that decides an image
  DiskCache cache_;
};

}  // namespace regrad::backends::cuda
