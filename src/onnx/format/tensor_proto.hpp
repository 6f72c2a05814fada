#pragma once

#include <string>

#include "base/ints.hpp"
#include "onnx/format/message.hpp"
#include "regrad/tensor.hpp"

namespace regrad::onnx {

/// A tensor of the file, whose elements are decoded when they are asked for.
class TensorProto {
 public:
  /// Throws where the shape is impossible, or the data does not fill it.
  explicit TensorProto(Message message);

  const std::string& name() const { return name_; }
  std::string& name() { return name_; }
  /// Absent for a type that is newer than we know.
  std::optional<DType> dtype() const;
  const Ints& shape() const { return shape_; }

  /// Shares the file's memory where that is aligned for the type. Throws for types that graphs
  /// cannot hold.
  Tensor decode() const;
  /// Its doc_string.
  std::string note() const;
  /// Says that its data has been copied, and will not be read for a while.
  void release() const;

 private:
  int64_t storedBytes(DType dtype) const;

  Message message_;
  std::string name_;
  Ints shape_;
};

/// Replaces the data of a TensorProto, and keeps `values` alive.
void setData(Message& tensor, const Tensor& values);

}  // namespace regrad::onnx
