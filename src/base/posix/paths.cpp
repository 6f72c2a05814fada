#include "base/paths.hpp"

#include "base/posix/variants.hpp"

namespace regrad {

namespace fs = std::filesystem;

fs::path absolutePath(const fs::path& path) {
  std::error_code ignored;
  return fs::absolute(path, ignored);
}

fs::path resolved(const fs::path& path) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  fs::path target = absolutePath(path);
  for (int links = 0; links < kMostLinks && fs::is_symlink(target, error); ++links) {
    target = target.parent_path() / fs::read_symlink(target, error);
  }
  const fs::path canonical = fs::weakly_canonical(target, error);
  return error ? target : canonical;
}

bool isSameFile(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored) || system::isSameName(resolved(a), resolved(b));
}

uint64_t versionOf(const fs::path& path) {
  std::error_code ignored;
  return static_cast<uint64_t>(fs::last_write_time(path, ignored).time_since_epoch().count());
}

}  // namespace regrad
