#include "flags.hpp"

namespace regrad::cli {
namespace {

void addOptimizerFlags(CLI::App& command, TrainCall& call) {
  command.add_option("--optimizer", call.optimizer)
      ->transform(CLI::IsMember({"adamw", "sgd"}, CLI::ignore_case))
      ->capture_default_str();
  command.add_option("--lr", call.lr, "The learning rate")
      ->check(atLeast(0))
      ->capture_default_str();
  command.add_option("--momentum", call.momentum, "Of sgd; by default 0")->check(atLeast(0));
  command.add_option("--weight-decay", call.weight_decay, "By default 0.01 for adamw, 0 for sgd")
      ->check(atLeast(0));
}

}  // namespace

void addTrain(CLI::App& app, TrainCall& call) {
  CLI::App& command = addCommand(app, "train", "Train a model, and save it", call);
  addRepeated(command, "--data", "[NAME=]FILE", call.data, "An npy, npz or IDX file")->required();
  command.add_option("-o,--output", call.output, "Where to save the trained model")
      ->required()
      ->type_name("FILE");
  command.add_option("--target", call.target, "The array to predict; by default 'target'")
      ->type_name("NAME");
  addRepeated(command, "--validation", "[NAME=]FILE", call.validation, "Evaluated each epoch");
  command.add_option("--loss", call.loss,
                     "cross_entropy, mse or an output; by default, what suits the target");
  command.add_option("--prediction", call.prediction, "The output to train; by default the first")
      ->type_name("NAME");
  addOptimizerFlags(command, call);
  command.add_option("--batch-size", call.batch_size, "By default 32, or what the model fixes")
      ->check(atLeast(1));
  command.add_option("--epochs", call.epochs)->check(atLeast(1))->capture_default_str();
  addRepeated(command, "--train", "GLOB", call.train, "Train only these weights");
  addRepeated(command, "--freeze", "GLOB", call.freeze, "Leave these weights as they are");
  command.add_option("--seed", call.seed, "Of shuffling and dropout")
      ->check(atLeast(0))
      ->capture_default_str();
  addSessionFlags(command, call);
  command.footer(R"(Ctrl-C stops within a step, and saves.

Examples:
  regrad train model.onnx --data train.npz --target label --epochs 5 -o tuned.onnx
  regrad train cnn.onnx --data x=images-idx3-ubyte.gz --data target=labels-idx1-ubyte.gz \
      --scale 1/255 --optimizer sgd --lr 0.05 --momentum 0.9 --freeze 'conv1.*' -o tuned.onnx)");
}

}  // namespace regrad::cli
