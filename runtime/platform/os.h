// All that the runtime needs of an operating system. linux.cpp, macos.cpp and wasm.cpp implement it together with
// posix/, and windows/ does so alone. The other headers here build on it, and are the same for every system.
// A call that fails returns false, -1, null or nothing, and sets errno, on Windows too.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace ix::os {

using Path = std::filesystem::path;
using Bytes = std::span<const uint8_t>;

// ---- Files, by their descriptors

constexpr int kStandardInput = 0, kStandardOutput = 1, kStandardError = 2;

enum class OpenFor {
  Reading,
  ReadingAtOnce,  // does not wait for the writer of a named pipe
  Logging,        // creates it if need be, and appends
  Growing,        // the same, and can also truncate and lock it
  Locking,        // creates it if need be, for try_lock(). Where that can be forbidden, nobody may delete it meanwhile
  Creating,       // fails if it exists
  Probing,        // for try_lock() alone; follows no link
};
int open(const Path& path, OpenFor purpose);
void close(int file);

// These may do less than was asked. read() fails with EINTR if Ctrl-C comes while it waits.
ptrdiff_t read(int file, void* out, size_t size);
ptrdiff_t read_at(int file, void* out, size_t size, uint64_t offset);
ptrdiff_t write(int file, const void* data, size_t size);
bool truncate(int file, uint64_t size);

struct FileStatus {
  bool is_regular = false;
  uint64_t device = 0, inode = 0, size = 0;
  timespec modified = {};
};
std::optional<FileStatus> status(int file);
std::optional<FileStatus> status(const Path& path);

// What a write changes. This is cheap enough to ask at each step, while status() also asks Windows for the volume.
struct FileVersion {
  uint64_t size = 0;
  timespec modified = {};
  int64_t changed_nanoseconds = 0;  // also moved by a rename, and not kept by a copy; 0 on FAT under Windows
};
std::optional<FileVersion> file_version(int file);

// Returns when the bytes are on the disk itself.
bool sync(int file);
// Makes a rename in the folder survive a power cut. Also true where the system cannot do that.
bool sync_folder(const Path& folder);
// Replaces `to` in one step.
bool rename(const Path& from, const Path& to);

// A file in `folder` that has no name until give_name(), and so is gone however the process ends. Few systems can.
int open_unnamed(const Path& folder);
bool give_name(int unnamed_file, const Path& path);

// An exclusive lock that ends with the descriptor or the process. False only if another holds it, so a file system
// without locks counts as unlocked. Where locks keep others from the bytes, `is_lock_file` takes the byte that Python's
// filelock does, and otherwise one past any end.
bool try_lock(int file, bool is_lock_file = false);

bool is_writable(const Path& path);
// Leaves access to the owner alone. A folder of another user's is refused.
bool make_private(int file);
bool make_private_folder(const Path& folder);
bool copy_permissions(const Path& from, int file);

// A new descriptor whose read_at() bypasses the page cache, and takes only whole, aligned blocks of 4096 bytes.
int reopen_uncached(int file);
// For where that fails: no read-ahead, and dropping what was read from the page cache.
void expect_random_reads(int file);
void drop_cached(int file, uint64_t offset, size_t size);

// ---- Memory

size_t page_bytes();
// Zeroed memory that takes no RAM until it is touched.
void* allocate(size_t bytes);
void deallocate(void* start, size_t bytes);
void set_huge_pages(void* start, size_t bytes, bool wanted);
// Whether the process's limits (`ulimit -d` and `-v`, strict overcommit, a job's) allow so much more.
bool can_allocate(size_t bytes);

const uint8_t* map_file(int file, size_t size);
void unmap_file(Bytes mapping);
enum class Paging { Load, Release, NoReadahead };
void advise(Bytes mapped, Paging advice);
bool lock_pages(Bytes bytes);

// The memory that could be used without swapping. The page cache counts as available.
size_t available_memory();
// The allocator keeps what is freed. These make it return large blocks from now on, and all that it has now.
void return_large_blocks();
void return_free_memory();

// ---- Processors and threads

std::string cpu_name();

struct ArmFeatures {
  bool dot = false, i8mm = false;
};
ArmFeatures arm_features();
// Whether this process may use the AMX registers of an x86 CPU that has them.
bool request_amx();

struct LogicalCpu {
  int id = 0;
  int core = 0;  // the same for the hardware threads of a physical core
  int node = 0;  // a thread runs best if it stays within one: a NUMA node, or a processor group of Windows
};
// Those that this process may use and that are worth a worker.
std::vector<LogicalCpu> usable_cpus();
// How many CPUs' worth of time the process is allowed, if that is limited.
std::optional<double> cpu_quota();
// Keeps the calling thread on these, which are of one node.
void bind_thread(std::span<const int> cpus);
// Asks the scheduler not to take the calling thread for background work, which goes to slow cores.
void prefer_performance_cores();

// Sleeps unless `word` differs from `seen`, and may wake early.
void futex_wait(std::atomic<uint32_t>& word, uint32_t seen);
void futex_wake_all(std::atomic<uint32_t>& word);

// A thread with a stack of this size. Each must be joined or detached.
using ThreadHandle = uintptr_t;
std::optional<ThreadHandle> start_thread(void* (*run)(void*), void* argument, size_t stack_bytes);
void join_thread(ThreadHandle thread);
void detach_thread(ThreadHandle thread);

// ---- The process

int process_id();
bool is_running(int process);

// As NAME=VALUE.
std::vector<std::string> environment_entries();
// The variable that names the user's home folder, for Python and Go too, and so for the hub's client and Ollama.
extern const char* const kHomeVariable;
// What a shell redirects from to give no input.
extern const char* const kNullDevice;
// Whether this path, with slashes between its parts, means nothing else to the system: no drive, stream or device.
bool is_ordinary_path(std::string_view relative_path);
// Whether the TLS library asks the system which authorities it trusts, instead of reading a file.
extern const bool kTlsUsesSystemStore;

enum class Signal {
  Interrupt,   // Ctrl-C. It makes a waiting read() fail
  Terminate,   // SIGTERM, or Ctrl-Break
  Hangup,      // the terminal closes
  BrokenPipe,  // only ever ignored
  LostPage,    // a page of a mapped file cannot be read
};
// SIG_DFL and SIG_IGN are handlers too. Returns the previous one. A handler may run on any thread.
using SignalHandler = void (*)(int);
SignalHandler handle_signal(Signal signal, SignalHandler handler);
// Safe in a handler.
[[noreturn]] void exit_now(int status);

// ---- The standard streams

// Call it first. Afterwards they pass bytes unchanged, a terminal takes them as UTF-8, and none of the three
// descriptors is free for a file to take.
void prepare_standard_streams();
bool is_terminal(int stream);
bool is_terminal_with_escapes(int stream);
// Or the usual size, if the terminal does not tell.
struct TerminalSize {
  int columns = 80, rows = 24;
};
TerminalSize terminal_size(int stream);
// Writes to stdout, and flushes it. Ctrl-C does not cut short a write to a terminal that lags.
bool write_standard_output(std::string_view text);
// Never fails, and raises no signal: a message that nobody can read must not end the work.
void write_standard_error(std::string_view text);
// Whether this failure to write standard output means that its reader has left.
bool is_broken_pipe(std::error_code failure);

// nohup and prepare_standard_streams() leave it open for writing only.
bool input_is_closed();
// True if bytes or the end have come.
bool wait_for_input(std::chrono::milliseconds timeout);
// Some parents, Node.js among them, pass on a pipe that does not block, and a read would fail while it is empty.
void make_input_blocking();

}  // namespace ix::os
