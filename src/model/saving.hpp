#pragma once

#include "regrad/files.hpp"

namespace regrad {

/// The model as it is saved: itself, unless it asks for derivatives or is of another opset.
Model inStandardOps(const Model& model, std::optional<std::int64_t> opset);
/// Unless that would destroy a file that `uses` reads. Returns what the user should be told.
std::vector<std::string> saveModel(const Model& model, const std::filesystem::path& path,
                                   detail::FileUses uses, std::optional<std::int64_t> opset = {});

/// What the ranks call a file, however each spells it.
std::string subjectOf(const std::filesystem::path& path);

}  // namespace regrad
