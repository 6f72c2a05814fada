// Trains a classifier from "x" [N, 6] to "y" [N, 3], saves it, and asks how its outputs depend on
// its input. small_model.py writes such a model.
//
//   cc train_and_differentiate.c $(pkg-config --cflags --libs regrad)

#include <regrad/regrad.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 8, FEATURES = 6 };

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

static void check(regrad_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", regrad_error_message(error));
  regrad_error_free(error);
  exit(1);
}

/// A dense array in the CPU's memory.
static DLTensor view(void* data, DLDataTypeCode code, uint8_t bits, int32_t ndim, int64_t* shape) {
  const DLTensor tensor = {data, {kDLCPU, 0}, ndim, {(uint8_t)code, bits, 1}, shape, NULL, 0};
  return tensor;
}

static regrad_model* train(const char* path, const DLTensor* x, const DLTensor* target,
                           double* loss) {
  const regrad_option options[] = {{"loss", "CrossEntropy"},
                                   {"loss.tensor", "y"},
                                   {"optimizer", "AdamW"},
                                   {"optimizer.lr", "0.02"}};
  const regrad_named_tensor feed[] = {{"x", x}, {"target", target}};
  regrad_model* model;
  regrad_training* trainer;
  check(regrad_load(path, &model));
  check(regrad_training_create(model, options, COUNT(options), &trainer));
  regrad_model_free(model);

  for (int step = 0; step <= 100; ++step) {
    check(regrad_training_step(trainer, feed, COUNT(feed), loss, NULL));
    if (step % 25 == 0) printf("step %3d  loss %.4f\n", step, *loss);
  }
  check(regrad_training_model(trainer, &model));
  regrad_training_free(trainer);
  return model;
}

static void print_sensitivity(const regrad_model* model, const DLTensor* x) {
  const char* const wrt[] = {"x"};
  regrad_model* gradient;
  regrad_inference* session;
  check(regrad_grad(model, "y", wrt, COUNT(wrt), NULL, 0, &gradient));
  check(regrad_inference_create(gradient, NULL, 0, &session));

  float slopes[ROWS * FEATURES];
  const DLTensor dx = view(slopes, kDLFloat, 32, x->ndim, x->shape);
  const regrad_named_tensor feed = {"x", x}, buffer = {"x.grad", &dx};
  check(regrad_inference_run_into(session, &feed, 1, &buffer, 1));
  printf("d sum(y) / dx, first row:");
  for (int i = 0; i < FEATURES; ++i) printf(" %.3f", slopes[i]);
  printf("\n");
  regrad_inference_free(session);
  regrad_model_free(gradient);
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s MODEL.onnx TUNED.onnx\n", argv[0]);
    return 2;
  }
  float features[ROWS * FEATURES];
  for (int i = 0; i < ROWS * FEATURES; ++i) features[i] = (float)(i * i % 53) / 26 - 1;
  int64_t labels[ROWS] = {0, 1, 2, 0, 1, 2, 0, 1}, shape[] = {ROWS, FEATURES};
  const DLTensor x = view(features, kDLFloat, 32, 2, shape);
  const DLTensor target = view(labels, kDLInt, 64, 1, shape);

  double loss;
  regrad_model* tuned = train(argv[1], &x, &target, &loss);
  check(regrad_model_save(tuned, argv[2]));
  print_sensitivity(tuned, &x);
  regrad_model_free(tuned);
  return loss < 0.05 ? 0 : 1;  // eight rows are easy to learn by heart
}
