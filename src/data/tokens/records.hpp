#pragma once

#include <nlohmann/json.hpp>

#include "base/function_ref.hpp"
#include "regrad/dataset.hpp"

// The records of text data, each as a JSON object. A table's cells are strings.

namespace regrad::data {

using Record = nlohmann::ordered_json;

/// Is given each record and its place, such as "line 3". Its errors get that place before them.
using RecordVisitor = FunctionRef<void(const Record&, const std::string&)>;

/// Of JSON Lines, a JSON list, CSV or TSV.
void forEachRecord(const std::filesystem::path& path, const DatasetOptions& options,
                   RecordVisitor visit);
void forEachRecord(const DataFrame& frame, RecordVisitor visit);

/// The field of that name in any letter case. Null if it is missing, or is JSON's null.
const Record* findField(const Record& record, const std::string& name);
/// The same, which throws unless there is one.
const Record& fieldOf(const Record& record, const std::string& name);
/// A string as it is, and any other value as JSON.
std::string spelledValue(const Record& value);
/// Throws on a field that is missing, a list or an object.
std::string textIn(const Record& record, const std::string& name);
/// The list that a value is, or that a table's cell spells as JSON.
std::optional<Record> listIn(const Record& value);
std::vector<std::string> fieldNames(const Record& record);

}  // namespace regrad::data
