// The command, with its hooks filled from the package.

#include "../../cli/command.hpp"

#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "text.hpp"

namespace regrad::python {
namespace {

DataFrame readParquet(const std::filesystem::path& path) {
  return callingPython([&] {
    return nb::cast<DataFrame>(
        nb::module_::import_("regrad._frames").attr("read_parquet")(path.string()));
  });
}

cli::LocalSource download(const std::string& source) {
  return callingPython([&] {
    const nb::object found = nb::module_::import_("regrad._sources").attr("download")(source);
    return std::make_from_tuple<cli::LocalSource>(
        nb::cast<std::pair<std::string, std::string>>(found));
  });
}

void generateText(const cli::GenerateCall& call,
                  const std::function<void(const std::string&)>& print) {
  using namespace nb::literals;
  callingPython([&] {
    const GenerateOptions& sampling = call.sampling;
    nb::module_::import_("regrad._chat")
        .attr("run")(call.model, call.prompt, print, "system"_a = call.system,
                     "as_json"_a = call.json, "threads"_a = call.threads, "device"_a = call.device,
                     "raw"_a = call.raw, "stop"_a = call.stop, "max_tokens"_a = sampling.max_tokens,
                     "temperature"_a = sampling.temperature, "top_p"_a = sampling.top_p,
                     "top_k"_a = sampling.top_k, "seed"_a = sampling.seed,
                     "repetition_penalty"_a = sampling.repetition_penalty);
  });
}

}  // namespace

void bindCommand(nb::module_& module) {
  module.def("run_command", [](const std::vector<std::string>& arguments) {
    // The library calls a tokenizer, and lets go of it, on any thread.
    const nb::gil_scoped_release release;
    return cli::runCommand(arguments, {readParquet, download, openTokenizer, generateText});
  });
}

}  // namespace regrad::python
