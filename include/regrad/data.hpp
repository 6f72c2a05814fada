#pragma once

#include <filesystem>

#include "regrad/tensor.hpp"

#pragma GCC visibility push(default)
namespace regrad {

/// Reads an npy or IDX file, plain or gzipped, or an npz or safetensors file of one array. The
/// contents, not the file's name, decide the format.
Tensor read_array(const std::filesystem::path& path);
/// Reads the arrays of an npz or safetensors file. A file of one unnamed array gives it the file's
/// stem as a name.
Tensors read_arrays(const std::filesystem::path& path);

void write_npy(const std::filesystem::path& path, const TensorView& array);
void write_npz(const std::filesystem::path& path, const Tensors& arrays);

/// The same values in another type. Throws on a value that an integer type cannot hold exactly.
Tensor convert(const TensorView& array, DType dtype);

}  // namespace regrad
#pragma GCC visibility pop
