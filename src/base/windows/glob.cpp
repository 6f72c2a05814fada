#include <string_view>

#include "base/system.hpp"

namespace regrad::system {
namespace {

/// The length of the item that `glob` starts with, if it matches `letter`; else 0.
size_t itemMatching(std::string_view glob, char letter) {
  const bool isNegated = glob.starts_with("[!") || glob.starts_with("[^");
  const size_t first = isNegated ? 2 : 1, end = glob.find(']', first + 1);
  if (glob[0] != '[' || end == std::string_view::npos) return glob[0] == '?' || glob[0] == letter;
  bool isListed = false;
  for (size_t i = first; i < end; ++i) {
    const auto low = static_cast<unsigned char>(glob[i]), byte = static_cast<unsigned char>(letter);
    if (i + 2 < end && glob[i + 1] == '-') i += 2;
    isListed |= low <= byte && byte <= static_cast<unsigned char>(glob[i]);
  }
  return isListed != isNegated ? end + 1 : 0;
}

}  // namespace

// On a mismatch only the last star needs to take one more letter.
bool matchesGlob(const std::string& glob, const std::string& text) {
  size_t item = 0, afterStar = 0, starEnd = 0;
  for (size_t at = 0; at < text.size();) {
    const std::string_view rest = std::string_view(glob).substr(item);
    if (rest.starts_with('*')) {
      afterStar = ++item;
      starEnd = at;
    } else if (const size_t length = rest.empty() ? 0 : itemMatching(rest, text[at])) {
      item += length;
      ++at;
    } else if (afterStar > 0) {
      item = afterStar;
      at = ++starEnd;
    } else {
      return false;
    }
  }
  return glob.find_first_not_of('*', item) == std::string::npos;
}

}  // namespace regrad::system
