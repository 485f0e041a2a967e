// A batch's output file, which survives being killed: rows reach the disk before the progress that counts them, and
// whatever lies past that count is dropped on resuming.
#pragma once

#include "runtime/batch/progress.h"
#include "runtime/batch/workbook/writer.h"
#include "runtime/platform/storage.h"

namespace ix {

class Journal {
 public:
  // Changes no file until begin(). A trial run (--limit) that already has `limit` rows starts again.
  Journal(std::string path, Progress fresh, bool may_overwrite, int64_t limit = INT64_MAX)
      : path_(checked(std::move(path))),
        rows_path_(checked(rows_file_for(path_))),
        may_overwrite_(may_overwrite),
        existed_(std::filesystem::exists(rows_path_)),
        file_(rows_path_),
        progress_(std::move(fresh)) {
    if (!file_.try_lock()) fail("another run is writing {}; wait for it, or name another output", path_);
    progress_.hash = digest_.so_far();
    try {
      resume_or_refuse(limit);
    } catch (...) {
      remove_if_unused();
      throw;
    }
  }
  Journal(const Journal&) = delete;
  ~Journal() { remove_if_unused(); }

  [[nodiscard]] const Progress& progress() const { return progress_; }
  [[nodiscard]] size_t pending_bytes() const { return pending_.size(); }

  // `text` is one row with its newline, or a table's header, or empty.
  void add(std::string_view text, const Tally& tally) {
    if (progress_.is_array && !text.empty()) {
      pending_ += progress_.bytes == 0 && pending_.empty() ? "[\n" : ",\n";
      text.remove_suffix(1);
    }
    pending_ += text;
    progress_.tally.add(tally);
  }

  // Call it before add(). It drops what was not committed, and marks the file as this run's.
  void begin() {
    has_begun_ = true;
    file_.truncate(progress_.bytes);
    progress_.save(path_);
    file_.append(progress_.closing());
  }

  void commit() {
    if (pending_.empty()) return;
    if (progress_.is_array) file_.truncate(progress_.bytes);
    progress_.bytes += pending_.size();
    progress_.hash = digest_.add(pending_).so_far();
    pending_ += progress_.closing();
    file_.append(pending_);
    file_.sync();
    pending_.clear();
    progress_.save(path_);
  }

  // Call it when the run ends or is stopped. An output that is a workbook is made of the committed rows only then.
  void publish() {
    if (!names_a_workbook(path_)) return;
    WorkbookWriter writer;
    std::ifstream rows(rows_path_, std::ios::binary);
    for (std::string line; std::getline(rows, line);) writer.add_row(parse_json(line));
    if (!rows.eof()) fail("cannot read {}; run the same command again", rows_path_);
    const std::string workbook = writer.finish();
    const std::string old_hash = workbook_hash();
    if (!may_replace(old_hash))
      fail("{} was changed during the run; move it away, and run the same command again", path_);
    progress_.workbooks = {old_hash, Digest().add(workbook).finish()};
    progress_.save(path_);
    AtomicFile::replace(path_, workbook);
  }

 private:
  // Empty if there is no workbook. It is not read through open_for_reading(), which is for inputs.
  [[nodiscard]] std::string workbook_hash() const {
    if (!names_a_workbook(path_) || !std::filesystem::exists(path_) || std::filesystem::is_empty(path_)) return "";
    std::ifstream file(path_, std::ios::binary);
    return Digest().add(std::string(std::istreambuf_iterator<char>(file), {})).finish();
  }

  [[nodiscard]] bool may_replace(const std::string& workbook) const {
    return workbook.empty() || may_overwrite_ || std::ranges::count(progress_.workbooks, workbook) > 0;
  }

  [[noreturn]] void refuse(const std::string& why) const {
    fail("{} {}; name another output, or give --overwrite to start again", path_, why);
  }

  static std::string checked(std::string path) {
    if (path == "-" || (std::filesystem::exists(path) && !std::filesystem::is_regular_file(path)))
      fail<UsageError>("{} is not a regular file, so the run could not resume; name one with -o", path);
    return std::filesystem::path(path).has_parent_path() ? path : "./" + path;
  }

  void resume_or_refuse(int64_t limit) {
    const std::optional<Progress> old = Progress::load(path_);
    // Without the rows that it was made of, a workbook is the only copy of its answers.
    if (old && (file_.size() > 0 || old->tally.rows() == 0)) progress_.workbooks = old->workbooks;
    const std::string workbook = workbook_hash();
    if (!may_replace(workbook) && old && progress_.workbooks.empty()) refuse("cannot be resumed without " + rows_path_);
    if (!may_replace(workbook))
      refuse(progress_.workbooks.empty() ? "exists, and is not from a batch run"
                                         : "was changed after the run wrote it");
    if (file_.size() == 0) return;
    Digest digest;
    const bool is_ours = old && old->describes(path_, digest);
    if (is_ours && old->tally.rows() == 0) return;
    std::string difference = old ? old->difference_from(progress_) : "";
    if (old && (old->shard.index != progress_.shard.index || old->shard.count != progress_.shard.count))
      difference = "--shard";
    if (is_ours && difference.empty() && (old->is_trial ? old->tally.rows() < limit : !progress_.is_trial)) {
      progress_.bytes = old->bytes;
      progress_.hash = old->hash;
      progress_.tally = old->tally;
      progress_.earlier_rows = old->earlier_rows;
      progress_.is_array = old->is_array;  // version 1 wrote JSON Lines under any name
      digest_ = std::move(digest);
      return;
    }
    if (may_overwrite_ || (is_ours && old->is_trial)) return;
    if (!old) refuse("exists, and is not from a batch run");
    if (!is_ours) refuse("was changed after the run wrote it");
    if (difference.empty()) refuse("is from a full run, which a trial would replace");
    refuse("was begun with another " + difference);
  }

  void remove_if_unused() const {
    std::error_code gone;
    if (!existed_ && !has_begun_ && file_.size() == 0) std::filesystem::remove(rows_path_, gone);
  }

  std::string path_, rows_path_;
  bool may_overwrite_, existed_, has_begun_ = false;
  GrowingFile file_;
  Progress progress_;
  Digest digest_;
  std::string pending_;
};

}  // namespace ix
