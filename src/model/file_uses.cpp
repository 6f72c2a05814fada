#include <algorithm>

#include "base/error.hpp"
#include "base/paths.hpp"
#include "comm/votes.hpp"
#include "data/sources.hpp"
#include "model/model_access.hpp"
#include "model/sources/folders.hpp"
#include "onnx/format/external_data.hpp"
#include "regrad/files.hpp"
#include "regrad/sources.hpp"

namespace regrad::detail {
namespace {

namespace fs = std::filesystem;

/// The name that a save replaces: a link itself, and not what it leads to.
fs::path entryOf(const fs::path& path) {
  return resolved(path.parent_path() / ".") / path.filename();
}

bool isDevice(const fs::path& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

}  // namespace

void FileUses::reads(const Model& model) {
  for (const auto& files : onnx::sourceFilesOf(ModelAccess::file(model).message())) {
    reads_.push_back({"the model", files->model, files->model});
    for (const fs::path& path : files->externalData) {
      reads_.push_back({"the model's external data", path, files->model, true});
    }
  }
}

void FileUses::reads(const std::string& role, const fs::path& path) {
  reads_.push_back({role, path});
}

void FileUses::writes(const std::string& role, const fs::path& path) {
  writes_.push_back({role, path});
}

bool FileUses::saves(const std::string& role, const fs::path& path, const Model& model) {
  if (saves_folder(model, path)) {
    const FolderNames names = namesIn(path, model);
    for (const std::string& name : names.settings) writes(role, path / name);
    bool inPlace = false;
    for (const std::string& name : names.models) inPlace |= savesFile(role, path / name, model);
    return inPlace;
  }
  return savesFile(role, path, model);
}

bool FileUses::savesFile(const std::string& role, const fs::path& path, const Model& model) {
  writes_.push_back({role, path, path});
  const bool inPlace =
      std::ranges::any_of(reads_, [&](const Use& read) { return replaces(writes_.back(), read); });
  if (ModelAccess::file(model).message().size() > onnx::kProtobufLimit) {
    writes_.push_back({"the external data of " + role, onnx::dataPathOf(path), path, true});
  }
  return inPlace;
}

bool FileUses::replaces(const Use& written, const Use& read) {
  if (written.model.empty() || read.model.empty() ||
      written.is_external_data != read.is_external_data) {
    return false;
  }
  if (!read.is_external_data) return isSameFile(written.model, read.model);
  // A save under a second name of the model leaves the first as it was, in need of its data.
  const fs::path entry = entryOf(written.model);
  return entry == entryOf(read.model) || entry == resolved(read.model);
}

void FileUses::check() const {
  for (auto written = writes_.begin(); written != writes_.end(); ++written) {
    if (isDevice(written->path)) continue;
    const auto refuse = [&](const Use& other, std::string_view relation) {
      fail("cannot write {} to '{}': that file {} {} ('{}'); choose another name", written->role,
           written->path.string(), relation, other.role, other.path.string());
    };
    std::error_code ignored;
    for (const Use& read : reads_) {
      if (!fs::exists(written->path, ignored) || replaces(*written, read)) continue;
      if (fs::is_directory(read.path, ignored)) {
        if (data::holdsImage(read.path, written->path)) refuse(read, "is an image of");
      } else if (isSameFile(written->path, read.path)) {
        refuse(read, "is");
      }
    }
    for (auto earlier = writes_.begin(); earlier != written; ++earlier) {
      if (isSameFile(written->path, earlier->path)) refuse(*earlier, "is also to hold");
    }
  }
}

// A rank may leave a file to rank 0, by naming none.
void FileUses::check_on_all_ranks() const {
  comm::World& world = comm::World::joined();
  const comm::Ballots outputs = comm::vote(world, "the checking of files", [&] {
    check();
    std::string list;
    for (const Use& use : writes_) {
      list += fmt::format("{} to '{}'", use.role, resolved(use.path).string()) + '\0';
    }
    return comm::Ballot{list};
  });
  for (size_t rank = 1; rank < outputs.size(); ++rank) {
    for (std::string_view rest = outputs[rank].text; !rest.empty();) {
      const std::string_view output = rest.substr(0, rest.find('\0') + 1);
      require(outputs[0].text.find(output) != std::string::npos,
              "rank {} is to write {}, but rank 0 is not; ranks that train together make one "
              "model, which rank 0 writes, so give all the same files, or train apart with "
              "--no-distributed or distributed=False",
              rank, output.substr(0, output.size() - 1));
      rest.remove_prefix(output.size());
    }
  }
}

}  // namespace regrad::detail
