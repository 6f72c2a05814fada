#pragma once

#include "backends/cuda/work.hpp"

// Writes the kernels that make one pass over a shape: copies, fused steps and reductions.

namespace regrad::backends::cuda {

/// Statements that run for each element of `shape`.
struct Pass {
  struct Store {
    Array to;
    std::string value;  ///< a variable of `code`
  };

  std::string name;
  Ints shape;
  std::vector<Array> inputs{};        ///< x0, x1 and so on; they stretch to the shape
  std::vector<Argument> arguments{};  ///< a0, a1 and so on
  std::string code{};
  std::vector<Store> stores{};
};

void addPass(Work& work, Pass pass);
/// Also combines each of `folds` along `axes` with `function`: add, mul, min or max.
void addFoldingPass(Work& work, Pass pass, const Ints& axes, Scalar function,
                    const std::vector<Pass::Store>& folds);

/// Between any two layouts of one shape.
void addCopy(Work& work, Array to, Array from);

bool isFusible(const Node& node);
void addFused(Work& work, const plan::Step& step);

}  // namespace regrad::backends::cuda
