#pragma once

#include <array>
#include <vector>

#include "base/dtype.hpp"
#include "base/ints.hpp"
#include "base/kernel.hpp"
#include "base/scalar.hpp"

namespace regrad::kernels {

/// Element-wise arithmetic over one shape, run tile by tile so that intermediates stay in L1.
/// Values have the type `real`, with 0 and 1 for bool. They are numbered: inputs, constants,
/// instructions. Arrays have that type or bool, or beside float32 any that a Codec converts.
struct TileProgram {
  struct Input {
    DType dtype;
    Ints strides;  ///< in elements, for each axis of `shape`; 0 broadcasts, and any sign is allowed
  };
  struct Instruction {
    Scalar function;  ///< any but the shifts
    std::array<int, 3> operands;
    DType to = DType::boolean;  ///< the type whose values `cast` rounds to
  };
  struct Output {
    int value;
    DType dtype;  ///< `real` where anything is summed
    /// The axes that the value is summed over. The output is dense over the others.
    Ints summedAxes;
  };

  Ints shape;
  std::vector<Input> inputs;
  std::vector<double> constants;
  std::vector<Instruction> instructions;
  std::vector<Output> outputs;
  DType real = DType::float32;  ///< or float64
};

/// (inputs...) -> (outputs...). An output that sums nothing may be the same memory as a dense input
/// of its type.
Kernel tileProgram(const TileProgram& program, int threads);

}  // namespace regrad::kernels
