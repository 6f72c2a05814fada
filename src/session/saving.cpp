#include "base/error.hpp"
#include "onnx/file.hpp"
#include "regrad/model.hpp"

namespace regrad {

void Model::save(const std::filesystem::path& path, std::optional<int64_t> opset) const {
  require(!opset || opset == file_->opsets().at(""), "a model is saved in its own opset");
  file_->save(path);
}
std::vector<std::byte> Model::to_bytes() const { return file_->toBytes(); }

}  // namespace regrad
