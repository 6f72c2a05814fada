#include "session/provenance.hpp"

#include "onnx/source_files.hpp"
#include "session/trainer.hpp"

namespace regrad::session {

Provenance::Provenance(const Trainer& trainer)
    : mapped_(onnx::mappedFilesOf(trainer.file.message())),
      fingerprint_(mapped_.guard([&] { return Fingerprint(trainer); })) {
  model_.reads(trainer.model.source());
}

detail::FileUses Provenance::uses() const {
  detail::FileUses uses = model_;
  for (const std::filesystem::path& path : data_) uses.reads("the data", path);
  return uses;
}

void Provenance::requireSpare(const std::string& role, const std::filesystem::path& path) const {
  detail::FileUses files = uses();
  files.writes(role, path);
  files.check();
}

}  // namespace regrad::session
