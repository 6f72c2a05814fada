#pragma once

#include <filesystem>
#include <string>

#include "data/elements.hpp"

namespace regrad::data {

/// Calls `work`, and says of any error of its that it concerns `name`.
template <class Work>
auto concerning(std::string_view prefix, const std::string& name, Work work) {
  try {
    return work();
  } catch (const Error& error) {
    fail("{}'{}': {}", prefix, name, error.what());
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
