// Memory on Windows. It does not overcommit: untouched pages take no RAM, but count against RAM plus the paging file.
#include <malloc.h>

#include <algorithm>

#include "runtime/platform/os.h"
#include "runtime/platform/windows/win32.h"

namespace ix::os {
namespace {

// That of the job which this process is in, as in a container.
size_t job_memory_limit() {
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION job = {};
  QueryInformationJobObject(nullptr, JobObjectExtendedLimitInformation, &job, sizeof job, nullptr);
  const DWORD limits = job.BasicLimitInformation.LimitFlags;
  return std::min((limits & JOB_OBJECT_LIMIT_JOB_MEMORY) != 0 ? job.JobMemoryLimit : SIZE_MAX,
                  (limits & JOB_OBJECT_LIMIT_PROCESS_MEMORY) != 0 ? job.ProcessMemoryLimit : SIZE_MAX);
}

}  // namespace

size_t page_bytes() { return 4096; }

void* allocate(size_t bytes) {
  void* start = VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  return succeeded(start != nullptr) ? start : nullptr;
}

void deallocate(void* start, size_t /*bytes*/) { VirtualFree(start, 0, MEM_RELEASE); }

void set_huge_pages(void* /*start*/, size_t /*bytes*/, bool /*wanted*/) {}  // they need a privilege that users lack

bool can_allocate(size_t bytes) {
  void* probe = allocate(bytes);
  if (probe != nullptr) deallocate(probe, bytes);
  return probe != nullptr || bytes == 0;
}

const uint8_t* map_file(int file, size_t size) {
  const OwnedHandle section(CreateFileMappingW(handle_of(file), nullptr, PAGE_READONLY, 0, 0, nullptr));
  const void* start = section ? MapViewOfFile(section.get(), FILE_MAP_READ, 0, 0, size) : nullptr;
  return succeeded(start != nullptr) ? static_cast<const uint8_t*>(start) : nullptr;
}

void unmap_file(Bytes mapping) { UnmapViewOfFile(mapping.data()); }

// Unlocking pages that are not locked takes them out of the working set. Read-ahead cannot be turned off.
void advise(Bytes mapped, Paging advice) {
  WIN32_MEMORY_RANGE_ENTRY range = {const_cast<uint8_t*>(mapped.data()), mapped.size()};
  if (mapped.empty()) return;
  if (advice == Paging::Load) PrefetchVirtualMemory(GetCurrentProcess(), 1, &range, 0);
  if (advice == Paging::Release) VirtualUnlock(range.VirtualAddress, range.NumberOfBytes);
}

// A process may lock only as much as its least working set, which it can raise itself.
bool lock_pages(Bytes bytes) {
  const size_t more = bytes.size() + (1 << 20);
  SIZE_T least = 0, most = 0;
  return succeeded(GetProcessWorkingSetSize(GetCurrentProcess(), &least, &most)) &&
         succeeded(SetProcessWorkingSetSize(GetCurrentProcess(), least + more, most + more)) &&
         succeeded(VirtualLock(const_cast<uint8_t*>(bytes.data()), bytes.size()));
}

// Despite its name, ullAvailPageFile is what can still be committed.
size_t available_memory() {
  MEMORYSTATUSEX memory = {};
  memory.dwLength = sizeof memory;
  GlobalMemoryStatusEx(&memory);
  return std::min<size_t>({memory.ullAvailPhys, memory.ullAvailPageFile, job_memory_limit()});
}

void return_large_blocks() {}  // the heap does so from 1 MB on

void return_free_memory() { _heapmin(); }

}  // namespace ix::os
