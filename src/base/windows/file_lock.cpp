#include "base/file_lock.hpp"

#include <io.h>

#include "base/windows/win32.hpp"

namespace regrad {

// The lock is the only handle of a file that goes with it, so even a kill leaves nothing.
FileLock::FileLock(std::filesystem::path path) : path_(std::move(path)) {
  win32::Handle file;
  const auto take = [&] {
    file = win32::open(path_, GENERIC_WRITE, 0, OPEN_ALWAYS, FILE_FLAG_DELETE_ON_CLOSE);
    return file != nullptr;
  };
  while (!win32::patiently(take)) {
    if (GetLastError() != ERROR_SHARING_VIOLATION) win32::failOn("write", path_);
  }
  descriptor_ = win32::descriptorOf(std::move(file), path_);
}

FileLock::~FileLock() { _close(descriptor_); }

}  // namespace regrad
