#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "data/elements.hpp"

// safetensors: the length of a JSON header, that header, and the little-endian elements of each
// tensor at the offsets that it gives.

namespace regrad::data {

using Metadata = std::map<std::string, std::string>;

struct Safetensors {
  Tensors tensors;
  Metadata metadata;
};

/// The tensors are copies. Errors name the file. A checksum, where there is one, is verified.
Safetensors readSafetensors(const std::filesystem::path& path);
/// Adds a checksum to the metadata, and replaces the file atomically. Equal contents make equal
/// files.
void writeSafetensors(const std::filesystem::path& path, const Tensors& tensors,
                      const Metadata& metadata = {});

bool isSafetensors(ByteSpan bytes);
/// Copies no elements.
ArraysInFile locateSafetensors(const Bytes& file, Metadata* metadata = nullptr);

}  // namespace regrad::data
