#include <gmock/gmock.h>

#include <array>
#include <cmath>

#include "regrad/regrad.hpp"

namespace {

using regrad::Builder;
using regrad::Expression;
using Expressions = std::vector<Expression>;

constexpr std::array kPoint = {-1.0F, 0.5F, 2.0F};

void expectResult(const regrad::Model& model, const std::string& name, float (*formula)(float)) {
  regrad::InferenceSession session(model, {.threads = 1});
  const regrad::Tensor result = session.run({{"x", {kPoint.data(), {3}}}}).at(name);
  ASSERT_EQ(result.size(), 3);
  for (size_t i = 0; i < kPoint.size(); ++i) {
    EXPECT_NEAR(result.values<float>()[i], formula(kPoint[i]), 1e-5) << name;
  }
}

TEST(Builder, DifferentiatesWhatItBuilds) {
  Builder b;
  const Expression x = b.input("x", regrad::DType::float32, {"N"});
  const Expression y = b.op("LeakyRelu", {2 * x * x * x - 0.5}, {{"alpha", 1}});
  b.output("slope", b.grad(y, {x})[0]);
  const regrad::Model model = regrad::grad(b.build(), "slope", {{"x", "bend"}});
  for (const regrad::Model& each : {model, regrad::load(model.to_bytes())}) {
    expectResult(each, "slope", [](float v) { return 6 * v * v; });
    expectResult(each, "bend", [](float v) { return 12 * v; });
  }
}

TEST(Extensions, AKernelTakesARegisteredGradient) {
  regrad::register_kernel("test.Cbrt", [](const auto& inputs, const auto&) {
    regrad::Tensor y = regrad::Tensor::copy_of(inputs[0]);
    for (float& value : y.mutable_values<float>()) value = std::cbrt(value);
    return std::vector{y};
  });
  regrad::register_gradient("test.Cbrt", [](Builder&, const auto& node, const auto& g) {
    return Expressions{g[0] / (3 * node.outputs[0] * node.outputs[0])};
  });
  Builder b;
  b.output("y", b.op("test.Cbrt", {b.input("x", regrad::DType::float32, {3})}));
  expectResult(regrad::grad(b.build(), "y", {"x"}), "x.grad",
               [](float v) { return std::pow(std::abs(v), -2.0F / 3) / 3; });
  regrad::unregister("test.Cbrt");
  EXPECT_THROW(regrad::InferenceSession{b.build()}, regrad::Error);
}

}  // namespace
