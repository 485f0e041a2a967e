// Processes in a ring, each of which sends only to the next. Messages arrive whole and in order. If a process is lost,
// the launcher ends all the others.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace ix {

// One thread at a time may use it.
class Ring {
 public:
  using Message = std::vector<uint8_t>;

  int rank = 0, size = 1;
  std::string host;
  // How many ranks, this one included, run on this host, and how many on the very same cores.
  int host_ranks = 1, core_ranks = 1;
  bool has_model = false;  // on rank 0: the others hold the layers of one

  virtual ~Ring() = default;

  // It takes in what arrives meanwhile, so that ranks which all send at once do not wait for each other.
  virtual void send(const Message& message) = 0;
  virtual Message receive() = 0;
  // Every rank calls it last. If a ring is destroyed without it, the whole job ends.
  virtual void leave() = 0;
};

// The ranks that mpirun has started. Only the MPI program has it.
std::unique_ptr<Ring> join_mpi_ring();

}  // namespace ix
