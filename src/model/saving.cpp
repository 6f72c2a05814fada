#include "model/saving.hpp"

#include "autodiff/reverse.hpp"
#include "base/paths.hpp"
#include "model/model_access.hpp"
#include "model/sources/folders.hpp"
#include "onnx/export/standard.hpp"
#include "onnx/format/external_data.hpp"
#include "onnx/format/parts.hpp"
#include "onnx/format/source_files.hpp"
#include "onnx/lower/requests.hpp"
#include "patterns/tables.hpp"
#include "regrad/sources.hpp"

namespace regrad {
namespace {

/// Of the patterns, those alone that remove nodes: the others suit our own kernels, or fold
/// weights.
Values differentiate(const Values& lowered) {
  std::vector<Pattern> tidying = rewrites::algebra();
  std::erase_if(tidying, [](const Pattern& pattern) {
    return pattern.name != "OpToIdentity" && !pattern.name.starts_with("Merge");
  });
  RuleCounts counts;
  std::vector<std::string> warnings;
  const Values values =
      autodiff::resolveGradients(lowered, counts, warnings, autodiff::Sizes::guessed);
  return values.empty() ? values
                        : Rewriter(values[0].graph(), PatternSet(tidying).rule(counts))(values);
}

}  // namespace

Model inStandardOps(const Model& model, std::optional<int64_t> opset) {
  const onnx::File& file = ModelAccess::file(model);
  const auto own = file.opsets().find("");
  const bool converts = opset && (own == file.opsets().end() || own->second != *opset);
  if (!converts && !onnx::hasRequests(file) && !onnx::hasOwnOpsets(file.graph())) return model;
  try {
    return ModelAccess::wrap(onnx::mappedFilesOf(file.message()).guard([&] {
      return onnx::inStandardOps(file, opset, differentiate);
    }));
  } catch (const Error& error) {
    fail("cannot write the model in standard ops{}: {}",
         opset ? fmt::format(" of opset {}", *opset) : "", error.what());
  }
}

namespace {

std::vector<std::string> saveEdited(const Model& model, const std::filesystem::path& path,
                                    detail::FileUses uses, FunctionRef<Model(const Model&)> edit) {
  const bool isFolder = detail::saves_folder(model, path);
  const Model whole = isFolder ? model : edit(model);
  uses.saves("the model", path, whole);
  uses.check();
  if (isFolder) return saveFolder(model, path, edit);
  ModelAccess::file(whole).save(path);
  return {};
}

}  // namespace

std::vector<std::string> saveModel(const Model& model, const std::filesystem::path& path,
                                   detail::FileUses uses, std::optional<int64_t> opset) {
  return saveEdited(model, path, std::move(uses),
                    [&](const Model& one) { return inStandardOps(one, opset); });
}

void detail::save_edited(const Model& model, const std::filesystem::path& path,
                         const std::function<Model(const Model&)>& edit) {
  FileUses uses;
  uses.reads(model);
  saveEdited(model, path, std::move(uses),
             [&](const Model& one) { return inStandardOps(edit(one), {}); });
}

void Model::save(const std::filesystem::path& path, std::optional<int64_t> opset) const {
  detail::FileUses uses;
  uses.reads(*this);
  saveModel(*this, path, uses, opset);
}

std::string subjectOf(const std::filesystem::path& path) {
  return fmt::format("'{}'", resolved(path).string());
}

std::vector<std::byte> Model::to_bytes() const {
  const Model standard = inStandardOps(*this, {});
  const size_t size = standard.file_->message().size();
  require(size <= onnx::kProtobufLimit,
          "the model takes {} bytes, and protobuf's limit is 2 GB; save it to a file instead",
          size);
  return standard.file_->toBytes();
}

std::vector<std::byte> detail::verbatim_bytes(const Model& model) {
  return ModelAccess::file(model).toBytes();
}

}  // namespace regrad
