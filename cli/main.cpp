#include <fmt/core.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cmath>
#include <cstdio>
#include <new>

#include "commands.hpp"
#include "regrad/regrad.hpp"
#include "terminal.hpp"

namespace regrad::cli {
namespace {

constexpr int kFailure = 1, kWrongCall = 2;

CLI::Validator atLeast(int lowest) {
  const auto check = [lowest](const std::string& text) {
    double number = 0;
    if (CLI::detail::lexical_cast(text, number) && std::isfinite(number) && number >= lowest) {
      return std::string();
    }
    return fmt::format("expected a number of at least {}, not '{}'", lowest, text);
  };
  return {check, ""};
}

/// A number, or a fraction such as 1/255.
double parseScale(const std::string& text) {
  const size_t slash = text.find('/');
  double above = 0, below = 1;
  if (!CLI::detail::lexical_cast(text.substr(0, slash), above) ||
      (slash != std::string::npos && !CLI::detail::lexical_cast(text.substr(slash + 1), below)) ||
      !std::isfinite(above / below)) {
    throw WrongCall("--scale: expected a number or a fraction such as 1/255, not '" + text + "'");
  }
  return above / below;
}

/// A flag that takes one value each time, so that it cannot swallow MODEL.
CLI::Option* addRepeated(CLI::App& command, const std::string& flag, const std::string& value,
                         std::vector<std::string>& values, const std::string& help) {
  return command.add_option(flag, values, help)->allow_extra_args(false)->type_name(value);
}

template <class Call>
CLI::App& addCommand(CLI::App& app, const std::string& name, const std::string& help, Call& call) {
  CLI::App& command = *app.add_subcommand(name, help);
  if constexpr (requires { call.model; }) {
    command.add_option("MODEL", call.model, "An ONNX file")->required()->type_name("");
  }
  command.add_flag("--json", call.json, "Print the result as JSON");
  command.callback([&call] { execute(call); });
  return command;
}

void addSessionFlags(CLI::App& command, SessionCall& call) {
  command
      .add_option_function<std::string>(
          "--scale", [&call](const std::string& text) { call.scale = parseScale(text); },
          "Multiply floating inputs by this, such as 1/255")
      ->type_name("FACTOR");
  command.add_option("--threads", call.threads, "By default, all cores")->check(atLeast(1));
  command.add_option("--device", call.device, "cpu, or reference for plain loops")
      ->capture_default_str();
}

void addInfo(CLI::App& app, InfoCall& call) {
  addCommand(app, "info", "Show a model's inputs, outputs, ops and what would train", call)
      .footer("Example:\n  regrad info model.onnx");
}

void addRun(CLI::App& app, RunCall& call) {
  CLI::App& command = addCommand(app, "run", "Run a model on arrays in files", call);
  addRepeated(command, "-i,--input", "[NAME=]FILE", call.inputs, "An npy, npz or IDX file");
  command.add_option("-o,--output", call.output, "An npz file, or npy for one result")
      ->type_name("FILE");
  addRepeated(command, "--anchor", "NAME", call.anchors, "A tensor to return beside the outputs");
  addSessionFlags(command, call);
  command.footer(R"(Examples:
  regrad run model.onnx --input x=x.npy --output out.npz
  regrad run model.onnx --input feed.npz --json)");
}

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

void addPatterns(CLI::App& app, PatternsCall& call) {
  addCommand(app, "patterns", "List the named rules that rewrite a graph", call)
      .footer("Example:\n  regrad patterns | grep Grad");
}

void parseAndExecute(int argc, char** argv) {
  CLI::App app("Train, differentiate and run ONNX models.", "regrad");
  app.set_version_flag("--version", fmt::format("regrad {}", version()));
  app.require_subcommand(0, 1);  // with a minimum, CLI11 would not name a mistyped subcommand
  app.get_formatter()->column_width(34);

  InfoCall info;
  RunCall run;
  TrainCall train;
  PatternsCall patterns;
  addInfo(app, info);
  addRun(app, run);
  addTrain(app, train);
  addPatterns(app, patterns);
  app.footer(R"(Examples:
  regrad info model.onnx
  regrad train model.onnx --data train.npz --epochs 5 -o tuned.onnx
  regrad run tuned.onnx --input x=x.npy --output out.npz

`regrad SUBCOMMAND --help` lists a subcommand's flags.)");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {  // --help or --version
    app.exit(request);
    return;
  } catch (const CLI::ParseError& error) {
    throw WrongCall(error.what());
  }
  if (app.get_subcommands().empty()) throw WrongCall("expected info, run, train or patterns");
}

int exitStatus(int argc, char** argv) {
  try {
    parseAndExecute(argc, argv);
    if (std::fflush(stdout) != 0) throw Error("cannot write to standard output");
    return 0;
  } catch (const WrongCall& error) {
    note(fmt::format("error: {}\nRun with --help for the flags and examples.", error.what()));
    return kWrongCall;
  } catch (const std::bad_alloc&) {
    note("error: out of memory");
  } catch (const std::exception& error) {
    note(fmt::format("error: {}", error.what()));
  }
  return kFailure;
}

}  // namespace
}  // namespace regrad::cli

int main(int argc, char** argv) { return regrad::cli::exitStatus(argc, argv); }
