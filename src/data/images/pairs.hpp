#pragma once

#include "data/images/listing.hpp"

namespace regrad::data {

/// The mask of each image, by their names. Each list lies below its root. Throws unless each image
/// has just one mask, and has it to itself.
Paths masksOf(const Paths& images, const std::filesystem::path& imageRoot, const Paths& masks,
              const std::filesystem::path& maskRoot);

}  // namespace regrad::data
