#pragma once

#include "backends/cuda/work.hpp"

// The kernels that make one pass over a shape.

namespace regrad::backends::cuda {

/// Statements that run for each element of `shape`.
struct Pass {
  struct Store {
    Array to;
    std::string value;  ///< an expression of the variables of `code`
  };

  /// Gives the argument's name in `code`.
  std::string add(Argument argument) {
    arguments.push_back(std::move(argument));
    return fmt::format("a{}", arguments.size() - 1);
  }

  std::string name;
  Ints shape;
  std::vector<Array> inputs{};        ///< x0, x1 and so on; they stretch to the shape
  std::vector<Argument> arguments{};  ///< a0, a1 and so on
  std::string code{};
  std::vector<Store> stores{};
};

void addPass(Work& work, Pass pass);

/// Between any two layouts of one shape.
struct Copy {
  Array to, from;
};
/// In no order, and in few kernels.
void addCopies(Work& work, const std::vector<Copy>& copies);
void addCopy(Work& work, const Array& to, const Array& from);
/// Gives each element the low bytes of `bits`.
void addFill(Work& work, Array to, int64_t bits);

}  // namespace regrad::backends::cuda
