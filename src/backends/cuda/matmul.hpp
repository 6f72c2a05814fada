#pragma once

#include "backends/cuda/work.hpp"

namespace regrad::backends::cuda {

/// Whether `x` in that layout is evenly spaced matrices, each by rows or by columns.
bool isMatrix(Value x, const ops::Layout& layout);
/// Whether the product `node` can go on to compute `chain`: a bias, a residual, or both.
bool isEpilogue(const Node& node, std::span<const Node* const> chain);

/// Through cuBLASLt where that has an algorithm, and else a kernel of device/products.cuh.
void addMatmul(Work& work, const plan::Step& step);
/// c = a b in the same way.
void addProduct(Work& work, const Array& a, const Array& b, const Array& c);

}  // namespace regrad::backends::cuda
