// SHA-1 and SHA-256, in hexadecimal.
#pragma once

#include <fmt/format.h>
#ifdef __EMSCRIPTEN__
#include <sha2.h>
#else
#include <openssl/evp.h>
#endif

#include <memory>
#include <string>
#include <string_view>

namespace ix {

#ifdef __EMSCRIPTEN__
// From libmd, since OpenSSL would be most of the module.
class Digest {
 public:
  Digest() { SHA256Init(&context_); }

  Digest& add(const void* data, size_t size) {
    SHA256Update(&context_, static_cast<const uint8_t*>(data), size);
    return *this;
  }
  Digest& add(std::string_view text) { return add(text.data(), text.size()); }

  std::string finish() {
    uint8_t bytes[SHA256_DIGEST_LENGTH];
    SHA256Final(bytes, &context_);
    return fmt::format("{:02x}", fmt::join(bytes, ""));
  }

 private:
  SHA2_CTX context_;
};
#else
class Digest {
 public:
  explicit Digest(const EVP_MD* kind = EVP_sha256()) { EVP_DigestInit_ex(context_.get(), kind, nullptr); }

  Digest& add(const void* data, size_t size) {
    EVP_DigestUpdate(context_.get(), data, size);
    return *this;
  }
  Digest& add(std::string_view text) { return add(text.data(), text.size()); }

  std::string finish() {
    unsigned char bytes[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    EVP_DigestFinal_ex(context_.get(), bytes, &size);
    return fmt::format("{:02x}", fmt::join(bytes, bytes + size, ""));
  }

  // The digest of what has been added. Unlike after finish(), more can be added.
  [[nodiscard]] std::string so_far() const {
    Digest copy;
    EVP_MD_CTX_copy_ex(copy.context_.get(), context_.get());
    return copy.finish();
  }

 private:
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};
#endif

}  // namespace ix
