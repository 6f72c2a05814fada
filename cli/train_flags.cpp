#include "flags.hpp"
#include "losses_and_optimizers.hpp"

namespace regrad::cli {
namespace {

void addTrainingData(CLI::App& command, TrainCall& call) {
  command.option_defaults()->group("Data");
  addRepeated(command, "--data", "[NAME=]PATH", call.files, kDataFormats)->required();
  addRepeated(command, "--validation", "[NAME=]PATH", call.validation,
              "Evaluated each epoch; or a share of the data, such as 0.1");
  addTargetFlags(command, call);
  addReadingFlags(command, call.reading);
  ImageOptions& images = call.reading.images;
  command.add_option("--crop", images.crop, "Train on random parts of at least this share")
      ->check(CLI::Range(0.0, 1.0).description(""));
  command.add_flag("--flip", images.flip, "Mirror half of the training images");
}

void addModelFlags(CLI::App& command, TrainCall& call) {
  command.option_defaults()->group("What trains");
  addRepeated(command, "--train", "GLOB", call.train, "Train only these weights");
  addRepeated(command, "--freeze", "GLOB", call.freeze, "Leave these weights as they are");
  command
      .add_option("--classes", call.edits.classes, "Replace the head by one of this many classes")
      ->check(atLeast(1));
  addRepeated(command, "--reinitialize", "GLOB", call.edits.reinitialize, "Start these afresh");
  command.add_option("--tie", call.edits.ties, "Make the second weight a view of the first")
      ->allow_extra_args(false)
      ->type_name("A B");
  addRepeated(command, "--untie", "NAME", call.edits.untie, "Give each of its layers a copy");
  command.add_option("--batch-norm", call.batch_norm)
      ->check(CLI::IsMember({"file", "train", "frozen"}))
      ->capture_default_str();
  command.add_flag_callback(
      "--no-dropout", [&call] { call.dropout = false; }, "Turn the model's Dropout nodes off");
  CLI::Option* lora = command.add_option("--lora", call.lora, "Train adapters of this rank")
                          ->expected(0, 1)
                          ->default_str("8")
                          ->check(atLeast(1))
                          ->type_name("[RANK]");
  command.add_option("--lora-alpha", call.lora_alpha, "By default twice the rank")
      ->check(atLeast(0))
      ->needs(lora);
  command
      .add_option("--lora-dropout", call.lora_dropout, "The share of an adapter's input to drop")
      ->check(atLeast(0))
      ->needs(lora);
  addRepeated(command, "--lora-target", "NAME", call.lora_targets,
              "A module such as q_proj, all-linear, or a glob")
      ->needs(lora);
  addFile(command, "--adapter", call.adapter, "Save the adapters too; as FOLDER/, for PEFT")
      ->needs(lora);
  addFile(command, "--from-adapter", call.from_adapter, "Start from this file, or PEFT's folder")
      ->needs(lora);
  command.add_flag("--requantize", call.requantize, "Merge into 4-bit weights too, by rounding")
      ->needs(lora);
}

void addMethodFlags(CLI::App& command, TrainCall& call) {
  command.option_defaults()->group("How it trains");
  addLossFlags(command, call);
  command.add_option("--label-smoothing", call.label_smoothing, "Of cross_entropy")
      ->check(atLeast(0));
  OptimizerCall& optimizer = call.optimizer;
  command.add_option("--optimizer", optimizer.name)
      ->transform(CLI::IsMember(optimizerNames(), CLI::ignore_case))
      ->capture_default_str();
  command
      .add_option("--lr", optimizer.lr,
                  "The learning rate; by default PyTorch's, or what suits a text model")
      ->check(atLeast(0));
  command.add_option("--momentum", optimizer.momentum, "Of sgd, rmsprop or muon")
      ->check(atLeast(0));
  command.add_option("--line-search", optimizer.line_search, "Of lbfgs; by default strong_wolfe")
      ->transform(CLI::IsMember({"strong_wolfe", "none"}, CLI::ignore_case));
  command.add_option("--weight-decay", optimizer.weight_decay, "By default PyTorch's")
      ->check(atLeast(0));
  command
      .add_option("--schedule", optimizer.schedule,
                  "By default constant; linear for text without --lr")
      ->transform(
          CLI::IsMember({"constant", "cosine", "linear", "step", "one-cycle"}, CLI::ignore_case));
  command.add_option("--warmup", optimizer.warmup, "Updates over which the rate rises from 0")
      ->check(atLeast(0));
  command.add_option("--epochs", call.epochs, "By default 1; for little text, more")
      ->check(atLeast(1));
  command
      .add_option("--batch-size", call.batch_size,
                  "By default 32; for lbfgs, all rows; for text, what suits it")
      ->check(atLeast(1));
  command.add_option("--accumulate", call.accumulate, "Batches to an update")->check(atLeast(1));
  command.add_option("--clip-norm", call.clip_norm, "The greatest norm of all gradients")
      ->check(atLeast(0));
  command
      .add_option("--memory-limit", call.memory_limit, "Of the arena, such as 500MB; costs time")
      ->transform(CLI::AsSizeValue(false));
  command.add_option("--precision", call.precision)
      ->check(CLI::IsMember({"float32", "bfloat16", "float16"}))
      ->capture_default_str();
  command.add_option("--optimizer-precision", call.optimizer_precision, "Of the optimizer's state")
      ->check(CLI::IsMember({"float32", "bfloat16", "int8"}))
      ->capture_default_str();
  command
      .add_option("--patience", call.patience, "Stop after this many epochs with no better result")
      ->check(atLeast(1));
  command.add_option("--monitor", call.monitor, "Save the best epoch by this, such as val_auc")
      ->type_name("METRIC");
  command.add_option("--seed", call.seed, "Of all that is random")
      ->check(atLeast(0))
      ->capture_default_str();
}

void addRankFlags(CLI::App& command, TrainCall& call) {
  command.option_defaults()->group("Under mpirun or srun");
  command.add_flag_function(
      "--distributed,!--no-distributed", [&call](int64_t count) { call.distributed = count > 0; },
      "Whether the processes share each batch; by default they do");
  command.add_flag("--shard-optimizer", call.shard_optimizer,
                   "Keep a part of the optimizer's state on each rank");
  command.add_flag("--sync-batch-norm", call.sync_batch_norm,
                   "Take batch statistics over all ranks");
}

void addRecordFlags(CLI::App& command, TrainCall& call) {
  command.option_defaults()->group("What is written");
  command
      .add_option("-o,--output", call.output,
                  "The trained model: a file, or a folder/ with its tokenizer")
      ->required()
      ->type_name("PATH");
  CLI::Option* checkpoint = addFile(command, "--checkpoint", call.checkpoint, "Written each epoch");
  command.add_option("--checkpoint-every", call.checkpoint_every, "And every so many steps")
      ->check(atLeast(1))
      ->needs(checkpoint);
  command
      .add_option_function<std::string>(
          "--resume", [&call](const std::string& path) { call.resume = path; },
          "Go on from a checkpoint, to --epochs in all")
      ->expected(0, 1)
      ->type_name("[FILE]");
  addFile(command, "--log", call.log, "A line of JSON an epoch");
  addFile(command, "--plot", call.plot, "The curves, as SVG");
}

}  // namespace

void addTrain(Program& app, TrainCall& call) {
  CLI::App& command = addCommand(app, "train", "Train a model, and save it", call);
  addSessionFlags(command, call);
  addTrainingData(command, call);
  addModelFlags(command, call);
  addMethodFlags(command, call);
  addRankFlags(command, call);
  addRecordFlags(command, call);
  command.footer(
      R"(Ctrl-C stops within a step, and saves a checkpoint and, unless it is tuned in place, the model.

Examples:
  regrad train model.onnx --data train.csv --target label --epochs 5 -o tuned.onnx
  regrad train resnet18.onnx --data photos --classes 3 --imagenet --flip --lr 1e-4 -o tuned.onnx
  regrad train smol-int4 --data chats.jsonl --lora -o tuned/
  regrad train hf://Xenova/all-MiniLM-L6-v2 --data reviews.csv -o classifier/
  regrad train cnn.onnx --data x=images-idx3-ubyte.gz --data target=labels-idx1-ubyte.gz \
      --scale 1/255 --optimizer sgd --lr 0.05 --momentum 0.9 --freeze 'conv1.*' -o tuned.onnx)");
}

}  // namespace regrad::cli
