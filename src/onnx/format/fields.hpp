#pragma once

#include "onnx/format/message.hpp"

// The parts of onnx.proto that we read or edit. Field 18231 is our own: see parts.hpp.

namespace regrad::onnx {

// clang-format off
struct ModelField { enum { irVersion = 1, graph = 7, opsetImport = 8, trainingInfo = 20,
                           functions = 25, parts = 18231 }; };
struct OpsetField { enum { domain = 1, version = 2 }; };
struct TrainingField { enum { initialization = 1, algorithm = 2 }; };
struct FunctionField { enum { name = 1, input = 4, output = 5, node = 7, opsetImport = 9,
                              domain = 10, defaults = 11, overload = 13 }; };
struct GraphField { enum { node = 1, initializer = 5, input = 11, output = 12,
                           sparseInitializer = 15 }; };
struct NodeField { enum { input = 1, output = 2, name = 3, op = 4, attribute = 5, domain = 7,
                          overload = 8, ownOpset = 18231 }; };
struct AttributeField { enum { name = 1, real = 2, integer = 3, string = 4, tensor = 5, graph = 6,
                               reals = 7, integers = 8, strings = 9, tensors = 10, graphs = 11,
                               typeProto = 14, type = 20, reference = 21, sparseTensor = 22,
                               sparseTensors = 23 }; };
struct TensorField { enum { dims = 1, dtype = 2, segment = 3, floatData = 4, int32Data = 5,
                            stringData = 6, int64Data = 7, name = 8, rawData = 9, docString = 12, doubleData = 10, uint64Data = 11,
                            externalData = 13, dataLocation = 14 }; };
struct SparseField { enum { values = 1, indices = 2 }; };
struct EntryField { enum { key = 1, value = 2 }; };
struct ValueInfoField { enum { name = 1, type = 2 }; };
struct TypeField { enum { tensor = 1, sequence = 4, map = 5, opaque = 7, sparse = 8,
                          optional = 9 }; };
struct ContainerField { enum { member = 1, mapKey = 1, mapValue = 2 }; };
struct TensorTypeField { enum { dtype = 1, shape = 2 }; };
struct ShapeField { enum { dim = 1 }; };
struct DimField { enum { value = 1, name = 2 }; };
// clang-format on

/// How deep subgraphs and calls of functions may nest. It bounds every recursion over a model.
constexpr int kMostNesting = 64;

enum class Kind { model, training, function, graph, node, attribute, sparseTensor, tensor };

/// The model with `edit` applied to every message of one kind, at any depth, innermost first.
/// `edit` returns whether it changed the message.
Message editAll(Message model, Kind kind, FunctionRef<bool(Message&)> edit);

}  // namespace regrad::onnx
