// Reads bytes with the parser that REGRAD_PARSER names. Anything but an Error is a finding.

#include "data/files.hpp"
#include "data/idx.hpp"
#include "data/inflate.hpp"
#include "data/npy.hpp"
#include "data/safetensors.hpp"
#include "data/sources.hpp"
#include "data/zip.hpp"

namespace regrad::data {
namespace {

constexpr std::string_view kParser = REGRAD_PARSER;

bool isOwn(ByteSpan bytes) {
  if (kParser == "npy") return isNpy(bytes);
  if (kParser == "npz") return isZip(bytes);
  if (kParser == "idx") return isIdx(bytes);
  return kParser == "csv" ? isTable(bytes) : isSafetensors(bytes);
}

void readEnds(const Dataset& dataset) {
  if (dataset.rows() > 0) std::ignore = dataset.read(Ints{0, dataset.rows() - 1}, {});
}

void read(Bytes bytes) {
  if (isGzip(bytes.span)) bytes = gunzip(bytes.span);
  if (!isOwn(bytes.span)) return;
  DatasetOptions options;
  if (bytes.span.size() % 2 == 0) {
    options.inputs = {{.name = "x", .shape = {"N", 2}}};
    options.targets = {{.name = "target", .shape = {"N", 3}}};
  }
  if (kParser == "csv") return readEnds(*openTable(bytes, options, {}));
  if (Metadata metadata; kParser == "safetensors") locateSafetensors(bytes, &metadata);
  const ArraysInFile arrays = locateArrays(bytes, "x");
  for (const auto& [name, array] : arrays) readElements(array.stored, array.elements.span);
  readEnds(*openArrays(arrays, {}, options, {}));
}

}  // namespace
}  // namespace regrad::data

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  try {
    regrad::data::read({std::as_bytes(std::span(bytes, size))});
  } catch (const regrad::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer
  }
  return 0;
}
