#pragma once
#include <algorithm>
#include <array>
#include <vector>

#include "datatype/host_mpi.hpp"

namespace ferry::route {

using Secret = std::array<std::uint64_t, 2>;

// What must be the same on every rank. Each is the job's smallest.
struct Terms {
  std::int64_t all_take_tickets, collective_threshold, chunk_bytes, round_bytes, nccl, native;
  std::int64_t reports, traces;  // as rank 0 asks
};

// A copy of MPI_COMM_WORLD that returns its errors. Make it only inside MPI_Init.
MPI_Comm copy_of_world();

// What the ranks of MPI_COMM_WORLD agree on at start-up. A peer is named by its rank there.
class Job {
 public:
  // Collective. Only a rank that watches its receives for tickets may say that it takes them.
  explicit Job(bool takes_tickets);
  // For a process that has sessions but no MPI_COMM_WORLD. It knows no peers, and so stages all
  // its data. `alone` holds this process only, and stays the caller's.
  static Job solitary_on(MPI_Comm alone);
  bool solitary() const { return solitary_; }
  // Collective.
  void leave();

  int rank() const { return rank_; }
  // Private to Ferry; errors on it are returned.
  MPI_Comm control() const { return control_; }
  const Secret& secret() const { return secret_; }
  int largest_tag() const { return largest_tag_; }

  const Terms& terms() const { return terms_; }
  bool takes_tickets() const { return takes_tickets_; }
  // The ranks on this node, this one too, that this rank exchanges tickets with. Sorted.
  const std::vector<int>& neighbours() const { return neighbours_; }
  bool is_neighbour(int rank) const { return std::ranges::binary_search(neighbours_, rank); }
  // For any number. Whether this rank and that one send each other tickets in place of messages.
  bool exchanges_tickets_with(int rank) const;
  // Whether GPU memory for that rank goes to the host MPI.
  bool reaches_natively(int rank) const { return terms_.native != 0 && rank >= 0 && !is_neighbour(rank); }

 private:
  Job() = default;
  void find_largest_tag(MPI_Comm comm);
  void meet_neighbours();
  void list_ticket_takers();

  bool takes_tickets_ = false, solitary_ = false;
  int rank_ = 0, size_ = 0;
  int largest_tag_ = 32767;
  MPI_Comm control_ = MPI_COMM_NULL;
  Secret secret_{};
  Terms terms_{};
  std::vector<int> neighbours_;
  std::vector<std::uint8_t> ticket_takers_;  // a bit for each rank; empty if all do
};

}  // namespace ferry::route
