// Who may open a file on Windows: its access control list.
#include "runtime/platform/os.h"
#include "runtime/platform/windows/win32.h"
// These need windows.h first.
#include <aclapi.h>

namespace ix::os {
namespace {

using LocalMemory = std::unique_ptr<void, decltype(&LocalFree)>;

// A SID of this process's token. TOKEN_USER and TOKEN_OWNER both begin with a pointer to it.
class TokenSid {
 public:
  explicit TokenSid(TOKEN_INFORMATION_CLASS which) {
    HANDLE opened = nullptr;
    OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &opened);
    const OwnedHandle token(opened);
    DWORD size = 0;
    GetTokenInformation(token.get(), which, static_cast<void*>(buffer_), sizeof buffer_, &size);
  }
  TokenSid(const TokenSid&) = delete;

  [[nodiscard]] PSID get() const { return buffer_[0]; }
  [[nodiscard]] bool is(PSID other) const { return get() != nullptr && EqualSid(get(), other) != FALSE; }

 private:
  void* buffer_[(sizeof(TOKEN_USER) + SECURITY_MAX_SID_SIZE) / sizeof(void*) + 1] = {};
};

// FAT and some network drives have no such lists, as they have no modes on Linux.
bool is_done(DWORD error) {
  if (error == ERROR_SUCCESS || error == ERROR_NOT_SUPPORTED || error == ERROR_INVALID_FUNCTION) return true;
  set_errno(error);
  return false;
}

// Replaces the list by one that names this user alone, and that inherits nothing.
bool restrict_to_user(HANDLE file, DWORD inheritance) {
  const TokenSid user(TokenUser);
  alignas(ACL) std::byte buffer[sizeof(ACL) + sizeof(ACCESS_ALLOWED_ACE) + SECURITY_MAX_SID_SIZE];
  auto* list = reinterpret_cast<ACL*>(buffer);
  return succeeded(InitializeAcl(list, sizeof buffer, ACL_REVISION)) &&
         succeeded(AddAccessAllowedAceEx(list, ACL_REVISION, inheritance, FILE_ALL_ACCESS, user.get())) &&
         is_done(SetSecurityInfo(file, SE_FILE_OBJECT, DACL_SECURITY_INFORMATION | PROTECTED_DACL_SECURITY_INFORMATION,
                                 nullptr, nullptr, list, nullptr));
}

}  // namespace

bool make_private(int file) { return restrict_to_user(handle_of(file), 0); }

// What an administrator creates belongs to the group of them, which is then the token's owner. On FAT, everyone owns.
bool make_private_folder(const Path& folder) {
  const OwnedHandle opened(CreateFileW(folder.c_str(), READ_CONTROL | WRITE_DAC,
                                       FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, nullptr, OPEN_EXISTING,
                                       FILE_FLAG_BACKUP_SEMANTICS, nullptr));
  PSID owner = nullptr;
  PSECURITY_DESCRIPTOR descriptor = nullptr;
  if (!opened || !is_done(GetSecurityInfo(opened.get(), SE_FILE_OBJECT, OWNER_SECURITY_INFORMATION, &owner, nullptr,
                                          nullptr, nullptr, &descriptor)))
    return false;
  const LocalMemory owned(descriptor, LocalFree);
  const bool is_ours = owner == nullptr || IsWellKnownSid(owner, WinWorldSid) != FALSE ||
                       TokenSid(TokenUser).is(owner) || TokenSid(TokenOwner).is(owner);
  return is_ours && restrict_to_user(opened.get(), OBJECT_INHERIT_ACE | CONTAINER_INHERIT_ACE);
}

bool copy_permissions(const Path& from, int file) {
  ACL* list = nullptr;
  PSECURITY_DESCRIPTOR descriptor = nullptr;
  const DWORD error = GetNamedSecurityInfoW(from.c_str(), SE_FILE_OBJECT, DACL_SECURITY_INFORMATION, nullptr, nullptr,
                                            &list, nullptr, &descriptor);
  if (error != ERROR_SUCCESS) return is_done(error);
  const LocalMemory owned(descriptor, LocalFree);
  SECURITY_DESCRIPTOR_CONTROL control = 0;
  DWORD revision = 0;
  GetSecurityDescriptorControl(descriptor, &control, &revision);
  const SECURITY_INFORMATION inheritance =
      (control & SE_DACL_PROTECTED) != 0 ? PROTECTED_DACL_SECURITY_INFORMATION : UNPROTECTED_DACL_SECURITY_INFORMATION;
  return is_done(SetSecurityInfo(handle_of(file), SE_FILE_OBJECT, DACL_SECURITY_INFORMATION | inheritance, nullptr,
                                 nullptr, list, nullptr));
}

}  // namespace ix::os
