#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "regrad/model.hpp"
#include "regrad/tensor.hpp"

namespace regrad {
class BuilderGraph;
}  // namespace regrad

#pragma GCC visibility push(default)
namespace regrad {

class Builder;

/// A tensor of a model that is being built, or nothing.
class Expression {
 public:
  Expression() = default;
  explicit operator bool() const { return owner_ != nullptr; }

  /// Its name in the model, its type, and its shape as far as that is known.
  TensorInfo info() const;
  Builder builder() const;

  // What a pattern matches on.
  /// The primitive that computes it, as a session's report names it: "add", "matmul", "input".
  std::string primitive() const;
  std::vector<Expression> operands() const;
  /// The number that every element is known to be, if there is one.
  std::optional<double> number() const;
  /// Whether the two are the same computation.
  bool same_as(const Expression& other) const;

 private:
  friend class BuilderGraph;
  std::shared_ptr<BuilderGraph> owner_;
  std::string name_;
};

/// An input of an op: an expression, a constant, or `{}` for one that is left out.
struct OpInput {
  OpInput() = default;
  OpInput(Expression given) : expression(std::move(given)) {}
  /// With `adapts`, float64 or int64 `values` take whichever type the op needs beside its other
  /// inputs, as a plain number does.
  OpInput(const TensorView& values, bool adapts = false)
      : constant(Tensor::copy_of(values)), adapts_type(adapts) {}
  OpInput(double number) : OpInput(TensorView(&number, {}), true) {}
  template <std::integral Integer>
  OpInput(Integer number) : OpInput(std::vector<std::int64_t>(1, number)) {
    constant = constant->reshaped({});
  }
  OpInput(const std::vector<std::int64_t>& list)
      : OpInput(TensorView(list.data(), {static_cast<std::int64_t>(list.size())}), true) {}

  Expression expression;
  std::optional<Tensor> constant;
  bool adapts_type = false;
};

/// The value of an attribute. A graph is a Builder from `subgraph`, or the bytes of a GraphProto.
using OpAttribute =
    std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>, std::vector<double>,
                 std::vector<std::string>, Tensor, Builder, std::vector<std::byte>>;

struct CallOptions {
  /// Of the part. Its tensors and weights become "name/tensor", and the tensors of later calls
  /// "name#2/tensor" and so on. By default, each Model gets one of "model", "model_2" and so on.
  std::string name{};
  /// Without it the weights are frozen, and the part always runs in inference mode.
  bool train = true;
};

/// Writes a model, one op at a time. Each op is checked as it is added. Copies of a Builder add to
/// the same model, and one thread at a time may use them.
class Builder {
 public:
  /// An empty model, by default of opset 21.
  explicit Builder(std::optional<std::int64_t> opset = {});
  /// A copy of `model` to extend, converted to `opset` where that is given.
  explicit Builder(const Model& model, std::optional<std::int64_t> opset = {});

  Expression input(const std::string& name, DType dtype, const std::vector<Axis>& shape);
  /// An initializer, which training updates.
  Expression weight(const std::string& name, const TensorView& values);
  Expression constant(const TensorView& values);
  /// A tensor that the model already has.
  Expression operator[](const std::string& name) const;

  /// Adds a node, and gives its results. An op of another domain is named with it:
  /// "com.microsoft.Gelu". By default there are as many results as the op always has.
  std::vector<Expression> node(const std::string& op, const std::vector<OpInput>& inputs,
                               const std::map<std::string, OpAttribute>& attributes,
                               std::optional<int> outputs = {});
  /// The first result of such a node.
  Expression op(const std::string& op, const std::vector<OpInput>& inputs,
                const std::map<std::string, OpAttribute>& attributes);
  Expression op(const std::string& op, const std::vector<OpInput>& inputs);
  /// Makes `model` a part of this one, and gives its outputs by name. Calls under one name share
  /// their weights. Each op keeps the meaning that it has in the opset of `model`.
  std::map<std::string, Expression> call(const Model& model,
                                         const std::map<std::string, Expression>& inputs,
                                         const CallOptions& options = {});
  /// The gradients of the sum of `of`. They are ordinary tensors, and so have gradients too.
  std::vector<Expression> grad(const Expression& of, const std::vector<Expression>& wrt);
  /// The body of an If, Loop or Scan. It may read the tensors of this builder.
  Builder subgraph();

  void output(const std::string& name, const Expression& value);
  Model build() const;

 private:
  friend class BuilderGraph;
  explicit Builder(std::shared_ptr<BuilderGraph> owner) : owner_(std::move(owner)) {}
  std::shared_ptr<BuilderGraph> owner_;
};

using OpAttributes = std::map<std::string, OpAttribute>;

/// Adds `op` to the builder of its inputs; to the innermost, if some are of a subgraph.
Expression apply_op(const std::string& op, const std::vector<OpInput>& inputs);

inline Expression operator-(const Expression& x) { return apply_op("Neg", {x}); }
inline Expression operator+(const OpInput& a, const OpInput& b) { return apply_op("Add", {a, b}); }
inline Expression operator-(const OpInput& a, const OpInput& b) { return apply_op("Sub", {a, b}); }
inline Expression operator*(const OpInput& a, const OpInput& b) { return apply_op("Mul", {a, b}); }
inline Expression operator/(const OpInput& a, const OpInput& b) { return apply_op("Div", {a, b}); }
inline Expression operator<(const OpInput& a, const OpInput& b) { return apply_op("Less", {a, b}); }
inline Expression operator>(const OpInput& a, const OpInput& b) { return b < a; }
inline Expression operator<=(const OpInput& a, const OpInput& b) {
  return apply_op("LessOrEqual", {a, b});
}
inline Expression operator>=(const OpInput& a, const OpInput& b) { return b <= a; }
inline Expression matmul(const OpInput& a, const OpInput& b) { return apply_op("MatMul", {a, b}); }

}  // namespace regrad
#pragma GCC visibility pop
