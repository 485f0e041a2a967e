// Joins the outputs of a batch's shards into what one run would have written.
#pragma once

#include <fmt/ranges.h>

#include <set>
#include <sstream>

#include "runtime/batch/input.h"
#include "runtime/batch/journal.h"

namespace ix {

class ShardMerger {
 public:
  // With no parts, they are looked for beside the output.
  ShardMerger(std::string output, std::vector<std::string> parts) : output_(std::move(output)) {
    if (parts.empty()) parts = find_parts();
    for (const std::string& path : parts) add(path);
    check_complete();
  }

  Tally write(bool may_overwrite) {
    const Progress& any = parts_.begin()->second.progress;
    if (any.is_table && names_json(output_))
      fail<UsageError>("the parts are tables, so {} would not be JSON; name it as they are named", output_);
    if (names_a_workbook(output_) != names_a_workbook(parts_.begin()->second.path))
      fail<UsageError>("{} is another kind of file than the parts; name it as they are named", output_);
    Journal journal(output_, {any.settings, {}, any.input_rows, any.is_table, false, names_json_array(output_)},
                    may_overwrite);
    const int64_t done = journal.progress().tally.rows();
    if (done == any.input_rows) {
      journal.publish();
      return journal.progress().tally;
    }
    if (done > 0) fail("{} is from a run that has not finished; name another output, or remove it", output_);
    // The rows are counted only at the end, so a merge that is cut off starts again.
    journal.begin();
    Tally tally;
    for (auto& [index, part] : parts_) {
      if (part.progress.tally.rows() == 0) continue;
      tally.add(part.progress.tally);
      const std::string header = any.is_table ? next_row(part) : "";
      if (index == 0) journal.add(header, {});
      if (part.progress.is_array) next_row(part);  // the opening bracket
    }
    for (int64_t row = 0; row < any.input_rows; ++row) {
      if (journal.pending_bytes() > kBytesPerCommit) journal.commit();
      journal.add(next_row(parts_.at(static_cast<int>(row % any.shard.count))), {});
    }
    journal.add("", tally);
    journal.commit();
    journal.publish();
    return tally;
  }

 private:
  static constexpr size_t kBytesPerCommit = 8 << 20;

  struct Part {
    std::string path;
    Progress progress;
    uint64_t offset = 0;
    std::string buffer = {};  // no file is held open, since there may be thousands
    size_t used = 0;
  };

  [[nodiscard]] std::vector<std::string> find_parts() const {
    const std::filesystem::path output = std::filesystem::absolute(output_);
    const std::string start = output.stem().string() + ".";
    std::vector<std::string> found;
    std::error_code absent;
    for (const auto& entry : std::filesystem::directory_iterator(output.parent_path(), absent)) {
      const std::string name = entry.path().filename().string();
      Shard shard;
      char dash = 0;
      std::istringstream numbers(name.starts_with(start) ? name.substr(start.size()) : "");
      numbers >> shard.index;
      numbers.ignore(3);  // "-of"
      numbers >> dash >> shard.count;
      if (numbers && shard.count > 1 && rows_file_for(shard.file_for(output)) == entry.path())
        found.push_back(shard.file_for(output_));
    }
    if (found.empty()) fail("there are no parts such as {}; give the -o of the runs", Shard{0, 2}.file_for(output_));
    std::ranges::sort(found);
    return found;
  }

  void add(const std::string& path) {
    const std::optional<Progress> progress = Progress::load(path);
    const std::string rows = rows_file_for(path);
    if (!progress && std::filesystem::exists(rows) && std::filesystem::is_empty(rows)) return;  // killed while loading
    if (!progress) fail("{} is missing; copy it along with its part", Progress::file_for(path));
    if (Digest digest; !progress->describes(path, digest))
      fail("{} is missing, or was changed after the run wrote it; run its shard again with --overwrite", rows);
    if (std::error_code absent; std::filesystem::equivalent(path, output_, absent))
      fail<UsageError>("{} is one of the parts; name another output", output_);
    if (!parts_.empty()) {
      const Part& other = parts_.begin()->second;
      const std::string difference = other.progress.shard.count != progress->shard.count
                                         ? "number of shards"
                                         : other.progress.difference_from(*progress);
      if (!difference.empty())
        fail("{} is from a run with another {} than {}; remove one", path, difference, other.path);
    }
    parts_.emplace(progress->shard.index, Part{path, *progress});
  }

  void check_complete() const {
    constexpr size_t kMaxNamed = 10;
    if (parts_.empty()) fail("no shard has written a row yet; run the job again, and then merge");
    const Progress& any = parts_.begin()->second.progress;
    std::set<int64_t> rows;
    std::vector<std::string> shards;
    int64_t missing = 0;
    for (Shard shard{0, any.shard.count}; shard.index < shard.count; ++shard.index) {
      const int64_t done = parts_.contains(shard.index) ? parts_.at(shard.index).progress.tally.rows() : 0;
      const int64_t left = shard.rows_of(any.input_rows) - done;
      if (left > 0 && shards.size() < kMaxNamed) shards.push_back(fmt::format("{}/{}", shard.index, shard.count));
      for (int64_t i = 0; i < std::min<int64_t>(left, kMaxNamed); ++i)
        rows.insert((done + i) * shard.count + shard.index + 1);
      missing += left;
    }
    while (rows.size() > kMaxNamed) rows.erase(std::prev(rows.end()));
    if (missing == 1)
      fail("row {} of {} is missing; run shard {} again, and then merge", *rows.begin(), any.input_rows, shards[0]);
    if (missing > 1)
      fail("{} of {} rows are missing: {}{}; run shard {} again, and then merge", missing, any.input_rows,
           fmt::join(rows, ", "), missing > std::ssize(rows) ? " and so on" : "", fmt::join(shards, ", "));
  }

  // In our own tables, a line break is inside a cell just when an odd number of quotes came before it.
  static std::string next_row(Part& part) {
    const bool is_csv = part.progress.is_table && !names_a_workbook(part.path);
    std::string row;
    for (bool is_quoted = false; is_quoted || !row.ends_with('\n');) {
      if (part.used == part.buffer.size()) read_more(part);
      row += part.buffer[part.used++];
      is_quoted ^= is_csv && row.back() == '"';
    }
    if (part.progress.is_array && row.ends_with(",\n")) row.erase(row.size() - 2, 1);
    return row;
  }

  static void read_more(Part& part) {
    std::ifstream file(rows_file_for(part.path), std::ios::binary);
    part.buffer.resize(1 << 15);
    file.seekg(std::streamoff(part.offset)).read(part.buffer.data(), std::ssize(part.buffer));
    if (file.gcount() == 0) fail("{} ends too soon; run its shard again with --overwrite", part.path);
    part.buffer.resize(file.gcount());
    part.offset += file.gcount();
    part.used = 0;
  }

  std::string output_;
  std::map<int, Part> parts_;
};

}  // namespace ix
