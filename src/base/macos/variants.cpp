#include "base/posix/variants.hpp"

#include <fcntl.h>
#include <strings.h>
#include <unistd.h>

namespace regrad::system {

timespec modifiedAt(const struct stat& status) { return status.st_mtimespec; }
timespec changedAt(const struct stat& status) { return status.st_ctimespec; }

int openNameless(const std::filesystem::path& /*folder*/) { return -1; }
bool giveName(int /*descriptor*/, const std::filesystem::path& /*path*/) { return true; }

// fsync leaves the bytes in the drive's cache, but is all that some file systems have.
bool syncFile(int descriptor) {
  return fcntl(descriptor, F_FULLFSYNC) == 0 || fsync(descriptor) == 0;
}

// Most volumes ignore case. On the others, two files are at worst refused for being one.
bool isSameName(const std::filesystem::path& a, const std::filesystem::path& b) {
  return strcasecmp(a.c_str(), b.c_str()) == 0;
}

}  // namespace regrad::system
