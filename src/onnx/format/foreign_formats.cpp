#include "onnx/format/foreign_formats.hpp"

#include <algorithm>
#include <cctype>
#include <string>

#include "onnx/format/message.hpp"

namespace regrad::onnx {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kGitLfsMagic = "version https://git-lfs";

struct Signature {
  size_t offset;
  std::string_view magic;
  std::string_view description;
};

constexpr Signature kSignatures[] = {
    {0, kGitLfsMagic, "a Git LFS pointer, not the file itself; fetch that with `git lfs pull`"},
    {0, "PK\x03\x04",
     "a zip archive, such as a PyTorch checkpoint; export the model with torch.onnx.export"},
    {0, "\x80\x02",
     "a Python pickle, such as a PyTorch checkpoint; export the model with torch.onnx.export"},
    {0, "\x80\x04", "a Python pickle; export the model to ONNX"},
    {4, "\0\0\0\0{"sv, "a safetensors file, which has weights but no graph; export it to ONNX"},
    {0, "\x1f\x8b", "a gzip archive; unpack it first"},
    {0, "GGUF", "a GGUF file; export the model to ONNX"},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model; export the model to ONNX"},
    {0, "\x93NUMPY", "a NumPy array"},
    {4, "TFL3", "a TensorFlow Lite model; convert it to ONNX"},
    {4, "ORTM", "a model in ONNX Runtime's own format; use the ONNX file that it was made from"},
};

bool isHtml(std::string_view contents) {
  std::string start(contents.substr(0, 256));
  start.erase(0, start.find_first_not_of(" \t\r\n\xef\xbb\xbf"));
  std::transform(start.begin(), start.end(), start.begin(),
                 [](unsigned char letter) { return std::tolower(letter); });
  return start.starts_with("<!doctype html") || start.starts_with("<html");
}

}  // namespace

std::optional<std::string_view> foreignFormat(const Bytes& file) {
  const std::string_view contents = asChars(file);
  if (contents.empty()) return "empty";
  if (isHtml(contents)) return "an HTML page; download the raw file, not the page that shows it";
  for (const auto& [offset, magic, description] : kSignatures) {
    if (contents.size() > offset && contents.substr(offset).starts_with(magic)) return description;
  }
  return std::nullopt;
}

bool isGitLfsPointer(const Bytes& file) { return asChars(file).starts_with(kGitLfsMagic); }

}  // namespace regrad::onnx
