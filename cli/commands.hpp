#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "command.hpp"

// What each subcommand is told. The flags are declared apart, so that few files compile CLI11.

namespace regrad::cli {

/// Flags that make no sense, whatever the data: exit status 2.
class WrongCall : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A call that a hook is missing for. Its text says why it needs one.
class NeedsPython : public std::runtime_error {
 public:
  NeedsPython(const std::string& reason, const std::string& extra)
      : std::runtime_error(reason + ", which needs Regrad's Python package: pip install 'regrad[" +
                           extra + "]'") {}
};

/// Downloads a model of the Hugging Face Hub.
LocalSource localSource(const std::string& source, const Hooks& hooks);

struct InfoCall {
  std::string model;
  bool json = false;
};

/// What the subcommands that start a session share.
struct SessionCall {
  std::string model;
  std::optional<double> scale;
  std::optional<int> threads;
  std::string device = "cpu";
  const Hooks* hooks = nullptr;
  bool json = false;
};

struct RunCall : SessionCall {
  std::vector<std::string> inputs;
  std::vector<std::string> anchors;
  std::optional<std::string> output;
};

struct PatternsCall {
  bool json = false;
};

void execute(const GenerateCall& call, const Hooks& hooks);
void execute(const InfoCall& call);
void execute(const RunCall& call);
void execute(const PatternsCall& call);

}  // namespace regrad::cli
