// Trains a classifier from "x" [N, 6] to "y" [N, 3], saves it, and asks how the outputs of the
// saved model depend on its input. small_model.py writes such a model.

#include <cstdint>
#include <cstdio>
#include <regrad/regrad.hpp>
#include <vector>

namespace {

constexpr std::int64_t kRows = 8, kFeatures = 6;

/// Returns the last loss.
float train(const char* source, const char* tuned, const regrad::Feed& batch) {
  const regrad::Model model = regrad::load(source);
  regrad::TrainingSession trainer(
      model, {.loss = regrad::CrossEntropy("y"), .optimizer = regrad::AdamW{.lr = 0.02}});
  float loss = 0;
  for (int step = 0; step <= 100; ++step) {
    loss = trainer.step(batch).at("loss").item<float>();
    if (step % 25 == 0) std::printf("step %3d  loss %.4f\n", step, loss);
  }
  trainer.save(tuned);
  return loss;
}

void printSensitivity(const char* tuned, const regrad::TensorView& x) {
  regrad::InferenceSession session(regrad::grad(regrad::load(tuned), "y", {"x"}));
  const regrad::Tensor dx = session.run({{"x", x}}).at("x.grad");
  std::printf("d sum(y) / dx, first row:");
  for (const float value : dx.values<float>().first(kFeatures)) std::printf(" %.3f", value);
  std::printf("\n");
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fprintf(stderr, "usage: %s MODEL.onnx TUNED.onnx\n", argv[0]);
    return 2;
  }
  std::vector<float> features(kRows * kFeatures);
  for (size_t i = 0; i < features.size(); ++i)
    features[i] = static_cast<float>(i * i % 53) / 26 - 1;
  const std::vector<std::int64_t> labels = {0, 1, 2, 0, 1, 2, 0, 1};

  try {
    const regrad::TensorView x(features.data(), {kRows, kFeatures});  // borrows; a Tensor owns
    const regrad::TensorView target(labels.data(), {kRows});
    const float loss = train(argv[1], argv[2], {{"x", x}, {"target", target}});
    printSensitivity(argv[2], x);
    return loss < 0.05F ? 0 : 1;  // eight rows are easy to learn by heart
  } catch (const regrad::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
