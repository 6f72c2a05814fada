#include "session/saving.hpp"

#include "autodiff/reverse.hpp"
#include "base/paths.hpp"
#include "onnx/export/standard.hpp"
#include "onnx/requests.hpp"
#include "onnx/source_files.hpp"
#include "patterns/tables.hpp"
#include "session/model_access.hpp"
#include "session/trainer.hpp"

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
  const Values values = autodiff::resolveGradients(lowered, counts, warnings);
  return values.empty() ? values
                        : Rewriter(values[0].graph(), PatternSet(tidying).rule(counts))(values);
}

/// Unless that would destroy a file that `uses` reads.
void write(const Model& model, const std::filesystem::path& path, detail::FileUses uses) {
  uses.saves("the model", path, model);
  uses.check();
  ModelAccess::file(model).save(path);
}

}  // namespace

Model session::inStandardOps(const Model& model, std::optional<int64_t> opset) {
  const onnx::File& file = ModelAccess::file(model);
  const auto own = file.opsets().find("");
  const bool converts = opset && (own == file.opsets().end() || own->second != *opset);
  if (!converts && !onnx::hasRequests(file)) return model;
  try {
    return ModelAccess::wrap(onnx::mappedFilesOf(file.message()).guard([&] {
      return onnx::inStandardOps(file, opset, differentiate);
    }));
  } catch (const Error& error) {
    fail("cannot write the model in standard ops{}: {}",
         opset ? fmt::format(" of opset {}", *opset) : "", error.what());
  }
}

void Model::save(const std::filesystem::path& path, std::optional<int64_t> opset) const {
  detail::FileUses uses;
  uses.reads(*this);
  write(session::inStandardOps(*this, opset), path, uses);
}

void TrainingSession::save(const std::filesystem::path& path) const {
  comm::onFirstRank(state_->world, session::subjectOf(path), [&] {
    std::unique_lock lock(state_->engine.mutex);
    const detail::FileUses uses = state_->provenance.uses();
    const session::RunRecord& run = state_->record;
    if (state_->options.lora && !run.isOver && run.hasCheckpoint &&
        detail::FileUses(uses).saves("the model", path, state_->model.source())) {
      fail(
          "cannot write '{}': the run was cut short, and its checkpoint needs that model without "
          "the adapters; finish the run, or choose another name, or give the run up with "
          "model().save",
          path.string());
    }
    lock.unlock();
    write(session::inStandardOps(model(), {}), path, uses);
  });
}

std::string session::subjectOf(const std::filesystem::path& path) {
  return fmt::format("'{}'", resolved(path).string());
}

std::vector<std::byte> Model::to_bytes() const {
  return session::inStandardOps(*this, {}).file_->toBytes();
}

}  // namespace regrad
