// OUT.progress: which run an output belongs to, and how much of the output is known to be on the disk.
#pragma once

#include <array>
#include <fstream>
#include <map>

#include "core/digest.h"
#include "runtime/batch/file_kinds.h"
#include "runtime/batch/shard.h"
#include "runtime/platform/files.h"
#include "runtime/session/options/answer_settings.h"
#include "runtime/text/json.h"

namespace ix {

// Counts of the rows that have been written.
struct Tally {
  static constexpr size_t kMaxFailures = 10;

  std::array<int64_t, 4> statuses = {};  // by Outcome::Status
  std::map<std::string, int64_t> labels;
  std::map<int64_t, std::string> failures;  // the first ones, by line
  bool is_by_element = false;               // instead, for a JSON array, whose rows may all be on one line

  [[nodiscard]] int64_t rows() const { return statuses[0] + statuses[1] + statuses[2] + statuses[3]; }

  void add(const Tally& more) {
    for (size_t i = 0; i < statuses.size(); ++i) statuses[i] += more.statuses[i];
    for (const auto& [label, count] : more.labels) labels[label] += count;
    is_by_element |= more.is_by_element;
    failures.insert(more.failures.begin(), more.failures.end());
    while (failures.size() > kMaxFailures) failures.erase(std::prev(failures.end()));
  }
};

struct Progress {
  static constexpr int kVersion = 3;
  static constexpr const char* kFormat = "inference-x batch progress";
  // The setting of a run whose input may have images. Releases that saw none did not record it.
  static constexpr const char* kImageEncoder = "--mmproj";

  // All that decides the output, by a name that a user knows. A setting that is not named is at its default.
  std::map<std::string, std::string> settings;
  Shard shard;
  int64_t input_rows = 0;
  bool is_table = false, is_trial = false;
  bool is_array = false;  // a JSON array with a row on each line, whose closing() follows the counted bytes
  uint64_t bytes = 0;
  std::string hash = {};  // of those bytes
  Tally tally = {};
  int version = kVersion;  // of the file that it was loaded from
  // The first rows, if they were written before version 3, when a seed drew by the inverse CDF and not by Gumbel-max,
  // and --sparsity masked neurons and not inputs.
  int64_t earlier_rows = 0;
  // If the output is a workbook: the hashes of the one that is being replaced and of the new one.
  std::vector<std::string> workbooks = {};

  // It is written after the last row so far, so that even a stopped run leaves valid JSON.
  [[nodiscard]] std::string_view closing() const {
    if (!is_array) return "";
    return bytes == 0 ? "[]\n" : "\n]\n";
  }

  [[nodiscard]] bool is_complete() const { return tally.rows() == shard.rows_of(input_rows); }

  // The name of a setting in which the two runs differ, or nothing if they are the same.
  [[nodiscard]] std::string difference_from(const Progress& other) const {
    constexpr const char* kMasks = "--calibration";
    const int oldest = std::min(version, other.version);
    for (const auto* side : {&settings, &other.settings})
      for (const auto& [name, value] : *side) {
        if (oldest == 1 && name == "--isa") continue;  // it did not record that
        if (name == kImageEncoder && !(settings.contains(name) && other.settings.contains(name))) continue;
        if (name != kMasks && setting(name) != other.setting(name)) return name;
      }
    // The masks come last, since other settings change them too. Before version 3, a calibration gave other masks.
    return oldest >= 3 && setting(kMasks) != other.setting(kMasks) ? kMasks : "";
  }

  // Whether the output starts with the bytes that this record counts. They are added to `digest`.
  bool describes(const std::string& output, Digest& digest) const {
    std::ifstream file(rows_file_for(output), std::ios::binary);
    std::string buffer(1 << 16, '\0');
    for (uint64_t left = bytes; left > 0 && file; left -= file.gcount()) {
      file.read(buffer.data(), std::streamsize(std::min<uint64_t>(left, buffer.size())));
      digest.add(buffer.data(), file.gcount());
    }
    if (!file || digest.so_far() != hash) return false;
    if (!is_complete() || bytes == 0) return true;
    file.read(buffer.data(), std::ssize(buffer));
    return closing().starts_with(std::string_view(buffer.data(), file.gcount()));
  }

  static std::string file_for(const std::string& output) { return output + ".progress"; }

  static std::optional<Progress> load(const std::string& output) {
    const std::string path = file_for(output);
    if (!std::filesystem::exists(path)) return std::nullopt;
    try {
      const Json json = parse_json(read_file(path));
      // Any failure but a UsageError is reported below as damage, so it needs no message.
      if (json.at("format") != kFormat) fail("");
      if (json.at("version") > kVersion) fail<UsageError>("{} is from a later version of inference-x; use that", path);
      if (!has_only_counts(json) || json.at("shards").get<int64_t>() > Shard::kMax ||
          json.at("shard").get<int64_t>() >= json.at("shards").get<int64_t>())
        fail("");
      Progress progress{
          json.at("job"),
          {json.at("shard"), json.at("shards")},
          json.at("input_rows"),
          json.at("is_table"),
          json.at("is_trial"),
          json.value("is_array", false),
          json.at("bytes"),
          json.at("sha256"),
          {json.at("statuses"), json.at("labels"), json.at("failures"), json.value("failures_by_element", false)},
          json.at("version")};
      progress.workbooks = json.value("workbooks", progress.workbooks);
      const int64_t rows = progress.tally.rows();
      progress.earlier_rows = progress.version < 3 ? rows : json.at("inverse_cdf_rows").get<int64_t>();
      if (rows > progress.shard.rows_of(progress.input_rows) || progress.earlier_rows > rows) fail("");
      return progress;
    } catch (const UsageError&) {
      throw;
    } catch (const std::exception&) {
      fail("{} is damaged, or is not a batch's progress; move it away, or name another output", path);
    }
  }

  void save(const std::string& output) const {
    Json json = {{"format", kFormat},
                 {"version", kVersion},
                 {"job", settings},
                 {"shard", shard.index},
                 {"shards", shard.count},
                 {"input_rows", input_rows},
                 {"is_table", is_table},
                 {"is_trial", is_trial},
                 {"is_array", is_array},
                 {"bytes", bytes},
                 {"sha256", hash},
                 {"statuses", tally.statuses},
                 {"labels", tally.labels},
                 {"failures", tally.failures},
                 {"inverse_cdf_rows", earlier_rows}};
    if (tally.is_by_element) json["failures_by_element"] = true;
    if (!workbooks.empty()) json["workbooks"] = workbooks;
    AtomicFile file(file_for(output), AtomicFile::Writers::One);
    file.write(json_text(json) + "\n");
    file.commit();
  }

 private:
  // Nothing if it is at its default, whether the file names it or not.
  [[nodiscard]] std::optional<std::string> setting(const std::string& name) const {
    const auto found = settings.find(name);
    if (found == settings.end() || is_default_setting(name, found->second)) return std::nullopt;
    return found->second;
  }

  // nlohmann::json converts any number to any type, whether or not it fits.
  static bool has_only_counts(const Json& json) {
    if (json.is_number()) return json.is_number_unsigned() && json.get<uint64_t>() < uint64_t{1} << 48;
    return !json.is_structured() || std::all_of(json.begin(), json.end(), has_only_counts);
  }
};

}  // namespace ix
