#include "data/npy.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

#include "data/text.hpp"

namespace regrad::data {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

struct TypeCode {
  std::string_view code;
  DType dtype;
};

constexpr std::array kTypeCodes = std::to_array<TypeCode>({
    {"b1", DType::boolean},
    {"i1", DType::int8},
    {"i2", DType::int16},
    {"i4", DType::int32},
    {"i8", DType::int64},
    {"u1", DType::uint8},
    {"u2", DType::uint16},
    {"u4", DType::uint32},
    {"u8", DType::uint64},
    {"f2", DType::float16},
    {"f4", DType::float32},
    {"f8", DType::float64},
    {"c8", DType::complex64},
    {"c16", DType::complex128},
});

DType typeOfCode(std::string_view code) {
  const auto* known = std::ranges::find(kTypeCodes, code, &TypeCode::code);
  if (known != kTypeCodes.end()) return known->dtype;
  switch (code.empty() ? '\0' : code.front()) {
    case 'O': fail("it is an object array (pickled, perhaps ragged); save an array of numbers");
    case 'M':
    case 'm': fail("it is an array of dates or times; save an array of numbers");
    case 'V': fail("it is an array of raw bytes, as NumPy saves bfloat16; save it as float32");
    default: fail("its element type '{}' is not supported; save it as float32 or float64", code);
  }
}

/// Reads the dict, such as {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  StoredArray parse() {
    std::set<std::string_view> keys;
    expect("{");
    items("}", [&] {
      const std::string_view key = quoted();
      keys.insert(key);
      expect(":");
      value(key);
    });
    require(keys.size() == 3, "the npy header lacks one of descr, fortran_order and shape");
    return stored_;
  }

 private:
  void value(std::string_view key) {
    if (key == "descr") {
      elementType();
    } else if (key == "fortran_order") {
      stored_.column_major = accept("True");
      if (!stored_.column_major) expect("False");
    } else if (key == "shape") {
      stored_.shape.clear();
      expect("(");
      items(")", [&] { stored_.shape.push_back(size()); });
    } else {
      malformed("descr, fortran_order or shape");
    }
  }

  void elementType() {
    require(!accept("["), "it is a structured array; save each field as an array of its own");
    std::string_view code = quoted();
    if (code.starts_with('<')) stored_.order = std::endian::little;
    if (code.starts_with('>')) stored_.order = std::endian::big;
    if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
    if (!code.starts_with('S') && !code.starts_with('U')) {
      stored_.dtype = typeOfCode(code);
      return;
    }
    stored_.dtype = DType::string;
    stored_.character_bytes = code.front() == 'U' ? 4 : 1;
    std::from_chars(code.data() + 1, code.data() + code.size(), stored_.characters);
    if (stored_.characters == 0) malformed("the length of the strings");
  }

  /// Items with commas between them, and perhaps after the last.
  template <class ReadItem>
  void items(std::string_view closer, ReadItem read_item) {
    while (!accept(closer)) {
      read_item();
      if (!accept(",")) return expect(closer);
    }
  }

  int64_t size() {
    skipSpace();
    int64_t number = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (error != std::errc() || number < 0) malformed("the size of an axis");
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // Python 2's mark of a long integer
    return number;
  }

  std::string_view quoted() {
    const char quote = accept("'") ? '\'' : '"';
    if (quote == '"') expect("\"");
    const size_t length = rest_.find(quote);
    if (length == std::string_view::npos) malformed("a closing quote");
    const std::string_view text = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return text;
  }

  bool accept(std::string_view token) {
    skipSpace();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) malformed(token);
  }

  void skipSpace() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  [[noreturn]] static void malformed(std::string_view expected) {
    fail("the npy header is damaged: expected {}", expected);
  }

  std::string_view rest_;
  StoredArray stored_;
};

std::string headerOf(std::string_view code, const Ints& shape) {
  std::string sizes;
  for (const int64_t size : shape) sizes += fmt::format("{}, ", size);
  const char order = std::endian::native == std::endian::little ? '<' : '>';
  std::string dict = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                 order, code, sizes);

  // Spaces and a newline pad the header, so that the elements start on a multiple of 64 bytes.
  std::string header(kMagic);
  appendNumber(header, 1, 2);  // version 1.0
  const int64_t preamble = std::ssize(header) + 2;
  dict.resize(roundUp(preamble + std::ssize(dict) + 1, 64) - preamble, ' ');
  dict.back() = '\n';
  appendNumber(header, dict.size(), 2);
  return header + dict;
}

NpyParts partsOfStrings(const TensorView& array) {
  std::vector<Bytes> wide;
  size_t width = sizeof(char32_t);
  for (const std::string_view text : array.values<std::string_view>()) {
    wide.push_back(transcode(asBytes(text), "UTF-8", "UTF-32LE"));
    width = std::max(width, wide.back().span.size());
  }
  const auto padded = std::make_shared<std::vector<std::byte>>(wide.size() * width);
  for (size_t i = 0; i < wide.size(); ++i) std::ranges::copy(wide[i].span, &(*padded)[i * width]);
  return {headerOf(fmt::format("U{}", width / sizeof(char32_t)), array.shape()), {*padded, padded}};
}

}  // namespace

bool isNpy(ByteSpan bytes) { return asText(bytes).starts_with(kMagic); }

ArrayInFile locateNpy(const Bytes& file) {
  Cursor cursor(file.span, "the npy header");
  cursor.take(kMagic.size());
  const uint64_t major = cursor.number(1), minor = cursor.number(1);
  require(major >= 1 && major <= 3, "npy version {}.{} is not supported; 1 to 3 are", major, minor);
  const ByteSpan dict = cursor.take(cursor.number(major == 1 ? 2 : 4));
  const StoredArray stored = HeaderParser(asText(dict)).parse();
  checkSize(stored, cursor.rest().size());
  return {stored, {cursor.rest(), file.owner}};
}

NpyParts npyParts(const TensorView& array) {
  require(array.kind() == Tensor::Kind::tensor, "npy files cannot hold a sequence or a map");
  if (array.dtype() == DType::string) return partsOfStrings(array);
  const auto* type = std::ranges::find(kTypeCodes, array.dtype(), &TypeCode::dtype);
  require(type != kTypeCodes.end(), "npy files cannot hold {}; convert the array to float32",
          dtype_name(array.dtype()));
  return {headerOf(type->code, array.shape()),
          {{static_cast<const std::byte*>(array.data()), array.nbytes()}}};
}

}  // namespace regrad::data
