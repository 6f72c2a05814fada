#include "base/posix/variants.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>

namespace regrad::system {
namespace {

namespace fs = std::filesystem;

std::string linkTo(int descriptor) { return fmt::format("/proc/self/fd/{}", descriptor); }

}  // namespace

timespec modifiedAt(const struct stat& status) { return status.st_mtim; }
timespec changedAt(const struct stat& status) { return status.st_ctim; }

int openNameless(const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
  if (descriptor < 0 || access(linkTo(descriptor).c_str(), F_OK) == 0) return descriptor;
  close(descriptor);
  return -1;
}

bool giveName(int descriptor, const fs::path& path) {
  struct stat status{};
  return (fstat(descriptor, &status) == 0 && status.st_nlink > 0) ||
         linkat(AT_FDCWD, linkTo(descriptor).c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) ==
             0 ||
         errno == EEXIST;
}

bool syncFile(int descriptor) { return fsync(descriptor) == 0; }

bool isSameName(const fs::path& a, const fs::path& b) { return a == b; }

}  // namespace regrad::system
