#include "generate/source.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/function_ref.hpp"
#include "base/paths.hpp"
#include "model/sources/folders.hpp"
#include "model/sources/loading.hpp"

namespace regrad::generate {
namespace {

namespace fs = std::filesystem;

/// From the files of one model. Unless the user has named a decoder, it takes one with a cache.
Source sourceAmong(const std::vector<fs::path>& files, std::optional<fs::path> named,
                   const std::optional<fs::path>& folder,
                   FunctionRef<Model(const fs::path&)> open) {
  const auto find = [&](Export kind) {
    const auto file = std::ranges::find(files, kind, exportOf);
    return file != files.end() ? std::optional(*file) : std::nullopt;
  };
  const auto openAny = [&](Export kind) {
    const std::optional<fs::path> file = find(kind);
    return file ? std::optional(open(*file)) : std::nullopt;
  };
  for (const Export kind : {Export::merged, Export::withPast, Export::decoder}) {
    if (!named) named = find(kind);
  }
  const fs::path decoder = named.value_or(files[0]);
  return {open(decoder),
          exportOf(decoder) == Export::withPast ? openAny(Export::decoder) : std::nullopt,
          files.size() > 1 ? openAny(Export::encoder) : std::nullopt,
          folder ? settingsIn(*folder) : Settings(), folder};
}

}  // namespace

Source readSource(const fs::path& path) {
  requireLocal(path);
  const FolderLayout layout = layoutOf(path);
  std::vector<fs::path> files = layout.twins;
  files.push_back(layout.model);
  if (layout.encoder) files.push_back(*layout.encoder);
  std::error_code ignored;
  return sourceAmong(files,
                     is_directory(path, ignored) ? std::nullopt : std::optional(layout.model),
                     absolutePath(layout.folder / "."),
                     [&](const fs::path& name) { return load(layout.folder / name); });
}

Source sourceOf(const Model& model) {
  const std::optional<Provenance> origin = provenanceOf(model);
  const ModelFiles all = filesOf(model);
  std::vector<fs::path> files;
  files.reserve(all.models.size());
  for (const auto& [name, one] : all.models) files.push_back(name);
  return sourceAmong(files, std::nullopt,
                     origin ? std::optional(origin->layout.folder) : std::nullopt,
                     [&](const fs::path& name) { return all.models.at(name); });
}

}  // namespace regrad::generate
