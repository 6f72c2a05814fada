#include "command.hpp"

#include <algorithm>
#include <cstdio>
#include <new>

#include "derivative_calls.hpp"
#include "flags.hpp"
#include "probe.hpp"
#include "quantize.hpp"
#include "regrad/regrad.hpp"
#include "system.hpp"
#include "terminal.hpp"

namespace regrad::cli {
namespace {

constexpr int kFailure = 1, kWrongCall = 2;

void addInfo(Program& app, InfoCall& call) {
  addCommand(app, "info", "Show a model's inputs, outputs, ops and what would train", call)
      .footer("Example:\n  regrad info model.onnx");
}

void addRun(Program& app, RunCall& call) {
  CLI::App& command = addCommand(app, "run", "Run a model once, on all of its inputs", call);
  addRepeated(command, "-i,--input", "[NAME=]FILE", call.inputs,
              "An npy, npz or IDX file, a table or an image");
  command.add_option("-o,--output", call.output, "A .npz, .npy, .csv or .jsonl file")
      ->type_name("FILE");
  addRepeated(command, "--anchor", "NAME", call.anchors, "A tensor to return beside the outputs");
  addSessionFlags(command, call);
  command.footer(R"(Examples:
  regrad run model.onnx --input x=x.npy --output out.npz
  regrad run model.onnx --input feed.npz --json)");
}

void addGrad(Program& app, GradCall& call) {
  CLI::App& command = addCommand(app, "grad", "Save a model with its derivatives", call);
  command.add_option("--of", call.of, "A tensor; by default, the only output")->type_name("NAME");
  addRepeated(command, "--wrt", "NAME", call.wrt, "A tensor; by default, each floating input");
  command.add_option("--kind", call.kind, "grad, vjp, jvp, hvp, jacobian or hessian")
      ->check(CLI::IsMember({"grad", "vjp", "jvp", "hvp", "jacobian", "hessian"}).description(""))
      ->capture_default_str();
  command.add_option("--batch-axis", call.batch_axis, "A jacobian or hessian for each sample");
  command.add_option("--opset", call.opset, "By default, the model's, raised where it must be");
  command.add_option("-o,--output", call.output, "An ONNX file")->required()->type_name("FILE");
  command.footer(R"(Examples:
  regrad grad model.onnx --of y --wrt x -o gradient.onnx
  regrad grad model.onnx --kind jacobian --batch-axis 0 -o jacobian.onnx)");
}

void addQuantize(Program& app, QuantizeCall& call) {
  CLI::App& command = addCommand(app, "quantize", "Save a model with 4-bit or 8-bit weights", call);
  command.add_option("--bits", call.bits, "4 or 8")->capture_default_str();
  command.add_option("--block", call.block, "Inputs that share a scale")->capture_default_str();
  command.add_option("--accuracy-level", call.accuracy_level, "4 allows faster, 8-bit arithmetic");
  command.add_option("-o,--output", call.output, "Where to save it")->required()->type_name("PATH");
  command.footer("Example:\n  regrad quantize model.onnx -o model_q4.onnx");
}

void addMerge(Program& app, MergeCall& call) {
  CLI::App& command = addCommand(app, "merge", "Save a model with a LoRA adapter in it", call);
  command.add_option("--adapter", call.adapter, "A file of Regrad's, or a folder of PEFT's")
      ->required()
      ->type_name("PATH");
  command.add_flag("--requantize", call.requantize, "Merge into 4-bit weights too, by rounding");
  command.add_option("-o,--output", call.output, "Where to save it")->required()->type_name("PATH");
  command.footer("Example:\n  regrad merge model.onnx --adapter adapter/ -o tuned.onnx");
}

void addCheck(Program& app, CheckCall& call) {
  CLI::App& command = addCommand(
      app, "check", "Compare gradients with finite differences, and cpu with reference", call);
  addRepeated(command, "-i,--input", "[NAME=]FILE", call.inputs, "By default, made up");
  addRepeated(command, "--wrt", "NAME", call.wrt, "By default, each floating input and weight");
  addSessionFlags(command, call);
  command.footer("Example:\n  regrad check model.onnx --input x=x.npy");
}

void addProbeFlags(CLI::App& command, ProbeCall& call) {
  command.add_flag("--train", call.train, "Of a training step");
  addRepeated(command, "-i,--input", "[NAME=]FILE", call.inputs, "By default, made up");
  addRepeated(command, "--size", "AXIS=SIZE", call.sizes, "Of a dynamic axis; by default, 1");
  command.add_option("--patterns", call.patterns, "minimal, default or all")
      ->check(CLI::IsMember({"minimal", "default", "all"}).description(""))
      ->capture_default_str();
  addSessionFlags(command, call);
}

void addProfile(Program& app, ProfileCall& call) {
  CLI::App& command = addCommand(app, "profile", "Show the time and memory of each node", call);
  addProbeFlags(command, call);
  command.add_option("--trace", call.trace, "A JSON file for Perfetto")->type_name("FILE");
  command.add_option("--runs", call.runs, "By default, for a second")->check(atLeast(1));
  command.add_option("--top", call.top, "The rows to show")
      ->check(atLeast(1))
      ->capture_default_str();
  command.add_flag("--kernels", call.kernels, "A row for each kind of kernel, not each node");
  command.footer(R"(Examples:
  regrad profile model.onnx --size batch=32
  regrad profile model.onnx --train --input x=x.npy --trace trace.json)");
}

void addGraph(Program& app, GraphCall& call) {
  CLI::App& command = addCommand(app, "graph", "Show the graph of primitives that runs", call);
  addProbeFlags(command, call);
  command.add_flag("--dot", call.dot, "For Graphviz");
  command.footer(R"(Examples:
  regrad graph model.onnx --patterns minimal   # before the optional patterns
  regrad graph model.onnx --train --dot | dot -Tsvg -o step.svg)");
}

void addPatterns(Program& app, PatternsCall& call) {
  addCommand(app, "patterns", "List the named rules that rewrite a graph", call)
      .footer("Example:\n  regrad patterns | grep Grad");
}

/// The letters that differ, once the common start and end are taken away.
size_t mismatch(std::string_view a, std::string_view b) {
  const auto [restA, restB] = std::ranges::mismatch(a, b);
  const auto [endA, endB] = std::mismatch(a.rbegin(), std::make_reverse_iterator(restA), b.rbegin(),
                                          std::make_reverse_iterator(restB));
  return std::max(endA.base() - restA, endB.base() - restB);
}

/// Names the subcommand or flag that is nearest to a word which `app` did not understand.
std::string suggestion(const CLI::App& app) {
  std::vector<std::string> names;
  if (app.get_subcommands().empty()) {
    for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  }
  const CLI::App& command = app.get_subcommands().empty() ? app : *app.get_subcommands()[0];
  for (const CLI::Option* flag : command.get_options()) {
    for (const std::string& name : flag->get_lnames()) names.push_back("--" + name);
  }
  for (const std::string& argument : app.remaining(true)) {
    const std::string word = argument.substr(0, argument.find('='));
    const auto distance = [&](const std::string& name) { return mismatch(word, name); };
    const std::string nearest = std::ranges::min(names, {}, distance);
    if (distance(nearest) <= 2) return fmt::format("\nFor '{}', did you mean '{}'?", word, nearest);
  }
  return "";
}

void parseAndExecute(const std::vector<std::string>& arguments, const Hooks& hooks) {
  Program app(hooks);
  app.set_version_flag("--version", fmt::format("regrad {}", version()));
  app.require_subcommand(0, 1);  // with a minimum, CLI11 would not name a mistyped subcommand
  app.get_formatter()->column_width(34);

  InfoCall info;
  RunCall run;
  TrainCall train;
  PredictCall predict;
  EvaluateCall evaluate;
  GenerateCall generate;
  GradCall grad;
  QuantizeCall quantize;
  MergeCall merge;
  CheckCall check;
  ProfileCall profile;
  GraphCall graph;
  PatternsCall patterns;
  addInfo(app, info);
  addTrain(app, train);
  addPredict(app, predict);
  addEvaluate(app, evaluate);
  addGenerate(app, generate);
  addRun(app, run);
  addGrad(app, grad);
  addQuantize(app, quantize);
  addMerge(app, merge);
  addCheck(app, check);
  addProfile(app, profile);
  addGraph(app, graph);
  addPatterns(app, patterns);
  app.footer(R"(Examples:
  regrad info model.onnx
  regrad train model.onnx --data train.csv --epochs 5 -o tuned.onnx
  regrad predict tuned.onnx new.csv -o labels.csv
  regrad train hf://owner/name --data chats.jsonl --lora -o tuned/
  regrad generate tuned --prompt Hello
  regrad run tuned.onnx --input x=x.npy --output out.npz

`regrad SUBCOMMAND --help` lists a subcommand's flags.)");

  try {
    app.parse(std::vector(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::Success& request) {  // --help or --version
    app.exit(request);
    return;
  } catch (const CLI::ParseError& error) {
    throw WrongCall(error.what() + suggestion(app));
  }
  if (app.get_subcommands().empty())
    throw WrongCall(
        "expected info, train, predict, evaluate, generate, run, grad, quantize, merge, check, "
        "profile, "
        "graph or patterns");
}

}  // namespace

int runCommand(const std::vector<std::string>& arguments, const Hooks& hooks) {
  reserveStandardStreams();
  try {
    parseAndExecute(arguments, hooks);
    if (std::fflush(stdout) != 0) throw Error("cannot write to standard output");
    return 0;
  } catch (const WrongCall& error) {
    note(fmt::format("error: {}\nRun with --help for the flags and examples.", error.what()));
    return kWrongCall;
  } catch (const NeedsPython& need) {
    const std::string refusal = fmt::format("error: {}", need.what());
    handOverToPython(arguments, harmless(refusal));
    note(refusal);
  } catch (const std::bad_alloc&) {
    note("error: out of memory");
  } catch (const std::exception& error) {
    note(fmt::format("error: {}", error.what()));
  }
  return kFailure;
}

}  // namespace regrad::cli
