// Resolves -hf REPO[:QUANT] and -hff FILE to the files of a repository.
#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <iterator>
#include <set>
#include <string>
#include <vector>

#include "core/strings.h"
#include "runtime/convert/model_folder.h"
#include "runtime/convert/quant_mix.h"
#include "runtime/model/gguf_name.h"
#include "runtime/model/model_file.h"

namespace ix {

// What is wanted of a repository besides its model, since these may be files of their own.
struct Wanted {
  bool draft_head = false;
  bool projector = false;
  bool head_as_model = false;  // a draft head may stand in the model's place
};

struct RepoRequest {
  std::string repo, quant, file;
  Wanted wanted;

  // `text` is OWNER/NAME[:QUANT].
  RepoRequest(const std::string& text, std::string wanted_file, Wanted what)
      : repo(text.substr(0, text.find(':'))),
        quant(text.substr(std::min(repo.size() + 1, text.size()))),
        file(std::move(wanted_file)),
        wanted(what) {
    const auto allowed = [](unsigned char c) {
      return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.' || c == '/';
    };
    const auto contains = [framed = '/' + repo + '/'](const char* part) {
      return framed.find(part) != std::string::npos;
    };
    if (std::ranges::count(repo, '/') != 1 || !std::ranges::all_of(repo, allowed) || contains("//") || contains("/.") ||
        contains("..") || contains("--"))
      fail<UsageError>("{} is not a repository; write OWNER/NAME[:QUANT], as in HuggingFaceTB/SmolLM2-360M-Instruct",
                       text);
  }

  [[nodiscard]] std::string name() const { return repo.substr(repo.find('/') + 1); }
};

// Either a GGUF file's shards, or the type to convert the repository's safetensors to.
struct FileChoice {
  std::vector<std::string> shards;
  const QuantMix* conversion = nullptr;
  bool is_companion = false;  // such as an mmproj file, which only -hff can choose
};

class FileChooser {
 public:
  FileChooser(const RepoRequest& request, const std::set<std::string>& files)
      : request_(request), files_(files), models_(models_among(files)) {
    if (models_.empty() && request.wanted.head_as_model)
      std::ranges::copy_if(files, std::back_inserter(models_), may_be_head);
    // Where several match, as Q4_K_M and UD-Q4_K_M do, the shortest path wins.
    std::ranges::stable_sort(models_, {}, &std::string::size);
  }

  // The shards of each GGUF model that has all of them.
  static std::vector<std::vector<std::string>> complete_models(const std::set<std::string>& files) {
    std::vector<std::vector<std::string>> models;
    for (const std::string& file : files)
      if (is_first_shard(file) && !is_companion(file) &&
          std::ranges::all_of(shards_of(file), [&](const std::string& shard) { return files.contains(shard); }))
        models.push_back(shards_of(file));
    return models;
  }

  // By its name alone.
  static bool may_be_head(const std::string& file) { return file.ends_with(".gguf") && GgufName(file).may_be_head(); }

  static std::vector<std::string> shards_of(const std::string& file) {
    std::vector<std::string> shards(std::max(shard_count(file), 1));
    for (int i = 0; i < std::ssize(shards); ++i) shards[i] = shard_name(file, i + 1);
    return shards;
  }

  [[nodiscard]] FileChoice choose() const {
    const std::string& quant = request_.quant;
    if (!request_.file.empty()) {
      if (!files_.contains(request_.file) || !request_.file.ends_with(".gguf"))
        fail_no_match("GGUF file named " + request_.file);
      return with_shards(request_.file);
    }
    for (const std::string& word : quant.empty() ? std::vector<std::string>{"Q4_K_M", "Q8_0"} : std::vector{quant})
      for (const std::string& model : models_)
        if (has_word(model, word, "_")) return with_shards(model);
    const bool is_adapter =
        has(ModelFolder::kAdapterConfig) && (has("adapter_model.safetensors") || has("adapter_model.bin"));
    if (!is_adapter && (has(ModelFolder::kWeights) || has(ModelFolder::kWeightIndex)))
      return {{}, &quant_mix(quant.empty() ? std::string(kDefaultQuantMix) : quant)};
    if (quant.empty() && models_.size() == 1) return with_shards(models_.front());
    if (quant.empty() && request_.wanted.head_as_model && has_only_heads())
      return with_shards(
          *std::ranges::min_element(models_, {}, [](const std::string& file) { return GgufName(file).bits; }));
    if (is_adapter && models_.empty()) refuse_adapter(request_.repo, ModelFolder::kAdapterConfig);
    fail_no_match((quant.empty() ? "Q4_K_M or Q8_0" : quant) + " file");
  }

 private:
  static constexpr std::string_view kShardSuffix = "-00000-of-00000.gguf";

  [[nodiscard]] bool has(std::string_view file) const { return files_.contains(std::string(file)); }

