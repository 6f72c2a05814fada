#pragma once

#include <string>
#include <vector>

#include "runtime/feed.hpp"

namespace regrad {

/// An initializer that training changes. The session keeps it in the form that computes best: in at
/// least float32, and a filter with its axes in the order that convolution reads them.
struct Variable {
  std::string name;
  DType dtype;  ///< this and the shape are the file's
  Ints shape;
  Ints order;  ///< the file's axes, as they are kept

  Variable(std::string initializer, const TensorView& filed);

  /// Its name in the session's state, or that of one of the optimizer's slots for it.
  std::string key(const std::string& slot = "weight") const { return slot + ":" + name; }

  DType keptType() const { return dtype == DType::float64 ? dtype : DType::float32; }
  Ints keptShape() const { return permuted(shape, order); }

  /// Itself. Throws unless the tensor is floating, and has its shape.
  const Variable& like(const TensorView& tensor) const;

  Value toKept(Value filed) const;
  Value toFiled(Value kept) const;
  /// Each gives a tensor of its own. The second throws where that would overflow.
  Tensor toKept(const TensorView& filed) const;
  Tensor toFiled(const TensorView& kept) const;
  /// With the file's order of axes, and all the digits that are kept.
  Tensor inFileOrder(const TensorView& kept) const;
};

std::vector<std::string> namesOf(const std::vector<Variable>& variables);
int64_t totalSizeOf(const std::vector<Variable>& variables);
/// Lets a feed hold a gradient for any of `weights`, under its name and with its axes as kept.
FeedRules gradientRules(const std::vector<Variable>& weights, bool asFiled = false);

/// Keeps each variable that `results` only use through one transpose in that order.
/// `values` holds the variables' values, as filed.
void chooseOrders(std::vector<Variable>& variables, const Values& values, const Values& results);

}  // namespace regrad
