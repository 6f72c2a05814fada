#pragma once

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <cmath>

#include "commands.hpp"
#include "terminal.hpp"
#include "train_call.hpp"

// What the declarations of all subcommands' flags share.

namespace regrad::cli {

inline CLI::Validator atLeast(int lowest) {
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
inline double parseScale(const std::string& text) {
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
inline CLI::Option* addRepeated(CLI::App& command, const std::string& flag,
                                const std::string& value, std::vector<std::string>& values,
                                const std::string& help) {
  return command.add_option(flag, values, help)->allow_extra_args(false)->type_name(value);
}

/// A flag whose values may be repeated, or joined by commas.
template <class T>
CLI::Option* addList(CLI::App& command, const std::string& flag, const std::string& value,
                     std::vector<T>& values, const std::string& help) {
  return command.add_option(flag, values, help)
      ->allow_extra_args(false)
      ->delimiter(',')
      ->type_name(value);
}

inline CLI::Option* addFile(CLI::App& command, const std::string& flag,
                            std::optional<std::string>& path, const std::string& help) {
  return command.add_option(flag, path, help)->type_name("FILE");
}

struct Program : CLI::App {
  explicit Program(const Hooks& given)
      : CLI::App("Train, differentiate and run ONNX models.", "regrad"), hooks(given) {}
  const Hooks& hooks;
};

/// With its model on this machine.
template <class Call>
void executeLocally(Call call, const Hooks& hooks) {
  if constexpr (requires { call.hooks; }) call.hooks = &hooks;
  if constexpr (requires { call.model; }) {
    const LocalSource source = localSource(call.model, hooks);
    call.model = source.path;
    if constexpr (requires { call.source_note; }) {
      call.source_note = source.note;
    } else if (!source.note.empty()) {
      note(source.note);
    }
  }
  execute(call);
}
inline void executeLocally(const GenerateCall& call, const Hooks& hooks) { execute(call, hooks); }

template <class Call>
CLI::App& addCommand(Program& app, const std::string& name, const std::string& help, Call& call) {
  CLI::App& command = *app.add_subcommand(name, help);
  if constexpr (requires { call.model; }) {
    command.add_option("MODEL", call.model, "An ONNX file, a folder, or hf://owner/name")
        ->required()
        ->type_name("");
  }
  command.add_flag("--json", call.json, "Print the result as JSON");
  command.callback([&call, &app] { executeLocally(call, app.hooks); });
  return command;
}

void addDeviceFlags(CLI::App& command, auto& call) {
  command.add_option("--threads", call.threads, "By default, all cores")->check(atLeast(1));
  command.add_option("--device", call.device, "cpu, cuda, cuda:1, or reference for plain loops")
      ->capture_default_str();
}

inline void addSessionFlags(CLI::App& command, SessionCall& call) {
  command
      .add_option_function<std::string>(
          "--scale", [&call](const std::string& text) { call.scale = parseScale(text); },
          "Multiply floating inputs by this, such as 1/255")
      ->type_name("FACTOR");
  addDeviceFlags(command, call);
}

constexpr const char* kDataFormats =
    "CSV, TSV, Parquet, JSON Lines, npy, npz, safetensors, IDX or a folder of images";
void addTargetFlags(CLI::App& command, DataCall& call);
void addLossFlags(CLI::App& command, DataCall& call);
/// Those for tables, for text and for images.
void addReadingFlags(CLI::App& command, DatasetOptions& options);

void addGenerate(Program& app, GenerateCall& call);
void addTrain(Program& app, TrainCall& call);
void addPredict(Program& app, PredictCall& call);
void addEvaluate(Program& app, EvaluateCall& call);

}  // namespace regrad::cli
