#pragma once

#include <functional>
#include <string>
#include <vector>

#include "regrad/builder.hpp"

// Ops, gradients and patterns of your own. They hold for the whole process, for the sessions that
// are made afterwards, and a second registration under a name replaces the first. An op is named
// with its domain, as in "com.example.Swish". The builder that a function is given is of opset 21,
// and is valid, with its expressions, only during the call.

#pragma GCC visibility push(default)
namespace regrad {

/// A node of a model. An input that it leaves out is an empty Expression.
struct OpCall {
  std::vector<Expression> inputs;
  OpAttributes attributes;
  std::vector<Expression> outputs;  ///< for a gradient alone
};

using OpDefinition = std::function<std::vector<Expression>(Builder&, const OpCall&)>;
/// An op that is defined by other ops. It has their derivatives, and runs on their kernels.
void register_op(const std::string& op, OpDefinition definition);

/// It must give the same results for the same arguments, and those must own their memory.
using OpKernel =
    std::function<std::vector<Tensor>(const std::vector<Tensor>&, const OpAttributes&)>;
/// An op that a function computes. Its results have the types and shapes of the expressions that
/// `like` gives, which are never computed; by default, those of its first input. It has no
/// derivative until one is registered.
void register_kernel(const std::string& op, OpKernel kernel, OpDefinition like = {});

/// From the gradient of each output, that of each input; an empty Expression stands for zero.
using GradientRule =
    std::function<std::vector<Expression>(Builder&, const OpCall&, const std::vector<Expression>&)>;
/// The gradient of an op, built in or not. Higher derivatives are those of what `rule` builds.
void register_gradient(const std::string& op, GradientRule rule);

/// What to compute in the place of an expression, or an empty one where the rule does not match.
using PatternRule = std::function<Expression(Builder&, const Expression&)>;
/// A pattern that is on by default. It is offered each result of the primitive `root`, before
/// differentiation.
void register_pattern(const std::string& name, const std::string& root, PatternRule rule,
                      const std::string& summary = "");

/// Removes the pattern, or the op and gradient, that was registered under `name`.
void unregister(const std::string& name);

}  // namespace regrad
#pragma GCC visibility pop
