#pragma once

#include "backends/cuda/passes.hpp"

// The kernels that combine the values of a pass along some of its axes.

namespace regrad::backends::cuda {

struct Folding {
  struct Term {
    DType dtype;
    std::string value;  ///< an expression of the pass's variables
  };

  Ints axes;
  Scalar function;  ///< add, mul, min or max
  std::vector<Term> terms;
  /// Dense. Each is an expression of s0, s1 and so on, which are the terms' wide totals, and of
  /// `length`, which is the number of elements in a total.
  std::vector<Pass::Store> results;
};

void addFolding(Work& work, Pass pass, const Folding& folding);
/// The same where each of `folds` is the total of its value.
void addFoldingPass(Work& work, Pass pass, const Ints& axes, Scalar function,
                    const std::vector<Pass::Store>& folds);

}  // namespace regrad::backends::cuda
