#pragma once

#include <optional>

#include "kernels/matmul.hpp"
#include "kernels/movement.hpp"

namespace regrad::kernels {

/// `gather` of whole columns of a large matrix, whose input 0 is packed as `prepackedMatmul` packs
/// it. An embedding and the projection that is tied to it then share one copy. Nothing for any
/// other gather.
std::optional<Prepacked> prepackedColumns(const Indexing& indexing, DType dtype);

}  // namespace regrad::kernels
