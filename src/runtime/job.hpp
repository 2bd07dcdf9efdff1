#pragma once
#include <algorithm>
#include <array>
#include <vector>

#include "runtime/node.hpp"

namespace ferry {

using Secret = std::array<std::uint64_t, 2>;

enum class Threading : std::uint8_t {
  no_helper,
  helper,    // which may not call the host MPI
  raised,    // which may, since FERRY_ASYNC_PROGRESS has raised the thread level
  multiple,  // the program asked for that level itself
};

// What must be the same on every rank. Each is the job's smallest.
struct JobSettings {
  std::int64_t threading, none_has_driver, collective_threshold, chunk_bytes, round_bytes, nccl, native;
  std::int64_t reports, traces;  // as rank 0 asks
};

// What the ranks of MPI_COMM_WORLD agree on at start-up. A peer is named by its rank there.
class Job {
 public:
  // Collective. It takes over `control`, a private copy of MPI_COMM_WORLD. Only a rank with a helper thread
  // watches its receives, and so takes tickets.
  Job(MPI_Comm control, Threading threading);
  // For a process that has sessions but no MPI_COMM_WORLD. It knows no peers, and so stages all its data.
  // `alone` holds this process only, and stays the caller's.
  static Job solitary_on(MPI_Comm alone);
  bool solitary() const { return solitary_; }
  // Collective.
  void leave();
  // Collective, after settings have been tuned.
  void agree_on_settings();

  int rank() const { return rank_; }
  // Ferry's only two communicators: the whole job, and this process. Errors on them are returned.
  MPI_Comm control() const { return control_; }
  MPI_Comm alone() const { return alone_; }
  const Secret& secret() const { return secret_; }
  int largest_tag() const { return largest_tag_; }
  const JobSettings& agreed() const { return agreed_; }
  Threading threading() const { return threading_; }
  bool all_have(Threading least) const { return agreed_.threading >= static_cast<std::int64_t>(least); }
  // Whether every rank has an engine, so that those of a communicator can work together.
  bool cooperates() const { return !solitary_ && agreed_.none_has_driver == 0; }

  // A rank without a helper thread counts as a node of its own.
  const Node& node() const { return node_; }
  bool is_local(int rank) const { return node_.index_of(rank) < node_.ranks().size(); }
  bool on_one_node() const { return std::cmp_equal(node_.ranks().size(), size_); }
  // The same number for ranks that share a node.
  int node_of(int rank) const { return nodes_.empty() ? 0 : nodes_.at(narrow<std::size_t>(rank)); }

  bool takes_tickets() const { return threading_ != Threading::no_helper; }
  // For any number. Whether this rank and that one send each other tickets in place of messages.
  bool exchanges_tickets_with(int rank) const {
    return takes_tickets() && rank >= 0 && rank < size_ && !reaches_natively(rank) && node_of(rank) >= 0;
  }
  // Whether GPU memory for that rank goes to the host MPI.
  bool reaches_natively(int rank) const { return agreed_.native != 0 && rank >= 0 && !is_local(rank); }

 private:
  Job() = default;
  void start_from_first_rank();
  void find_largest_tag(MPI_Comm comm);
  void meet_node();

  Threading threading_ = Threading::no_helper;
  bool solitary_ = false;
  int rank_ = 0, size_ = 1;
  int largest_tag_ = 32767;
  MPI_Comm control_ = MPI_COMM_NULL, alone_ = MPI_COMM_NULL;
  Secret secret_{};
  JobSettings agreed_{};
  Node node_;
  std::vector<int> nodes_;  // negative for a rank without a helper; empty if all share one node
};

}  // namespace ferry
