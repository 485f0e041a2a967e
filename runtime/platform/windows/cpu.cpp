// Processors and threads on Windows. Past 64 logical processors there are several groups, and a thread runs within one.
#include <process.h>

#include <algorithm>
#include <thread>

#include "runtime/platform/os.h"
#include "runtime/platform/windows/win32.h"

namespace ix::os {
namespace {

constexpr int kGroupSize = 64;

// The mask of each physical core.
std::vector<GROUP_AFFINITY> physical_cores() {
  using Record = SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX;
  DWORD size = 0;
  GetLogicalProcessorInformationEx(RelationProcessorCore, nullptr, &size);
  std::vector<std::byte> records(size);
  if (GetLogicalProcessorInformationEx(RelationProcessorCore, reinterpret_cast<Record*>(records.data()), &size) == 0)
    return {};
  std::vector<GROUP_AFFINITY> cores;
  for (size_t at = 0; at < size;) {
    const auto* record = reinterpret_cast<const Record*>(&records[at]);
    cores.push_back(record->Processor.GroupMask[0]);
    at += record->Size;
  }
  return cores;
}

// `start /affinity` narrows a process within its group. Otherwise it may use every group.
KAFFINITY allowed_in(WORD group) {
  DWORD_PTR of_process = 0, of_system = 0;
  GROUP_AFFINITY own = {};
  GetProcessAffinityMask(GetCurrentProcess(), &of_process, &of_system);
  GetThreadGroupAffinity(GetCurrentThread(), &own);
  if (of_process == of_system) return ~KAFFINITY{0};
  return group == own.Group ? of_process : 0;
}

int node_of(WORD group, int number) {
  PROCESSOR_NUMBER processor = {group, static_cast<BYTE>(number), 0};
  USHORT numa_node = 0;
  if (GetNumaProcessorNodeEx(&processor, &numa_node) == FALSE) numa_node = 0;
  return numa_node << 8 | group;
}

struct ThreadStart {
  void* (*run)(void*);
  void* argument;
};

}  // namespace

std::string cpu_name() {
  char name[256] = {};
  DWORD size = sizeof name;
  if (RegGetValueA(HKEY_LOCAL_MACHINE, R"(HARDWARE\DESCRIPTION\System\CentralProcessor\0)", "ProcessorNameString",
                   RRF_RT_REG_SZ, nullptr, name, &size) != ERROR_SUCCESS)
    return "unknown CPU";
  const std::string_view padded = name;
  return std::string(padded.substr(0, padded.find_last_not_of(' ') + 1));
}

bool request_amx() { return true; }  // Windows makes room for the registers when a thread first uses them

// Efficiency cores count, as on Linux: Intel's laptops have few others, and the workers steal from each other.
std::vector<LogicalCpu> usable_cpus() {
  std::vector<LogicalCpu> cpus;
  for (int core = 0; const GROUP_AFFINITY& threads : physical_cores()) {
    const KAFFINITY usable = threads.Mask & allowed_in(threads.Group);
    for (int number = 0; number < kGroupSize; ++number)
      if ((usable >> number & 1) != 0)
        cpus.push_back(
            {.id = threads.Group * kGroupSize + number, .core = core, .node = node_of(threads.Group, number)});
    ++core;
  }
  if (cpus.empty()) cpus.emplace_back();
  return cpus;
}

// A job's rate is in hundredths of a percent of the whole machine.
std::optional<double> cpu_quota() {
  constexpr DWORD kCapped = JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP;
  JOBOBJECT_CPU_RATE_CONTROL_INFORMATION job = {};
  QueryInformationJobObject(nullptr, JobObjectCpuRateControlInformation, &job, sizeof job, nullptr);
  if ((job.ControlFlags & kCapped) != kCapped) return std::nullopt;
  return job.CpuRate / 1e4 * GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

void bind_thread(std::span<const int> cpus) {
  GROUP_AFFINITY affinity = {};
  affinity.Group = static_cast<WORD>(cpus[0] / kGroupSize);
  for (const int cpu : cpus) affinity.Mask |= KAFFINITY{1} << cpu % kGroupSize;
  SetThreadGroupAffinity(GetCurrentThread(), &affinity, nullptr);
}

// Windows 11 otherwise throttles a process whose window is not in front.
void prefer_performance_cores() {
  THREAD_POWER_THROTTLING_STATE throttling = {};
  throttling.Version = THREAD_POWER_THROTTLING_CURRENT_VERSION;
  throttling.ControlMask = THREAD_POWER_THROTTLING_EXECUTION_SPEED;
  SetThreadInformation(GetCurrentThread(), ThreadPowerThrottling, &throttling, sizeof throttling);
}

void futex_wait(std::atomic<uint32_t>& word, uint32_t seen) { WaitOnAddress(&word, &seen, sizeof seen, INFINITE); }

void futex_wake_all(std::atomic<uint32_t>& word) { WakeByAddressAll(&word); }

std::optional<ThreadHandle> start_thread(void* (*run)(void*), void* argument, size_t stack_bytes) {
  const auto enter = [](void* owned) -> unsigned {
    const std::unique_ptr<ThreadStart> start(static_cast<ThreadStart*>(owned));
    start->run(start->argument);
    return 0;
  };
  auto* start = new (std::nothrow) ThreadStart{run, argument};
  if (start == nullptr) return std::nullopt;
  const ThreadHandle thread = _beginthreadex(nullptr, static_cast<unsigned>(stack_bytes), enter, start,
                                             STACK_SIZE_PARAM_IS_A_RESERVATION, nullptr);
  if (thread != 0) return thread;
  delete start;
  return std::nullopt;
}

void join_thread(ThreadHandle thread) {
  WaitForSingleObject(as_handle(thread), INFINITE);
  detach_thread(thread);
}

void detach_thread(ThreadHandle thread) { CloseHandle(as_handle(thread)); }

}  // namespace ix::os
