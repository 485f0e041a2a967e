// Model signing: detached Ed25519 signatures over a file's SHA-256. docs/identity.md has the format.
#pragma once

#include <openssl/pem.h>

#include "core/digest.h"
#include "runtime/platform/files.h"
#include "runtime/platform/memory.h"

namespace ix {

class SigningKey {
 public:
  static SigningKey read_private(const std::string& path) {
    return read_all(path, PEM_read_bio_PrivateKey, "private", "`openssl genpkey -algorithm ed25519` makes one")[0];
  }
  static std::vector<SigningKey> read_public(const std::string& path) {
    return read_all(path, PEM_read_bio_PUBKEY, "public", "`openssl pkey -pubout` gives that of a private one");
  }

  // The public half, in hexadecimal.
  [[nodiscard]] std::string name() const {
    uint8_t bytes[32];
    size_t size = sizeof bytes;
    EVP_PKEY_get_raw_public_key(key_.get(), bytes, &size);
    return fmt::format("{:02x}", fmt::join(bytes, ""));
  }

  [[nodiscard]] std::string sign(std::string_view message) const {
    uint8_t signature[kSignatureBytes];
    size_t size = sizeof signature;
    const Context context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
    if (EVP_DigestSignInit(context.get(), nullptr, nullptr, nullptr, key_.get()) != 1 ||
        EVP_DigestSign(context.get(), signature, &size, bytes_of(message), message.size()) != 1)
      fail("OpenSSL cannot sign with Ed25519; check its configuration");
    return fmt::format("{:02x}", fmt::join(signature, ""));
  }

  // Accepts only the lowercase hexadecimal that sign() gives.
  [[nodiscard]] bool has_signed(std::string_view message, const std::string& hexadecimal) const {
    uint8_t signature[kSignatureBytes] = {};
    size_t size = 0;
    OPENSSL_hexstr2buf_ex(signature, sizeof signature, &size, hexadecimal.c_str(), '\0');
    const Context context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
    return fmt::format("{:02x}", fmt::join(signature, "")) == hexadecimal &&
           EVP_DigestVerifyInit(context.get(), nullptr, nullptr, nullptr, key_.get()) == 1 &&
           EVP_DigestVerify(context.get(), signature, sizeof signature, bytes_of(message), message.size()) == 1;
  }

 private:
  static constexpr size_t kSignatureBytes = 64;
  using Context = std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)>;

  explicit SigningKey(EVP_PKEY* key) : key_(key, EVP_PKEY_free) {}
  static const uint8_t* bytes_of(std::string_view text) { return reinterpret_cast<const uint8_t*>(text.data()); }

  static std::vector<SigningKey> read_all(const std::string& path, decltype(&PEM_read_bio_PUBKEY) read,
                                          const char* kind, const char* advice) {
    const std::string pem = read_file(path);
    const std::unique_ptr<BIO, decltype(&BIO_free)> source(BIO_new_mem_buf(pem.c_str(), -1), BIO_free);
    std::vector<SigningKey> keys;
    while (EVP_PKEY* found = read(source.get(), nullptr, nullptr, nullptr))
      if (const SigningKey key(found); EVP_PKEY_is_a(found, "ED25519") == 1) keys.push_back(key);
    if (keys.empty()) fail("{} holds no {} Ed25519 key in PEM that can be read; {}", path, kind, advice);
    return keys;
  }

  std::shared_ptr<EVP_PKEY> key_;
};

// The signature of a model file, or of all its shards. It hashes the very mappings that are then used, so the file
// cannot be replaced between the check and the load.
class Signature {
 public:
  explicit Signature(std::span<const MappedFile> shards) : shards_(shards), path_(shards[0].name() + ".sig") {}

  [[nodiscard]] const std::string& path() const { return path_; }

  void write(const SigningKey& key) const {
    AtomicFile file(path_);
    std::string text = head(key);
    for (const MappedFile& shard : shards_) text += line_of(shard);
    file.write(fmt::format("{}{}{}\n", text, kLastLine, key.sign(text)));
    file.commit();
  }

  // Returns the name of the key that signed.
  std::string verify(const std::vector<std::string>& key_files) const {  // NOLINT(modernize-use-nodiscard)
    std::vector<SigningKey> keys;
    for (const std::string& file : key_files)
      std::ranges::copy(SigningKey::read_public(file), std::back_inserter(keys));
    const std::string text = read(), message = text.substr(0, text.rfind(kLastLine));
    const auto key = std::ranges::find_if(keys, [&](const SigningKey& own) { return message.starts_with(head(own)); });
    if (key == keys.end()) fail("{} was not made with a trusted key; check --trust", path_);
    const std::string last = text.substr(std::min(text.size(), message.size() + kLastLine.size()));
    if (!key->has_signed(message, last.substr(0, last.size() - 1)))
      fail("{} is damaged or forged; get it again", path_);
    size_t at = head(*key).size();
    for (const MappedFile& shard : shards_) {
      const std::string line = line_of(shard);
      if (message.compare(at, line.size(), line) != 0)
        fail("{} is not the file that was signed; download it again", shard.name());
      at += line.size();
    }
    if (at != message.size()) fail("{} was signed with more shards; download them all", shards_[0].name());
    return key->name();
  }

 private:
  static constexpr std::string_view kFormat = "inference-x signature ", kLastLine = "ed25519 ";
  static constexpr size_t kMaxBytes = 8 << 20;         // enough for 65535 shards
  static constexpr size_t kHashChunkBytes = 16 << 20;  // each is released once hashed, to keep the resident set small

  static std::string head(const SigningKey& key) { return fmt::format("{}1\nkey {}\n", kFormat, key.name()); }

  static std::string line_of(const MappedFile& shard) {
    Digest digest;
    for (std::span<const uint8_t> rest = shard.bytes(); !rest.empty();) {
      const std::span<const uint8_t> chunk = rest.first(std::min(rest.size(), kHashChunkBytes));
      load_file_pages(chunk);
      digest.add(chunk.data(), chunk.size());
      release_file_pages(chunk);
      rest = rest.subspan(chunk.size());
    }
    return fmt::format("sha256 {}\n", digest.finish());
  }

  // Normalizes line endings and trailing whitespace, which Git and editors change.
  [[nodiscard]] std::string read() const {
    if (!std::filesystem::exists(path_)) fail("{} is not signed: there is no {}", shards_[0].name(), path_);
    const MappedFile file(path_);
    std::string text;
    const auto end_line = [&] {
      text.erase(text.find_last_not_of(" \t\n") + 1);
      text += '\n';
    };
    for (const uint8_t byte : file.bytes().first(std::min(file.bytes().size(), kMaxBytes))) {
      if (byte == '\n' || byte == '\r') {
        end_line();
      } else {
        text.push_back(static_cast<char>(byte));
      }
    }
    end_line();
    if (!text.starts_with(kFormat)) fail("{} is no signature of `inference-x sign`; get it again", path_);
    if (!text.substr(kFormat.size()).starts_with("1\n")) fail("{} is in a later format; upgrade inference-x", path_);
    return text;
  }

  std::span<const MappedFile> shards_;
  std::string path_;
};

}  // namespace ix
