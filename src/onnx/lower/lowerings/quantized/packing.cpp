#include <bit>

#include "onnx/lower/lowerings/common.hpp"
#include "onnx/lower/lowerings/quantized/gguf.hpp"

namespace regrad::onnx {
namespace {

/// How Pack lays out a row: each group of codes is a number in base `radix`, and the bits of those
/// numbers follow each other, least significant first. Words are little-endian, and so just bytes.
struct Packing {
  Packing(const OnnxNode& node, DType storage) : word(storage) {
    require(node.has("radix") == node.has("group_size") && node.has("bits") != node.has("radix"),
            "it needs either 'bits', or both 'radix' and 'group_size'");
    const int64_t bits = node.integer("bits", 1);
    require(bits >= 1 && bits <= 8, "bits must be from 1 to 8, not {}", bits);
    radix = node.integer("radix", int64_t{1} << bits);
    group = node.integer("group_size", 1);
    require(radix >= 2 && radix <= 256, "radix must be from 2 to 256, not {}", radix);
    require(group >= 1, "group_size must be positive, not {}", group);
    for (int64_t i = 0; i < group; ++i) {
      require(!__builtin_mul_overflow(limit, radix, &limit), "radix^group_size must fit in int64");
    }
    width = std::bit_width(static_cast<uint64_t>(limit - 1));
  }

  Dim words(Dim codes) const { return ceilDivide(ceilDivide(codes, group) * width, bitsOf(word)); }

  void pack(std::span<const uint8_t> codes, uint8_t* bytes) const {
    for (int64_t first = 0, at = 0; first < std::ssize(codes); first += group) {
      int64_t number = 0;
      for (int64_t i = std::min<int64_t>(first + group, std::ssize(codes)); i-- > first;) {
        require(codes[i] < radix, "the code {} is not below {}", codes[i], radix);
        number = number * radix + codes[i];
      }
      for (int bit = 0; bit < width; ++bit, ++at) bytes[at / 8] |= (number >> bit & 1) << at % 8;
    }
  }

  void unpack(const uint8_t* bytes, std::span<uint8_t> codes) const {
    for (int64_t first = 0, at = 0; first < std::ssize(codes); first += group) {
      int64_t number = 0;
      for (int bit = 0; bit < width; ++bit, ++at)
        number |= int64_t{bytes[at / 8] >> at % 8 & 1} << bit;
      require(number < limit, "the group {} is not below radix^group_size, {}", number, limit);
      for (int64_t i = first; i < std::min<int64_t>(first + group, std::ssize(codes));
           ++i, number /= radix) {
        codes[i] = number % radix;
      }
    }
  }

  DType word;
  int64_t radix;
  int64_t group;
  int64_t limit = 1;
  int width;
};

using RowFunction = std::function<void(std::span<const uint8_t> from, std::span<uint8_t> to)>;

/// Has the host turn the bytes of each row of `x` into those of a row of `length` elements.
Value mapRows(const std::string& name, Value x, DType dtype, Dim length, RowFunction function) {
  HostResult result{dtype, {x.shape().begin(), x.shape().end()}};
  result.shape.back() = length;
  const auto run = [dtype, function = std::move(function)](const std::vector<Tensor>& operands) {
    const Tensor& from = operands[0];
    Ints shape = from.shape();
    shape.back() = operands[1].item<int64_t>();
    Tensor to = Tensor::zeros(dtype, shape);
    const size_t fromBytes = bytesOf(from.dtype(), from.shape().back());
    const size_t toBytes = bytesOf(dtype, shape.back());
    for (size_t row = 0; row * toBytes < to.nbytes(); ++row) {
      function({static_cast<const uint8_t*>(from.data()) + row * fromBytes, fromBytes},
               {static_cast<uint8_t*>(to.mutable_data()) + row * toBytes, toBytes});
    }
    return std::vector{to};
  };
  return hostCall(name, {x, x.graph().scalar(length)}, {result}, run)[0];
}

Value pack(const OnnxNode& node) {
  const Packing packing(node, node.dtype("output_type", DType::uint8));
  const Value x = moveAxis(node.input(0), node.axis(-1), -1);
  const Value words =
      mapRows("Pack", x, packing.word, packing.words(x.dim(-1)),
              [packing](auto codes, auto bytes) { packing.pack(codes, bytes.data()); });
  return moveAxis(words, -1, node.axis(-1));
}

Value unpack(const OnnxNode& node) {
  const Packing packing(node, node.input(0).dtype());
  const Value given = node.scalarInput(1);
  const Dim count(check(given, given >= 0, "the count {} is negative"));
  Shape shape = node.input(0).shape();
  shape[node.axis(-1)] = packing.words(count);
  const Value x = moveAxis(expectShape(node.input(0), shape, "the input"), node.axis(-1), -1);
  const Value codes = mapRows("Unpack", x, DType::uint8, count, [packing](auto bytes, auto row) {
    packing.unpack(bytes.data(), row);
  });
  return moveAxis(codes, -1, node.axis(-1));
}

Value dequantizePacked(const OnnxNode& node) {
  const GgufFormat& format = ggufFormat(node.text("format"));
  const Ints shape = node.ints("shape");
  if (shape.empty() || shape.back() % format.elements != 0) {
    fail("the shape {} must end in a multiple of {}", toString(shape), format.elements);
  }
  const int64_t blocks = product(shape) / format.elements;
  const Value bytes = expectShape(node.input(0), {blocks * format.bytes}, "the input");
  const Value values =
      mapRows("DequantizePacked", reshape(bytes, {blocks, format.bytes}), DType::float32,
              format.elements, [decode = format.decode](auto block, auto row) {
                decode(block.data(), reinterpret_cast<float*>(row.data()));
              });
  return cast(reshape(values, shapeOf(shape)), node.dtype("output_dtype", DType::float32));
}

constexpr Op kOps[] = {
    {"Pack", 29, pack, "uint8 | output_type: uint8 uint32",
     "axis:int bits:int radix:int group_size:int output_type:int"},
    {"Unpack", 29, unpack, "T int64 | T: uint8 uint32",
     "axis:int bits:int radix:int group_size:int"},
    {"DequantizePacked", 29, dequantizePacked, "uint8 | output_dtype: floats bf16",
     "format:string! shape:ints! output_dtype:int"},
};

}  // namespace

OpTable packingOps() { return kOps; }

}  // namespace regrad::onnx
