#include "model/sources/folders.hpp"

#include <algorithm>
#include <sstream>

#include "base/paths.hpp"
#include "ir/rewriter.hpp"
#include "model/cutting.hpp"
#include "model/model_access.hpp"
#include "model/sources/loading.hpp"
#include "model/sources/settings.hpp"
#include "onnx/edit/twins.hpp"
#include "onnx/format/source_files.hpp"
#include "onnx/lower/lower.hpp"
#include "regrad/sources.hpp"

namespace regrad {
namespace {

namespace fs = std::filesystem;

Tensor constantOf(const onnx::File& file, const std::string& name) {
  if (file.findInitializer(name) != nullptr) return file.initializer(name);
  Graph graph;
  RuleCounts counts;
  const auto cut = withOutputs(file, {name});
  const std::optional<Tensor> value =
      evaluate(onnx::lower(*cut, graph, {}, counts).tensors.at(name));
  require(value.has_value(), "'{}' is no longer a weight", name);
  return Tensor::copy_of(*value);
}

std::optional<Model> updated(const Model& twin, const Model& before, const Model& after) {
  const onnx::File& file = ModelAccess::file(after);
  const auto guarded = [](const Model& model, const auto& work) {
    return onnx::mappedFilesOf(ModelAccess::file(model).message()).guard(work);
  };
  const auto result = guarded(twin, [&] {
    return guarded(before, [&] {
      return onnx::withWeightsLike(ModelAccess::file(twin), ModelAccess::file(before), file,
                                   [&](const std::string& name) { return constantOf(file, name); });
    });
  });
  return result ? std::optional(ModelAccess::wrap(result).with_metadata(after.metadata()))
                : std::nullopt;
}

/// With "model.onnx" for one that is more than the files that it came from.
FolderLayout layoutToSave(const Model& model) {
  const std::optional<Provenance> origin = provenanceOf(model);
  if (!origin) return {"", "model.onnx"};
  FolderLayout layout = origin->layout;
  if (!model.parts().empty() && !isEncoderWithDecoder(model) &&
      onnx::sourceFilesOf(ModelAccess::file(model).message()).size() > 1)
    return {layout.folder, "model.onnx"};
  if (layout.model.extension() != ".onnx") layout.model = "model.onnx";
  if (isEncoderWithDecoder(model) && !layout.encoder)
    return {layout.folder, "decoder_model.onnx", "encoder_model.onnx"};
  return layout;
}

fs::path unmerged(const fs::path& file) {
  std::string name = file.filename().string();
  return file.parent_path() / name.erase(name.find("_merged"), std::string_view("_merged").size());
}

void writeText(const fs::path& path, std::span<const std::byte> bytes) {
  FileWriter file(path);
  file.write(bytes);
  file.commit();
}

std::vector<std::string> classesOf(const Model& model) {
  std::vector<std::string> classes;
  std::istringstream lines(model.metadata()["classes"]);
  for (std::string line; std::getline(lines, line);) classes.push_back(line);
  return classes;
}

}  // namespace

ModelFiles filesOf(const Model& model) {
  const FolderLayout layout = layoutToSave(model);
  const bool isPair = isEncoderWithDecoder(model);
  const Model main = isPair ? model.part(kDecoderPart).with_metadata(model.metadata()) : model;
  ModelFiles files;
  if (layout.encoder)
    files.models.emplace(*layout.encoder,
                         isPair ? model.part(kEncoderPart) : load(layout.folder / *layout.encoder));
  // A merged decoder that trained without its cache is a twin of what it has become.
  const bool isCut = exportOf(layout.model) == Export::merged && !main.op_counts().contains("If");
  std::vector<fs::path> twins = layout.twins;
  if (isCut) twins.push_back(layout.model);
  if (!twins.empty() && isFile(layout.folder / layout.model)) {
    const Model before = withoutCacheBranch(load(layout.folder / layout.model));
    for (const fs::path& name : twins) {
      const std::optional<Model> twin =
          updated(load(layout.folder / name), before, withoutCacheBranch(main));
      twin ? void(files.models.emplace(name, *twin))
           : files.leftOut.push_back(name.generic_string());
    }
  }
  if (!isCut || !files.models.contains(layout.model)) {
    const fs::path name = isCut ? unmerged(layout.model) : layout.model;
    files.models.insert_or_assign(name, main);
    std::erase(files.leftOut, name);
  }
  return files;
}

FolderNames namesIn(const fs::path& folder, const Model& model) {
  const FolderLayout layout = layoutToSave(model);
  FolderNames names;
  for (const fs::path& twin : layout.twins) names.models.push_back(twin.generic_string());
  names.models.push_back(layout.model.generic_string());
  if (layout.encoder) names.models.push_back(layout.encoder->generic_string());
  const std::optional<Provenance> provenance = provenanceOf(model);
  if (!provenance) return names;
  if (isSameFile(layout.folder, folder)) {
    require(
        provenance->isFolder,
        "cannot write '{}': the model's own file is in that folder; to tune it in place, name the "
        "file in both places, or the folder in both",
        folder.string());
    return names;
  }

  names.settings = settingsFilesIn(layout.folder);
  const auto requireOwn = [&](bool isOwn, const std::string& file) {
    require(isOwn, "cannot save to '{}': its '{}' belongs to another model; choose another folder",
            folder.string(), file);
  };
  const auto exists = [&](const std::string& name) { return isFile(folder / name); };
  const bool isEarlierSave =
      std::ranges::any_of(names.models, exists) ||
      (exportOf(layout.model) == Export::merged && isFile(folder / unmerged(layout.model)));
  for (const std::string& name : settingsFilesIn(folder)) {
    requireOwn(std::ranges::count(names.settings, name) > 0 &&
                   (isEarlierSave || std::ranges::equal(readFile(folder / name).span,
                                                        readFile(layout.folder / name).span)),
               name);
  }
  for (const std::string& other :
       layoutWith(folder, names.models, layout.model.generic_string()).others)
    requireOwn(false, other);
  return names;
}

std::vector<std::string> saveFolder(const Model& model, const fs::path& folder,
                                    FunctionRef<Model(const Model&)> edit) {
  const fs::path source = layoutToSave(model).folder;
  const FolderNames names = namesIn(folder, model);
  const ModelFiles files = filesOf(model);
  const auto placeOf = [&](const fs::path& name) {
    std::error_code error;
    fs::create_directories((folder / name).parent_path(), error);
    require(!error, "cannot make the folder '{}': {}", (folder / name).parent_path().string(),
            error.message());
    return folder / name;
  };
  for (const std::string& name : names.settings)
    writeText(placeOf(name), readFile(source / name).span);
  if (const std::vector<std::string> classes = classesOf(model);
      classes.size() > 1 && isFile(folder / "config.json")) {
    const std::string config = configWithClasses(folder / "config.json", classes);
    writeText(folder / "config.json", std::as_bytes(std::span(config)));
  }
  for (const auto& [name, one] : files.models) ModelAccess::file(edit(one)).save(placeOf(name));
  // An old one would be taken for this model's.
  for (const std::string& name : files.leftOut) fs::remove(folder / name);
  if (files.leftOut.empty()) return {};
  return {
      fmt::format("'{}' lacks {}, which cannot be given the new weights; the decoder there "
                  "generates the same without them, but more slowly",
                  folder.string(), quotedList(files.leftOut))};
}

bool detail::saves_folder(const Model& model, const fs::path& path) {
  std::error_code ignored;
  if (fs::exists(path, ignored)) return fs::is_directory(path, ignored);
  if (!path.has_filename()) return !path.empty();
  const std::optional<Provenance> origin =
      path.has_extension() ? std::nullopt : provenanceOf(model);
  return origin && origin->isFolder;
}

}  // namespace regrad
