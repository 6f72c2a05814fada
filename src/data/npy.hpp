#pragma once

#include <string>

#include "data/elements.hpp"

// NumPy's npy: a magic string, a version, a Python dict that describes the array, and the elements.

namespace regrad::data {

bool isNpy(ByteSpan bytes);
ArrayInFile locateNpy(const Bytes& file);

struct NpyParts {
  std::string header;
  Bytes elements;  ///< those of the array itself, unless they are strings
};
NpyParts npyParts(const TensorView& array);

}  // namespace regrad::data
