#include "files.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "commands.hpp"
#include "regrad/data.hpp"
#include "regrad/error.hpp"
#include "regrad/sources.hpp"
#include "system.hpp"
#include "terminal.hpp"

namespace regrad::cli {

namespace fs = std::filesystem;

LocalSource localSource(const std::string& source, const Hooks& hooks) {
  if (!source.starts_with("hf://")) return {source, detail::note_on_source(source)};
  if (!hooks.download)
    throw NeedsPython(fmt::format("'{}' is on the Hugging Face Hub", source), "text");
  return hooks.download(source);
}

std::vector<DataFile> filesOf(const std::string& flag, const std::vector<std::string>& uses) {
  std::vector<DataFile> files;
  for (const std::string& use : uses) {
    const size_t equals = use.find('=');
    std::error_code ignored;
    if (equals == std::string::npos || fs::exists(use, ignored)) {  // as in lr=0.1/data.npz
      files.push_back({use});
    } else if (equals == 0 || equals + 1 == use.size()) {
      throw WrongCall(fmt::format("{}: expected FILE or NAME=FILE, not '{}'", flag, use));
    } else {
      files.push_back({use.substr(equals + 1), use.substr(0, equals)});
    }
  }
  return files;
}

GivenArrays::GivenArrays(std::string flag, const std::vector<std::string>& uses)
    : flag_(std::move(flag)) {
  for (const DataFile& file : filesOf(flag_, uses)) {
    if (file.name.empty()) {
      for (const auto& [name, array] : read_arrays(file.path)) add(name, array);
    } else {
      add(file.name, read_array(file.path));
      named_by_user_.insert(file.name);
    }
  }
}

void GivenArrays::add(const std::string& name, const Tensor& array) {
  if (!arrays_.emplace(name, array).second) {
    throw WrongCall(fmt::format("{} gives two arrays named '{}'", flag_, name));
  }
}

std::vector<std::string> GivenArrays::others(const std::vector<std::string>& used) const {
  std::vector<std::string> names;
  for (const auto& [name, array] : arrays_) {
    if (std::ranges::find(used, name) == used.end()) names.push_back(name);
  }
  return names;
}

void GivenArrays::reportUnused(const std::vector<std::string>& used) const {
  const std::vector<std::string> unused = others(used);
  for (const std::string& name : unused) {
    if (!namedByUser(name)) continue;
    throw Error(
        fmt::format("{} names '{}', but only {} can be used", flag_, name, quotedNames(used)));
  }
  if (!unused.empty()) note(fmt::format("{}: not using {}", flag_, quotedNames(unused)));
}

void GivenArrays::failMissing(const std::string& what, const std::string& remedy) const {
  throw Error(fmt::format("no array for {}: {} gives {}; {}", what, flag_, quotedNames(others({})),
                          remedy));
}

void checkWritable(const fs::path& path) {
  const auto refuse = [&](const char* reason) {
    throw Error(fmt::format("cannot write '{}': {}", path.string(), reason));
  };
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (fs::is_directory(status) || !path.has_filename()) refuse("expected the name of a file");
  if (fs::is_other(status)) return;  // such as /dev/null, which is written in place

  // A file is written under another name and renamed, so its folder must take new files.
  const std::error_code failure = tryNewFileIn(path.parent_path());
  if (failure == std::errc::no_such_file_or_directory) refuse("its folder does not exist");
  if (failure) refuse(failure.message().c_str());
}

void checkSavable(const fs::path& path, const Model& model) {
  if (!detail::saves_folder(model, path)) return checkWritable(path);
  std::error_code failure;
  fs::create_directories(path, failure);
  if (!failure) failure = tryNewFileIn(path);
  if (failure) throw Error(fmt::format("cannot write '{}': {}", path.string(), failure.message()));
}

void checkOutput(const std::string& flag, const fs::path& path, const Model& model,
                 const std::vector<std::string>& inputs, const std::string& role) {
  checkWritable(path);
  detail::FileUses uses;
  uses.reads(model);
  for (const DataFile& file : filesOf(role, inputs)) uses.reads(role, file.path);
  uses.writes(flag, path);
  uses.check();
}

RowWriter::Format formatOf(const std::string& path) {
  try {
    return RowWriter::format_of(path);
  } catch (const Error& error) {
    throw WrongCall(error.what());
  }
}

}  // namespace regrad::cli
