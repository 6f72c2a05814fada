#pragma once

#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "regrad/model.hpp"

namespace regrad {

/// A tensor to differentiate with respect to, and the name of the output that gets its gradient.
struct Wrt {
  Wrt(const char* name) : Wrt(std::string(name)) {}
  Wrt(const std::string& name) : tensor(name), output(name + ".grad") {}
  Wrt(std::string name, std::string result) : tensor(std::move(name)), output(std::move(result)) {}
  std::string tensor;
  std::string output;
};

/// The model, with one more output for each of `wrt`: the gradient of the sum of `of`.
Model grad(const Model& model, const std::string& of, const std::vector<Wrt>& wrt);
Model grad(const Model& model, const std::string& of, const std::vector<std::string>& wrt);
inline Model grad(const Model& model, const std::string& of, std::initializer_list<Wrt> wrt) {
  return grad(model, of, std::vector<Wrt>(wrt));
}

}  // namespace regrad
