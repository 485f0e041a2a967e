// What a batch's file is, by its name.
#pragma once

#include <filesystem>
#include <string>

#include "core/error.h"
#include "core/strings.h"
#include "runtime/text/utf8.h"

namespace ix {

inline std::string extension_of(const std::filesystem::path& path) {
  return ascii_lowercase(path.extension().string());
}

inline bool has_extension(const std::string& path, std::string_view extensions) {
  return !extension_of(path).empty() && is_among(extension_of(path), extensions);
}

inline bool names_a_table(const std::string& path) { return has_extension(path, ".csv .tsv .tab"); }
inline bool names_a_workbook(const std::string& path) { return has_extension(path, ".xlsx"); }
inline bool names_json(const std::string& path) { return has_extension(path, ".jsonl .ndjson .json"); }
inline bool names_json_array(const std::string& path) { return has_extension(path, ".json"); }

inline void refuse_other_formats(const std::string& path) {
  if (has_extension(path, ".xls .xlsb .xlsm .ods .numbers .parquet .gz .zip"))
    fail<UsageError>("{} is in a format that batch runs do not have; use .xlsx, CSV or JSON", path);
}

// A workbook cannot grow a row at a time, so its rows are kept beside it, each a JSON array of cells on a line.
inline std::string rows_file_for(const std::string& output) {
  return names_a_workbook(output) ? output + ".rows" : output;
}

}  // namespace ix
