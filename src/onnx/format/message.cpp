#include "onnx/format/message.hpp"

#include <algorithm>
#include <bit>

#include "base/error.hpp"

namespace regrad::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "tensor data is used as it is stored");

constexpr uint8_t kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5;  // wire types
constexpr uint64_t kLargestFieldNumber = (uint64_t{1} << 29) - 1;

/// A varint has 7 bits in each byte, the lowest first. All bytes but its last have the eighth set.
void appendVarint(std::string& bytes, uint64_t value) {
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  bytes += static_cast<char>(value);
}

size_t varintSize(uint64_t value) { return (std::bit_width(value | 1) + 6) / 7; }

/// Consumes bytes from the front.
class Reader {
 public:
  explicit Reader(Bytes bytes) : rest_(std::move(bytes)) {}

  bool done() const { return rest_.span.empty(); }

  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && !done(); shift += 7) {
      const auto byte = std::to_integer<uint64_t>(rest_.span.front());
      rest_.span = rest_.span.subspan(1);
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    fail("it is damaged or cut short: a number has no end");
  }

  Bytes take(uint64_t count) {
    require(count <= rest_.span.size(),
            "it is damaged or cut short: a field of {} bytes starts {} bytes before the end", count,
            rest_.span.size());
    Bytes taken{rest_.span.first(count), rest_.owner};
    rest_.span = rest_.span.subspan(count);
    return taken;
  }

 private:
  Bytes rest_;
};

Bytes owned(std::string text) {
  const auto owner = std::make_shared<const std::string>(std::move(text));
  return {std::as_bytes(std::span(*owner)), owner};
}

[[noreturn]] void failWireType(int number) {
  fail("it is damaged or is not ONNX: field {} holds the wrong kind of value", number);
}

}  // namespace

Message::Message(const Bytes& bytes) {
  for (Reader reader(bytes); !reader.done();) {
    const uint64_t tag = reader.varint();
    require(tag >> 3 > 0 && tag >> 3 <= kLargestFieldNumber,
            "it is damaged or is not ONNX: {} is not a protobuf field number", tag >> 3);
    Field field{static_cast<int>(tag >> 3), static_cast<uint8_t>(tag & 7)};
    switch (field.wireType) {
      case kVarint: field.value = reader.varint(); break;
      case kFixed64: field.value = reader.take(8); break;
      case kFixed32: field.value = reader.take(4); break;
      case kDelimited: field.value = reader.take(reader.varint()); break;
      default: failWireType(field.number);
    }
    fields_.push_back(std::move(field));
  }
}

const Bytes& Message::Field::asBytes() const {
  if (wireType != kDelimited) failWireType(number);
  return std::get<Bytes>(value);
}

Message Message::Field::asMessage() const {
  const auto* edited = std::get_if<std::shared_ptr<const Message>>(&value);
  return edited ? **edited : Message(asBytes());
}

size_t Message::Field::payloadSize() const {
  if (const auto* bytes = std::get_if<Bytes>(&value)) return bytes->span.size();
  const auto* edited = std::get_if<std::shared_ptr<const Message>>(&value);
  return edited ? (*edited)->size() : 0;
}

std::string Message::Field::header() const {
  std::string header;
  appendVarint(header, static_cast<uint64_t>(number) << 3 | wireType);
  if (wireType == kVarint) appendVarint(header, std::get<uint64_t>(value));
  if (wireType == kDelimited) appendVarint(header, payloadSize());
  return header;
}

const Message::Field* Message::last(int number) const {
  const auto found = std::find_if(fields_.rbegin(), fields_.rend(),
                                  [&](const Field& field) { return field.number == number; });
  return found == fields_.rend() ? nullptr : &*found;
}

bool Message::has(int number) const { return last(number) != nullptr; }

int64_t Message::integer(int number) const {
  const Field* field = last(number);
  if (field && field->wireType != kVarint) failWireType(number);
  return field ? static_cast<int64_t>(std::get<uint64_t>(field->value)) : 0;
}