  [[nodiscard]] bool has_only_heads() const { return !models_.empty() && std::ranges::all_of(models_, may_be_head); }

  // Matches a whole word, ignoring case. With "_" as `not_followed_by`, Q4_K matches model_Q4_K but not Q4_K_M.
  static bool has_word(const std::string& name, const std::string& word, std::string_view not_followed_by) {
    const std::string text = ' ' + uppercase(name) + ' ', wanted = uppercase(word);
    const auto is_letter = [&](size_t at) { return std::isalnum(static_cast<unsigned char>(text[at])) != 0; };
    for (size_t at = text.find(wanted, 1); at != std::string::npos; at = text.find(wanted, at + 1)) {
      const size_t end = at + wanted.size();
      if (!is_letter(at - 1) && !is_letter(end) && not_followed_by.find(text[end]) == std::string_view::npos)
        return true;
    }
    return false;
  }

  static std::string base_name(const std::string& file) { return file.substr(file.rfind('/') + 1); }

  static bool is_first_shard(const std::string& file) { return file.ends_with(".gguf") && shard_name(file, 1) == file; }

  // A file that accompanies a model: a multimodal projector, an importance matrix, a calibration or a draft model.
  static bool is_companion(const std::string& file) {
    const std::string name = base_name(file);
    const auto contains = [&](const char* word) { return has_word(name, word, ""); };
    const auto starts = [&](const char* prefix) { return name.starts_with(prefix); };
    return std::ranges::any_of(std::array{"mmproj", "imatrix", "draft", "calibration"}, contains) ||
           std::ranges::any_of(std::array{"mtp-", "eagle3-", "dflash-", "dspark-"}, starts) ||
           uppercase('/' + file).find("/MTP/") != std::string::npos;
  }

  // Such a name may be a draft model's, or a full model's with a draft head. The latter mostly have MTP in capitals.
  static bool may_be_draft_model(const std::string& file) {
    const std::string name = base_name(file);
    const auto contains = [&](const char* word) { return has_word(name, word, ""); };
    return name.find("mtp-") != std::string::npos || uppercase(name).starts_with("MTP-") ||
           std::ranges::any_of(std::array{"eagle3", "dflash", "dspark"}, contains);
  }

  // Fine-tunes are called assistants too. Gemma 4's head has that name, or else that of the model beside it.
  static bool is_assistant_of(const GgufName& head, const GgufName& model) {
    return head.has_assistant_word && !model.has_assistant_word &&
           (head.model == model.model || replaced(head.model, " ", "").find("GEMMA4") != std::string::npos);
  }

  static std::vector<std::string> models_among(const std::set<std::string>& files) {
    std::vector<std::string> models;
    for (const std::string& file : files)
      if (is_first_shard(file) && !is_companion(file)) models.push_back(file);
    if (!std::ranges::all_of(models, may_be_draft_model)) std::erase_if(models, may_be_draft_model);
    const std::vector<GgufName> names(models.begin(), models.end());
    std::erase_if(models, [&](const std::string& file) {
      const GgufName head(file);
      return std::ranges::any_of(names, [&](const GgufName& model) { return is_assistant_of(head, model); });
    });
    return models;
  }

  // 0 for a file that is not split.
  static int shard_count(const std::string& file) {
    const std::string suffix = file.substr(file.size() - std::min(file.size(), kShardSuffix.size()));
    const auto fits = [](char c, char pattern) { return pattern == '0' ? c >= '0' && c <= '9' : c == pattern; };
    return std::ranges::equal(suffix, kShardSuffix, fits) ? std::stoi(suffix.substr(suffix.rfind('-') + 1)) : 0;
  }

  static std::string shard_name(const std::string& file, int shard) {
    const int count = shard_count(file);
    if (count == 0) return file;
    return file.substr(0, file.size() - kShardSuffix.size()) + ModelFile::shard_suffix(shard - 1, count);
  }

  [[nodiscard]] FileChoice with_shards(const std::string& file) const {
    FileChoice choice{shards_of(file), nullptr, is_companion(file)};
    for (const std::string& shard : choice.shards)
      if (!has(shard)) fail("{} lacks the shard {}; choose another file of it", request_.repo, shard);
    return choice;
  }

  [[noreturn]] void fail_no_match(const std::string& what) const {
    constexpr size_t kListed = 30;
    if (models_.empty() && request_.file.empty())
      fail("{} has neither a GGUF model nor model.safetensors; choose another repository", request_.repo);
    if (models_.empty()) fail("{} has no {}; leave out -hff", request_.repo, what);
    fail("{} has no {}; with :QUANT or -hff, choose from {}{}", request_.repo, what,
         fmt::join(std::span(models_).first(std::min(models_.size(), kListed)), ", "),
         models_.size() > kListed ? ", ..." : "");
  }

  const RepoRequest& request_;
  const std::set<std::string>& files_;
  std::vector<std::string> models_;  // each model's only file, or its first shard
};

}  // namespace ix
