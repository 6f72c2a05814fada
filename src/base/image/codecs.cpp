#include "base/image/codecs.hpp"

#include "base/error.hpp"
#include "base/system.hpp"

namespace regrad::image {

Tensor newImage(int64_t height, int64_t width, int64_t channels) {
  constexpr int64_t kMostPixels = int64_t{1} << 28;
  require(height > 0 && width > 0 && height <= kMostPixels / width,
          "its header gives a size of {} by {} pixels", width, height);
  return {DType::uint8, {height, width, channels}};
}

Library::Library(std::initializer_list<const char*> names, std::string_view package) {
  for (const char* name : names) {
    handle_ = system::openLibrary(name);
    if (handle_ != nullptr) return;
  }
  fail("this system lacks {}; on Debian, install {}", *names.begin(), package);
}

void* Library::address(const char* name) const {
  void* found = system::findSymbol(handle_, name);
  require(found != nullptr, "this system's library is too old to have {}", name);
  return found;
}

}  // namespace regrad::image
