#include "comm/message.hpp"

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/error.hpp"

namespace regrad::comm {
namespace {

/// The kind, and the lengths of the three members that follow it.
using Header = std::array<uint64_t, 4>;

template <class List>
void append(std::string& bytes, const List& list) {
  if (list.empty()) return;
  bytes.append(reinterpret_cast<const char*>(list.data()), list.size() * sizeof list[0]);
}

template <class List>
void takeInto(List& list, std::string_view& bytes) {
  const size_t length = list.size() * sizeof list[0];
  require(length <= bytes.size(), "a message from another rank is cut short");
  std::copy_n(bytes.begin(), length, reinterpret_cast<char*>(list.data()));
  bytes.remove_prefix(length);
}

}  // namespace

std::string Message::encode() const {
  std::string bytes;
  append(bytes, Header{static_cast<uint64_t>(kind), subject.size(), text.size(), numbers.size()});
  append(bytes, subject);
  append(bytes, text);
  append(bytes, numbers);
  return bytes;
}

Message Message::decode(std::string_view bytes) {
  Header header{};
  takeInto(header, bytes);
  Message message{static_cast<Kind>(header[0]), std::string(header[1], '\0'),
                  std::string(header[2], '\0'), std::vector<double>(header[3])};
  takeInto(message.subject, bytes);
  takeInto(message.text, bytes);
  takeInto(message.numbers, bytes);
  return message;
}

}  // namespace regrad::comm
