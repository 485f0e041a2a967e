// A Ring over MPI. Its errors are left to MPI's default handler, which ends the job with a message.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <deque>
#include <thread>

#include "core/error.h"
#include "runtime/platform/os.h"
#include "runtime/platform/ring.h"

namespace ix {
namespace {

// MPI's own waits spin, and so would keep a core of every host busy while a chat waits for its user.
class MpiRing : public Ring {
 public:
  MpiRing() {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
    if (provided < MPI_THREAD_SERIALIZED) fail("this MPI library was built without support for threads; use another");
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    char name[MPI_MAX_PROCESSOR_NAME] = {};
    int length = 0;
    MPI_Get_processor_name(name, &length);
    host.assign(name, length);
    count_neighbours();
  }

  // Not every launcher ends a job when one of its processes fails.
  ~MpiRing() override {
    int has_left = 0;
    MPI_Finalized(&has_left);
    if (has_left == 0) MPI_Abort(MPI_COMM_WORLD, 1);
  }

  void send(const Message& message) override {
    if (message.size() > INT_MAX) fail("a step is too large for one MPI message; use a smaller -ub");
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(message.data(), static_cast<int>(message.size()), MPI_BYTE, (rank + 1) % size, kTag, MPI_COMM_WORLD,
              &request);
    // A large message moves only while MPI is being called, so these naps stay short.
    wait_until(kShortestNap, [&] {
      take_arrival();
      int is_sent = 0;
      MPI_Test(&request, &is_sent, MPI_STATUS_IGNORE);
      return is_sent != 0;
    });
  }

  Message receive() override {
    wait_until(kLongestNap, [&] { return !arrivals_.empty() || take_arrival(); });
    Message message = std::move(arrivals_.front());
    arrivals_.pop_front();
    return message;
  }

  void leave() override { MPI_Finalize(); }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int kTag = 0;
  static constexpr Clock::duration kShortestNap = std::chrono::microseconds(20),
                                   kLongestNap = std::chrono::milliseconds(5);

  // A nap adds less than a hundredth to the wait.
  template <class IsOver>
  static void wait_until(Clock::duration longest_nap, const IsOver& is_over) {
    const Clock::time_point start = Clock::now();
    while (!is_over()) std::this_thread::sleep_for(std::clamp((Clock::now() - start) / 128, kShortestNap, longest_nap));
  }

  // No caller could go on from a message that was lost, or that is half sent.
  bool take_arrival() try {
    int has_arrived = 0, bytes = 0;
    MPI_Message arrival = MPI_MESSAGE_NULL;
    MPI_Status status;
    // A probe that finds nothing looks at the network only afterwards.
    for (int tries = 0; tries < 2 && has_arrived == 0; ++tries)
      MPI_Improbe((rank + size - 1) % size, kTag, MPI_COMM_WORLD, &has_arrived, &arrival, &status);
    if (has_arrived == 0) return false;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    MPI_Mrecv(arrivals_.emplace_back(bytes).data(), bytes, MPI_BYTE, &arrival, MPI_STATUS_IGNORE);
    return true;
  } catch (const std::bad_alloc&) {
    os::write_standard_error("error: a rank has no memory for a message; give a smaller --ram or -ub\n");
    MPI_Abort(MPI_COMM_WORLD, 1);
    return false;
  }

  // The launcher binds a host's ranks either to the same cores or to separate ones.
  void count_neighbours() {
    MPI_Comm on_host = MPI_COMM_NULL, on_cores = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &on_host);
    MPI_Comm_split(on_host, os::usable_cpus().front().id, rank, &on_cores);
    MPI_Comm_size(on_host, &host_ranks);
    MPI_Comm_size(on_cores, &core_ranks);
    MPI_Comm_free(&on_cores);
    MPI_Comm_free(&on_host);
  }

  std::deque<Message> arrivals_;
};

}  // namespace

std::unique_ptr<Ring> join_mpi_ring() { return std::make_unique<MpiRing>(); }

}  // namespace ix
