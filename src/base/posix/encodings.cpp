#include "base/encodings.hpp"

#include <iconv.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <memory>

namespace regrad::system {

std::optional<size_t> transcode(std::string_view text, const char* from, const char* to,
                                FunctionRef<void(std::string_view)> sink) {
  iconv_t state = iconv_open(to, from);
  if (reinterpret_cast<intptr_t>(state) == -1) return std::nullopt;
  const std::shared_ptr<void> closer(state, iconv_close);
  char* next = const_cast<char*>(text.data());
  size_t left = text.size();
  const auto wantsMoreRoom = [&](char** input) {
    std::array<char, 1 << 14> piece;
    char* end = piece.data();
    size_t room = piece.size();
    const bool isFull =
        iconv(state, input, &left, &end, &room) == static_cast<size_t>(-1) && errno == E2BIG;
    sink(std::string_view(piece.data(), end));
    return isFull;
  };
  while (wantsMoreRoom(&next)) {
  }
  wantsMoreRoom(nullptr);  // a last letter may be waiting for an accent
  return text.size() - left;
}

}  // namespace regrad::system
