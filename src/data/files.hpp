#pragma once

#include <filesystem>
#include <string>

#include "data/elements.hpp"

namespace regrad::data {

/// Calls `work`, and says of any error of its that it concerns `name`, a text or a path.
template <class Name, class Work>
auto concerning(std::string_view prefix, const Name& name, Work work) {
  try {
    return work();
  } catch (const Error& error) {
    if constexpr (std::is_same_v<Name, std::filesystem::path>) {
      fail("{}'{}': {}", prefix, name.string(), error.what());
    } else {
      fail("{}'{}': {}", prefix, name, error.what());
    }
  }
}

/// A file's contents, inflated if it is gzipped.
Bytes unpacked(const std::filesystem::path& path);
/// Whether the contents are text that may be a table.
bool isTable(ByteSpan contents);
/// Whether the contents have the signature of a format that is not text.
bool isBinaryFormat(ByteSpan contents);
/// The arrays in the contents of `path`. Only those that are compressed are copied.
ArraysInFile locateArrays(const Bytes& contents, const std::filesystem::path& path);
void requireOneArray(const ArraysInFile& arrays, const std::filesystem::path& path);

}  // namespace regrad::data
