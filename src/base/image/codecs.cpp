#include "base/image/codecs.hpp"

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "base/error.hpp"
#include "base/loader.hpp"
#include "base/system.hpp"

namespace regrad::image {

Image newImage(int64_t height, int64_t width, int64_t channels, int64_t white) {
  constexpr int64_t kMostPixels = int64_t{1} << 28;
  require(height > 0 && width > 0 && height <= kMostPixels / width,
          "its header gives a size of {} by {} pixels", width, height);
  return {.samples = Tensor(white > 255 ? DType::uint16 : DType::uint8, {height, width, channels}),
          .white = white,
          .hasAlpha = channels % 2 == 0};
}

size_t Stream::read(void* to, size_t most) {
  const Encoded rest = bytes.subspan(std::min<uint64_t>(at, bytes.size()));
  const size_t count = std::min(most, rest.size());
  std::memcpy(to, rest.data(), count);
  at += count;
  return count;
}

uint64_t Stream::seek(uint64_t offset, int from) {
  return at = offset + (from == SEEK_CUR ? at : from == SEEK_END ? bytes.size() : 0);
}

Library::Library(std::initializer_list<const char*> names, std::string_view package) {
  for (const char* name : names) {
    handle_ = system::openLibrary(system::libraryFile(name).c_str());
    if (handle_ != nullptr) return;
  }
  fail("this system lacks {}; on Debian, install {}", system::libraryFile(*names.begin()), package);
}

void* Library::address(const char* name) const {
  void* found = system::findSymbol(handle_, name);
  require(found != nullptr, "this system's library is too old to have {}", name);
  return found;
}

}  // namespace regrad::image
