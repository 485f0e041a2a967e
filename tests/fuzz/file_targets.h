// The readers of models, vocabularies, sidecars and batch files.
#pragma once

#include <sstream>

#include "core/importance.h"
#include "core/safetensors.h"
#include "runtime/batch/input.h"
#include "runtime/batch/progress.h"
#include "runtime/batch/workbook/writer.h"
#include "runtime/convert/config/hparams.h"
#include "runtime/convert/vocab/vocab_converter.h"
#include "runtime/lossy/calibration.h"
#include "runtime/model/model.h"
#include "runtime/text/tokenizer/tokenizer.h"
#include "runtime/vision/vision.h"
#include "tests/fuzz/checks.h"
#include "tests/support/tiny_model.h"

namespace ix::fuzz {

inline void touch(const Tensor& tensor) {
  [[maybe_unused]] static volatile int sum = 0;
  if (!tensor.data.empty()) sum = tensor.data.front() + tensor.data.back();
}

// The seed's projector is for a text model of this width.
inline void image_encoder(const ModelFile& file) {
  Config text_model(testing::tiny_model().metadata(), {});
  text_model.hidden_size = 64;
  LoadOptions options;
  options.threads = 1;
  options.images.max_tokens = 16;
  const Vision vision(file, text_model, options);
  const Image image{{31, 9}, std::vector<uint8_t>(size_t{3} * 31 * 9, 7)};
  size_t tokens = 0;
  for (const ImageText::Run& run : vision.text_of(image.size).runs) tokens += run.tokens;
  if (vision.memory_bytes() > 4 << 20) return;
  require(vision.encode(image, false).size() == tokens * vision.embedding_size());
}

inline void gguf(const std::string& input) {
  GgufParser(bytes_of(input).first(input.size() / 2), "input").parse_header(input.size());
  for (const Tensor& tensor : GgufParser(bytes_of(input), "input").parse().tensors) touch(tensor);
  const ModelFile file(saved("input.gguf", input));
  if (holds_image_encoder(file)) return image_encoder(file);
  LoadOptions options;
  options.threads = 1;
  options.ram = 64 << 20;
  const bool is_assistant = !find_architecture(file.metadata()).assists.empty();
  if (is_assistant || has_mtp_head(file.header())) options.draft_head_file = &file;
  require(ModelPlan(is_assistant ? testing::tiny_stateful()[1] : file, options).vocabulary() > 0);
}

inline void safetensors(const std::string& input) {
  for (const StoredTensor& tensor : SafetensorsParser(bytes_of(input), "input").parse()) touch(tensor);
}

inline void tokenizer(const std::string& input) {
  if (input.starts_with('\n')) {
    std::ignore = SentencePieceModel(input, "input").pieces();
    return;
  }
  if (!input.starts_with(kGgufMagic)) {
    std::ignore = TiktokenModel(input, "input").merges();
    return;
  }
  const Gguf file = GgufParser(bytes_of(input), "input").parse();
  const Tokenizer tokenizer(file.metadata);
  for (const bool special : {false, true})
    for (const Token token :
         tokenizer.encode("<s>ab  abc Élan 12\n東😀\xff" + input.substr(input.size() - 24), special, special))
      require(token >= 0 && token < tokenizer.size());
}

// A folder's three JSON files, a line each.
inline void folder(const std::string& input) {
  std::istringstream lines(input);
  for (const char* name : {"config.json", "tokenizer.json", "tokenizer_config.json"}) {
    std::string line;
    saved(name, std::getline(lines, line) ? line : "{}");
  }
  const ModelFolder files(".");
  const Hparams config(files.config());
  std::ignore = config.parts(config.layers() - 1);
  Metadata keys;
  VocabConverter(files, config.json(), 32, keys).convert();
  std::ignore = Tokenizer(keys).encode("ab abc", true, true);
}

// The first byte picks the kind of file, the encoding and whether there is a template.
inline void batch(const std::string& input) {
  constexpr const char* kNames[] = {"in.csv", "in.tsv", "in.jsonl", "in.txt", "in.json"};
  const int choice = input.empty() ? 0 : input[0];
  const BatchInput rows(
      saved(kNames[(choice & 16) != 0 ? 4 : choice & 3], std::string_view(input).substr(input.empty() ? 0 : 1)),
      (choice & 4) != 0 ? "windows-1252" : "UTF-8",
      (choice & 8) != 0 ? std::optional<std::string>("{a} {b}") : std::nullopt);
  require(rows.rows() <= std::ssize(input));
}

// The input is a workbook's styles, strings and sheet, with NUL bytes between them. A fuzzer could not keep a ZIP's
// checksums right. What is read must come back from our own workbook.
inline void workbook(const std::string& input) {
  ZipWriter zip;
  const auto add = [&](const char* part, std::string_view xml) {
    zip.open(part);
    zip.write(xml);
  };
  add("_rels/.rels", R"(<Relationship Type="officeDocument" Target="w"/>)");
  add("_rels/w.rels", R"(<a><Relationship Type="styles" Target="0"/><Relationship Type="sharedStrings" Target="1"/>)"
                      R"(<Relationship Id="s" Type="worksheet" Target="2"/></a>)");
  add("w", R"(<sheet name="s" id="s"/>)");
  std::istringstream parts(input);
  for (const char* part : {"0", "1", "2"}) {
    std::string xml;
    std::getline(parts, xml, '\0');
    add(part, xml);
  }
  Sheet sheet(saved("in.xlsx", zip.finish()), std::nullopt);
  sheet.rewind();
  WorkbookWriter writer;
  int rows = 0;
  for (; const std::optional<Record> record = sheet.next(); ++rows) writer.add_row(record->values);
  try {
    Sheet again(saved("out.xlsx", writer.finish()), std::nullopt);
    for (again.rewind(); again.next();) --rows;
  } catch (const Error&) {
    require(false);
  }
  require(rows == 0);
}

inline void sidecars(const std::string& input) {
  if (input.starts_with('{')) {
    saved("out.progress", input);
    std::ignore = Progress::load("out")->is_complete();
    return;
  }
  if (!input.starts_with(kGgufMagic)) {
    std::ignore = importance_in_dat(bytes_of(input));
    return;
  }
  Gguf file = GgufParser(bytes_of(input), "input").parse();
  if (!CalibrationKeys::are_in(file.metadata)) {
    std::ignore = importance_in_gguf(file);
    return;
  }
  CalibrationKeys::seal(file.metadata);
  std::ignore = CalibrationKeys::read(file.metadata, nullptr).importance();
}

}  // namespace ix::fuzz
