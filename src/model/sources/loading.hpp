#pragma once

#include "model/sources/layout.hpp"

namespace regrad {

/// The names of the parts of an encoder with its decoder, and of the input of that decoder's
/// tokens.
constexpr const char *kEncoderPart = "encoder", *kDecoderPart = "decoder";
constexpr const char* kDecoderTokens = "decoder_input_ids";

/// Throws on hf://, which the Python package turns into a folder.
void requireLocal(const std::filesystem::path& source);

/// A merged decoder as it runs without a cache, so that its layers are in its main graph. Any other
/// model stays as it is.
Model withoutCacheBranch(const Model& model);

/// A decoder that reads an encoder, joined with the one beside its file. Any other model stays as
/// it is.
Model withItsEncoder(const Model& model);
/// Whether it is such a pair, and no more.
bool isEncoderWithDecoder(const Model& model);

}  // namespace regrad
