#include "base/file_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/error.hpp"

namespace regrad {

FileLock::FileLock(std::filesystem::path path) : path_(std::move(path)) {
  for (;; close(descriptor_)) {
    descriptor_ = open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor_ < 0) {
      fail("cannot write '{}': {}", path_.string(), std::generic_category().message(errno));
    }
    if (flock(descriptor_, LOCK_EX) != 0) {
      if (errno == EINTR) continue;
      return;
    }
    // The last holder has removed the file that this one waited for, unless it was killed.
    struct stat held{}, named{};
    if (fstat(descriptor_, &held) == 0 && stat(path_.c_str(), &named) == 0 &&
        held.st_ino == named.st_ino) {
      return;
    }
  }
}

FileLock::~FileLock() {
  unlink(path_.c_str());
  flock(descriptor_, LOCK_UN);  // the child of a fork may share the descriptor
  close(descriptor_);
}

}  // namespace regrad
