#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "regrad/model.hpp"

// Each function returns a model with the inputs and outputs of the old one, and more. `of` and
// `wrt` name any inputs, weights or intermediate tensors, also those that an earlier call added.

#pragma GCC visibility push(default)
namespace regrad {

/// A tensor of the model, and the name of the input or output that a derivative adds for it. By
/// default that is the tensor's own name with a suffix, such as "x.grad".
struct Wrt {
  Wrt(const char* name) : tensor(name) {}
  Wrt(std::string name) : tensor(std::move(name)) {}
  Wrt(std::string name, std::string added) : tensor(std::move(name)), name(std::move(added)) {}
  std::string tensor;
  std::optional<std::string> name;
};

/// Written as {"x", "w"} or {{"x", "dx"}}, or given as a vector.
struct WrtList {
  WrtList(std::initializer_list<Wrt> list) : items(list) {}
  WrtList(std::vector<Wrt> list) : items(std::move(list)) {}
  WrtList(const std::vector<std::string>& names) : items(names.begin(), names.end()) {}
  std::vector<Wrt> items;
};

/// Adds the output "x.grad": the gradient of the sum of `of`.
Model grad(const Model& model, const std::string& of, const WrtList& wrt);
/// Adds the input "y.grad", and the output "x.grad": the gradient of the sum of y times y.grad.
Model vjp(const Model& model, const WrtList& of, const WrtList& wrt);
/// Adds the input "x.tangent", and the output "y.tangent": the change in y along it.
Model jvp(const Model& model, const WrtList& of, const WrtList& wrt);
/// Adds the input "x.tangent", and the output "x.hvp": the change in the gradient along it.
Model hvp(const Model& model, const std::string& of, const WrtList& wrt);

struct MatrixOptions {
  /// The axis along which samples lie that do not affect each other. Each gets its own matrix, and
  /// the axis appears once, in front. Samples that do affect each other are an error.
  std::optional<std::int64_t> batch_axis{};
};

/// Adds the output "x.jacobian", whose shape is that of `of` and then that of x.
Model jacobian(const Model& model, const std::string& of, const WrtList& wrt,
               const MatrixOptions& options = {});
/// Adds the output "x.hessian" of the sum of `of`, whose shape is that of x twice.
Model hessian(const Model& model, const std::string& of, const WrtList& wrt,
              const MatrixOptions& options = {});

/// Writes the model to `path`, such as "f.onnx", and its first and second derivatives to
/// "jac_f.onnx" and "jac_jac_f.onnx" beside it, where CasADi finds them. Dynamic axes become 1.
void save_for_casadi(const Model& model, const std::filesystem::path& path);

/// A line for each derivative of the model that is zero because no node leads from x to y.
std::vector<std::string> derivative_warnings(const Model& model);

}  // namespace regrad
#pragma GCC visibility pop
