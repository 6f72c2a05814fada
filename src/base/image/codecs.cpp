#include "base/image/codecs.hpp"

#include <dlfcn.h>

#include "base/error.hpp"

namespace regrad::image {

Tensor newImage(int64_t height, int64_t width, int64_t channels) {
  constexpr int64_t kMostPixels = int64_t{1} << 28;
  require(height > 0 && width > 0 && height <= kMostPixels / width,
          "its header gives a size of {} by {} pixels", width, height);
  return {DType::uint8, {height, width, channels}};
}

Library::Library(std::initializer_list<const char*> names, std::string_view package) {
  for (const char* name : names) {
    handle_ = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
  }
  fail("this system lacks {}; on Debian, install {}", *names.begin(), package);
}

void* Library::address(const char* name) const {
  void* found = dlsym(handle_, name);
  require(found != nullptr, "this system's library is too old to have {}", name);
  return found;
}

}  // namespace regrad::image
