#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/file.hpp"
#include "base/function_ref.hpp"
#include "base/ints.hpp"

namespace regrad::onnx {

/// One level of a protobuf message: its fields in the order of the file, known to us or not.
/// Strings, tensor data and nested messages stay in the bytes that they came from until they are
/// asked for, and are written from there, so a message that is not edited comes out as it went in.
class Message {
 public:
  Message() = default;
  /// Throws where the bytes are not protobuf.
  explicit Message(const Bytes& bytes);

  bool has(int number) const;

  // Single fields. An absent one is zero or empty.
  int64_t integer(int number) const;
  Bytes bytes(int number) const;
  std::string text(int number) const;
  Message child(int number) const;

  // Repeated fields, packed or not.
  Ints integers(int number) const;
  /// The bytes of 4-byte or 8-byte numbers, end to end.
  Bytes fixed(int number, size_t width) const;
  std::vector<std::string> texts(int number) const;
  std::vector<Message> children(int number) const;

  // A new field goes where protobuf's own writer would put it: in the order of the numbers.
  Message& add(int number, int64_t value);
  Message& add(int number, Bytes value);
  Message& add(int number, std::string_view value);
  Message& add(int number, Message value);
  Message& remove(int number);
  template <class T>
  Message& set(int number, T value) {
    return remove(number).add(number, std::move(value));
  }
  /// Replaces each child `number` for which `edit` returns a message. Returns whether one was.
  bool editChildren(int number, FunctionRef<std::optional<Message>(Message)> edit);

  size_t size() const;
  void write(FunctionRef<void(std::span<const std::byte>)> sink) const;

 private:
  struct Field {
    int number;
    uint8_t wireType;
    std::variant<uint64_t, Bytes, std::shared_ptr<const Message>> value;

    Message asMessage() const;
    const Bytes& asBytes() const;
    /// The tag, then the value of a varint or the length of what follows.
    std::string header() const;
    size_t payloadSize() const;
  };

  Message& insert(Field field);
  const Field* last(int number) const;

  std::vector<Field> fields_;
};

inline std::string_view asChars(const Bytes& bytes) {
  return {reinterpret_cast<const char*>(bytes.span.data()), bytes.span.size()};
}

}  // namespace regrad::onnx
