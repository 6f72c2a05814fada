#include "model/sources/layout.hpp"

#include <algorithm>
#include <regex>

#include "base/error.hpp"
#include "model/model_access.hpp"
#include "model/sources/settings.hpp"
#include "onnx/format/source_files.hpp"
#include "regrad/sources.hpp"

namespace regrad {
namespace {

namespace fs = std::filesystem;

/// What the files of one precision have in common: "onnx/*_fp16.onnx".
std::string precisionOf(const fs::path& file) {
  static const std::regex stem("^model|(encoder|decoder(_with_past)?)(_model)?(_merged)?");
  const std::string name = std::regex_replace(file.filename().string(), stem, "*",
                                              std::regex_constants::format_first_only);
  return (file.parent_path() / name).generic_string();
}

std::vector<std::string> modelsIn(const fs::path& folder) {
  std::vector<std::string> files;
  std::error_code ignored;
  for (const fs::path place : {"", "onnx"}) {
    for (const fs::path& file : fs::directory_iterator(folder / place / ".", ignored)) {
      if (file.extension() == ".onnx") files.push_back((place / file.filename()).generic_string());
    }
  }
  return files;
}

/// The first export of the plain precision, or of the only one.
std::string defaultAmong(const std::vector<std::string>& files, const std::string& name) {
  require(!files.empty(),
          "'{}' has no .onnx file; `optimum-cli export onnx` and ONNX Runtime GenAI's builder make "
          "one from other weights",
          name);
  for (const std::string& precision :
       {std::string("*.onnx"), std::string("onnx/*.onnx"), precisionOf(files[0])}) {
    std::vector<std::string> own;
    std::ranges::copy_if(files, std::back_inserter(own),
                         [&](const std::string& file) { return precisionOf(file) == precision; });
    if (own.size() == files.size() || (!own.empty() && precision.ends_with("*.onnx")))
      return std::ranges::min(own, {}, [](const std::string& file) { return exportOf(file); });
  }
  fail("'{}' has the models {}; name one, as in '{}'", name, quotedList(files),
       (fs::path(name) / files[0]).string());
}

FolderLayout chosen(const fs::path& folder, std::vector<std::string> files, std::string wanted,
                    const std::string& name) {
  std::erase_if(files, [](const std::string& file) {
    return !file.ends_with(".onnx") || fs::path(file).filename().string().starts_with('.');
  });
  std::ranges::sort(files);
  files.erase(std::unique(files.begin(), files.end()), files.end());
  if (wanted.empty()) wanted = decoderNamedIn(folder);
  FolderLayout layout{folder, wanted.empty() ? defaultAmong(files, name) : wanted};
  const auto isDecoder = [](const fs::path& file) {
    return exportOf(file) != Export::whole && exportOf(file) != Export::encoder;
  };
  for (const std::string& file : files) {
    if (file == layout.model) continue;
    const bool isAlike = isDecoder(layout.model) && precisionOf(file) == precisionOf(layout.model);
    if (isAlike && isDecoder(file)) {
      layout.twins.emplace_back(file);
    } else if (isAlike && exportOf(file) == Export::encoder) {
      layout.encoder = file;
    } else {
      layout.others.push_back(file);
    }
  }
  return layout;
}

FolderLayout layoutAround(const fs::path& file) {
  fs::path folder = file.parent_path(), name = file.filename();
  if (folder.filename() == "onnx" && settingsFilesIn(folder).empty()) {
    name = "onnx" / name;
    folder = folder.parent_path();
  }
  return layoutWith(folder, {}, name.generic_string());
}

std::string noteOn(const FolderLayout& layout, const std::string& name) {
  if (layout.others.empty()) return "";
  return fmt::format(
      "'{}' has several models, and '{}' is taken; for another of {}, name it as in '{}'", name,
      layout.model.string(), quotedList(layout.others),
      (fs::path(name) / layout.others[0]).string());
}

}  // namespace

Export exportOf(const fs::path& file) {
  const std::string name = file.filename().string();
  const auto has = [&](const char* word) { return name.find(word) != std::string::npos; };
  if (name.starts_with("model") || !(has("decoder") || has("encoder"))) return Export::whole;
  if (!has("decoder")) return Export::encoder;
  return has("_with_past") ? Export::withPast : has("_merged") ? Export::merged : Export::decoder;
}

FolderLayout layoutWith(const fs::path& folder, std::vector<std::string> files,
                        std::string wanted) {
  std::ranges::copy(modelsIn(folder), std::back_inserter(files));
  return chosen(folder, std::move(files), std::move(wanted), folder.string());
}

FolderLayout layoutOf(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored) ? layoutWith(path, {}) : layoutAround(path);
}

std::optional<Provenance> provenanceOf(const Model& model) {
  return provenanceOf(ModelAccess::file(model));
}

std::optional<Provenance> provenanceOf(const onnx::File& file) {
  const auto all = onnx::sourceFilesOf(file.message());
  if (all.empty()) return std::nullopt;
  const auto& files = std::ranges::min(
      all, {}, [](const auto& one) { return exportOf(one->model) == Export::encoder; });
  return Provenance{layoutAround(files->model), files->isOfFolder};
}

bool isFile(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

std::vector<std::string> settingsFilesIn(const fs::path& folder) {
  std::vector<std::string> names = detail::settings_files();
  std::erase_if(names, [&](const std::string& name) { return !isFile(folder / name); });
  return names;
}

// A list, since the user's own files may lie beside a model.
const std::vector<std::string>& detail::settings_files() {
  static const std::vector<std::string> names = {"config.json",
                                                 "generation_config.json",
                                                 "genai_config.json",
                                                 "preprocessor_config.json",
                                                 "processor_config.json",
                                                 "tokenizer.json",
                                                 "tokenizer_config.json",
                                                 "special_tokens_map.json",
                                                 "added_tokens.json",
                                                 "chat_template.jinja",
                                                 "chat_template.json",
                                                 "vocab.json",
                                                 "vocab.txt",
                                                 "merges.txt",
                                                 "normalizer.json",
                                                 "tokenizer.model",
                                                 "spiece.model",
                                                 "sentencepiece.bpe.model",
                                                 "spm.model",
                                                 "source.spm",
                                                 "target.spm",
                                                 "modules.json",
                                                 "sentence_bert_config.json",
                                                 "config_sentence_transformers.json",
                                                 "1_Pooling/config.json"};
  return names;
}

detail::SourceChoice detail::choose_in_source(const fs::path& folder,
                                              const std::vector<std::string>& files,
                                              const std::string& wanted, const std::string& name) {
  const FolderLayout layout = chosen(folder, files, wanted, name);
  SourceChoice choice{{layout.model.generic_string()}, wanted.empty() ? noteOn(layout, name) : ""};
  for (const fs::path& twin : layout.twins) choice.files.push_back(twin.generic_string());
  if (layout.encoder) choice.files.push_back(layout.encoder->generic_string());
  return choice;
}

std::string detail::note_on_source(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored) ? noteOn(layoutOf(path), path.string()) : "";
}

}  // namespace regrad
