#include <cstdio>

#include "flags.hpp"
#include "system.hpp"

namespace regrad::cli {
namespace {

/// A terminal would obey control characters in a reply.
void printReply(std::string_view text) {
  for (const bool escapes = outputIsTerminal(); !text.empty();) {
    const std::string_view run = text.substr(0, text.find_first_of("\n\t"));
    fmt::print("{}{}", escapes ? harmless(run) : std::string(run), text.substr(run.size(), 1));
    text.remove_prefix(std::min(run.size() + 1, text.size()));
  }
  std::fflush(stdout);
}

}  // namespace

void addGenerate(Program& app, GenerateCall& call) {
  CLI::App& command =
      addCommand(app, "generate", "Generate text from a language model, or chat with it", call);
  command
      .add_option("-p,--prompt", call.prompt, "By default standard input; on a terminal, a chat")
      ->type_name("TEXT");
  CLI::Option* system =
      command.add_option("--system", call.system, "A system message")->type_name("TEXT");
  command.add_flag("--raw", call.raw, "No chat template; the prompt may spell special tokens")
      ->excludes(system);
  GenerateOptions& sampling = call.sampling;
  command.add_option("--max-tokens", sampling.max_tokens, "Of a reply")
      ->check(atLeast(0))
      ->capture_default_str();
  command.add_option("--temperature", sampling.temperature, "0 is greedy; by default the folder's")
      ->check(atLeast(0));
  command.add_option("--top-p", sampling.top_p, "By default the folder's")->check(atLeast(0));
  command.add_option("--top-k", sampling.top_k, "By default the folder's")->check(atLeast(0));
  command
      .add_option("--repetition-penalty", sampling.repetition_penalty, "By default the folder's")
      ->check(atLeast(0));
  command.add_option("--seed", sampling.seed)->check(atLeast(0))->capture_default_str();
  addRepeated(command, "--stop", "TEXT", call.stop, "End a reply before this");
  addDeviceFlags(command, call);
  command.footer(R"(Examples:
  regrad generate tuned --prompt "Where is the treasure?"
  regrad generate tuned --temperature 0.7   # a chat, which Ctrl-D ends)");
}

void execute(const GenerateCall& call, const Hooks& hooks) {
  if (!hooks.generate) throw NeedsPython("generating text takes a tokenizer", "text");
  GenerateCall local = call;
  const LocalSource source = localSource(call.model, hooks);
  if (!source.note.empty()) note(source.note);
  local.model = source.path;
  hooks.generate(local, printReply);
}

}  // namespace regrad::cli
