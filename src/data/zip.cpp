#include "data/zip.hpp"

#include <algorithm>

#include "data/inflate.hpp"

namespace regrad::data {
namespace {

constexpr std::string_view kLocalHeader = "PK\3\4";
constexpr std::string_view kDirectoryEntry = "PK\1\2";
constexpr std::string_view kEnd = "PK\5\6";
constexpr std::string_view kEnd64 = "PK\6\6";
constexpr std::string_view kEnd64Locator = "PK\6\7";
constexpr size_t kEndBytes = 22, kEnd64Bytes = 56, kLocatorBytes = 20, kLongestField = 0xFFFF;

constexpr uint64_t kStored = 0, kDeflated = 8;       // methods
constexpr uint64_t kEncrypted = 1, kUtf8 = 1 << 11;  // flags
constexpr uint64_t kZip64Version = 45;
constexpr uint64_t kZip64Tag = 1;
/// In a 32-bit field, this says that the value is in zip64's extra field.
constexpr uint64_t kInZip64 = 0xFFFFFFFF;

/// A cursor on the fields of the record at `offset`.
Cursor recordAt(ByteSpan archive, uint64_t offset, std::string_view signature) {
  Cursor cursor(archive, "the zip archive");
  cursor.take(offset);
  require(asText(cursor.take(signature.size())) == signature,
          "the zip archive is damaged: a record is not where its directory says");
  return cursor;
}

struct Directory {
  uint64_t entries;
  uint64_t bytes;
  uint64_t offset;
};

Directory findDirectory(ByteSpan archive) {
  // Only a comment follows the end record.
  const size_t tail = archive.size() - std::min(archive.size(), kEndBytes + kLongestField);
  const size_t found = asText(archive).substr(tail).rfind(kEnd);
  require(found != std::string_view::npos, "the zip archive has no end: the file is truncated");
  const size_t end = tail + found;
  recordAt(archive, end, kEnd).take(kEndBytes - kEnd.size());

  if (end >= kLocatorBytes &&
      asText(archive).substr(end - kLocatorBytes).starts_with(kEnd64Locator)) {
    Cursor locator = recordAt(archive, end - kLocatorBytes, kEnd64Locator);
    locator.take(4);  // disk
    Cursor record = recordAt(archive, locator.number(8), kEnd64);
    record.take(28);  // length, versions, disks, entries on this disk
    return {record.number(8), record.number(8), record.number(8)};
  }
  Cursor record = recordAt(archive, end, kEnd);
  record.take(6);  // disks, entries on this disk
  return {record.number(2), record.number(4), record.number(4)};
}

void readZip64Sizes(ByteSpan extra_fields, ZipMember& member) {
  for (Cursor fields(extra_fields, "the zip directory"); fields.rest().size() >= 4;) {
    const uint64_t tag = fields.number(2);
    Cursor field(fields.take(fields.number(2)), "the zip directory");
    if (tag != kZip64Tag) continue;
    for (uint64_t* value : {&member.size, &member.stored_size, &member.offset}) {
      if (*value == kInZip64) *value = field.number(8);
    }
  }
}

ZipMember readEntry(Cursor& entry) {
  require(asText(entry.take(4)) == kDirectoryEntry, "the zip directory is damaged");
  ZipMember member;
  entry.take(4);  // versions
  member.flags = entry.number(2);
  member.method = entry.number(2);
  entry.take(4);  // time and date
  member.crc = entry.number(4);
  member.stored_size = entry.number(4);
  member.size = entry.number(4);
  const uint64_t name = entry.number(2), extra = entry.number(2), comment = entry.number(2);
  entry.take(8);  // disk, attributes
  member.offset = entry.number(4);
  member.name = asText(entry.take(name));
  readZip64Sizes(entry.take(extra), member);
  entry.take(comment);
  return member;
}

struct Field {
  uint64_t value;
  int width;
};

std::string pack(std::initializer_list<Field> fields) {
  std::string record;
  for (const Field& field : fields) appendNumber(record, field.value, field.width);
  return record;
}

/// The run of fields that a local header and a directory entry share.
std::string sharedFields(const std::string& name, uint32_t crc, const std::string& extra) {
  constexpr uint64_t kFirstDay = 0x21 << 16;  // 1980-01-01: equal arrays make equal files
  return pack({{kZip64Version, 2}, {kUtf8, 2}, {kStored, 2}, {kFirstDay, 4}, {crc, 4}}) +
         pack({{kInZip64, 4}, {kInZip64, 4}, {name.size(), 2}, {extra.size(), 2}});
}

}  // namespace

bool isZip(ByteSpan bytes) {
  return asText(bytes).starts_with(kLocalHeader) || asText(bytes).starts_with(kEnd);
}

std::vector<ZipMember> zipMembers(ByteSpan archive) {
  const Directory directory = findDirectory(archive);
  Cursor file(archive, "the zip archive");
  file.take(directory.offset);
  Cursor entries(file.take(directory.bytes), "the zip directory");
  std::vector<ZipMember> members;
  while (!entries.rest().empty()) members.push_back(readEntry(entries));
  require(members.size() == directory.entries, "the zip directory lists {} members, not {}",
          members.size(), directory.entries);
  return members;
}

Bytes unzip(const Bytes& archive, const ZipMember& member) {
  require((member.flags & kEncrypted) == 0, "it is encrypted");
  require(member.method == kStored || member.method == kDeflated,
          "zip method {} is not supported; numpy.savez and savez_compressed write those that are",
          member.method);
  Cursor local = recordAt(archive.span, member.offset, kLocalHeader);
  local.take(22);  // what the directory repeats, and a streaming writer leaves as zeros
  const uint64_t name = local.number(2), extra = local.number(2);
  require(asText(local.take(name)) == member.name, "its name is damaged");
  local.take(extra);

  Bytes contents{local.take(member.stored_size), archive.owner};
  if (member.method == kDeflated) contents = inflateExactly(contents.span, member.size);
  require(crc32Of(contents.span) == member.crc, "its checksum is wrong: the file is damaged");
  return contents;
}

void ZipWriter::add(const std::string& name, std::initializer_list<ByteSpan> parts) {
  require(name.size() <= kLongestField, "a name of {} bytes is too long", name.size());
  uint64_t size = 0;
  uint32_t crc = 0;
  for (const ByteSpan part : parts) {
    size += part.size();
    crc = crc32Of(part, crc);
  }

  const std::string placed = pack({{kZip64Tag, 2}, {24, 2}, {size, 8}, {size, 8}, {written_, 8}});
  directory_ += std::string(kDirectoryEntry) + pack({{kZip64Version, 2}});
  directory_ += sharedFields(name, crc, placed);
  directory_ += std::string(10, '\0');  // no comment, disk or attributes
  directory_ += pack({{kInZip64, 4}}) + name + placed;
  ++members_;

  const std::string sized = pack({{kZip64Tag, 2}, {16, 2}, {size, 8}, {size, 8}});
  write(asBytes(std::string(kLocalHeader) + sharedFields(name, crc, sized) + name + sized));
  for (const ByteSpan part : parts) write(part);
}

void ZipWriter::commit() {
  const uint64_t offset = written_, bytes = directory_.size();
  write(asBytes(directory_));
  std::string end;
  if (members_ > 0) {  // readers know an empty archive by the end record at its start
    end +=
        std::string(kEnd64) + pack({{kEnd64Bytes - 12, 8}, {kZip64Version, 2}, {kZip64Version, 2}});
    end += pack({{0, 8}, {members_, 8}, {members_, 8}, {bytes, 8}, {offset, 8}});
    end += std::string(kEnd64Locator) + pack({{0, 4}, {written_, 8}, {1, 4}});
  }
  const uint64_t members = std::min<uint64_t>(members_, 0xFFFF);
  end += std::string(kEnd) + pack({{0, 4}, {members, 2}, {members, 2}});
  end += pack({{std::min(bytes, kInZip64), 4}, {std::min(offset, kInZip64), 4}, {0, 2}});
  write(asBytes(end));
  file_.commit();
}

void ZipWriter::write(ByteSpan bytes) {
  file_.write(bytes);
  written_ += bytes.size();
}

}  // namespace regrad::data