Bytes Message::bytes(int number) const {
  const Field* field = last(number);
  return field ? field->asBytes() : Bytes{};
}

std::string Message::text(int number) const { return std::string(asChars(bytes(number))); }

Message Message::child(int number) const {
  // Protobuf merges the occurrences of a single message.
  Message merged;
  for (Message& part : children(number)) {
    std::move(part.fields_.begin(), part.fields_.end(), std::back_inserter(merged.fields_));
  }
  return merged;
}

Ints Message::integers(int number) const {
  Ints values;
  for (const Field& field : fields_) {
    if (field.number != number) continue;
    if (field.wireType == kVarint) {
      values.push_back(static_cast<int64_t>(std::get<uint64_t>(field.value)));
      continue;
    }
    for (Reader packed(field.asBytes()); !packed.done();) {
      values.push_back(static_cast<int64_t>(packed.varint()));
    }
  }
  return values;
}

Bytes Message::fixed(int number, size_t width) const {
  std::vector<const Bytes*> parts;
  for (const Field& field : fields_) {
    if (field.number != number) continue;
    const bool single = field.wireType == (width == 4 ? kFixed32 : kFixed64);
    parts.push_back(single ? &std::get<Bytes>(field.value) : &field.asBytes());
    if (parts.back()->span.size() % width != 0) failWireType(number);
  }
  if (parts.size() == 1) return *parts[0];
  std::string joined;
  for (const Bytes* part : parts) joined += asChars(*part);
  return owned(std::move(joined));
}

std::vector<std::string> Message::texts(int number) const {
  std::vector<std::string> values;
  for (const Field& field : fields_) {
    if (field.number == number) values.emplace_back(asChars(field.asBytes()));
  }
  return values;
}

std::vector<Message> Message::children(int number) const {
  std::vector<Message> values;
  for (const Field& field : fields_) {
    if (field.number == number) values.push_back(field.asMessage());
  }
  return values;
}

Message& Message::insert(Field field) {
  auto position = fields_.end();
  while (position != fields_.begin() && position[-1].number > field.number) --position;
  fields_.insert(position, std::move(field));
  return *this;
}

Message& Message::add(int number, int64_t value) {
  return insert({number, kVarint, static_cast<uint64_t>(value)});
}

Message& Message::add(int number, Bytes value) {
  return insert({number, kDelimited, std::move(value)});
}

Message& Message::add(int number, std::string_view value) {
  return add(number, owned(std::string(value)));
}

Message& Message::add(int number, Message value) {
  return insert({number, kDelimited, std::make_shared<const Message>(std::move(value))});
}

Message& Message::remove(int number) {
  std::erase_if(fields_, [&](const Field& field) { return field.number == number; });
  return *this;
}

bool Message::editChildren(int number, FunctionRef<std::optional<Message>(Message)> edit) {
  bool changed = false;
  for (Field& field : fields_) {
    if (field.number != number) continue;
    if (std::optional<Message> edited = edit(field.asMessage())) {
      field.value = std::make_shared<const Message>(std::move(*edited));
      changed = true;
    }
  }
  return changed;
}

size_t Message::size() const {
  size_t total = 0;
  for (const Field& field : fields_) {
    const size_t payload = field.payloadSize();
    total += varintSize(static_cast<uint64_t>(field.number) << 3) + payload;
    if (field.wireType == kDelimited) total += varintSize(payload);
    if (field.wireType == kVarint) total += varintSize(std::get<uint64_t>(field.value));
  }
  return total;
}

void Message::write(FunctionRef<void(std::span<const std::byte>)> sink) const {
  for (const Field& field : fields_) {
    const std::string header = field.header();
    sink(std::as_bytes(std::span(header)));
    if (const auto* bytes = std::get_if<Bytes>(&field.value)) sink(bytes->span);
    if (const auto* edited = std::get_if<std::shared_ptr<const Message>>(&field.value)) {
      (*edited)->write(sink);
    }
  }
}

}  // namespace regrad::onnx
