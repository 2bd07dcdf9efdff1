#pragma once
#include <atomic>
#include <span>
#include <vector>

#include "support/mapping.hpp"

namespace ferry::team {

// Votes among the ranks of one node, in shared memory. Each has a seat, and votes in every round.
class Ballot {
 public:
  static std::size_t bytes_for(std::size_t seats) { return 2 * seats * sizeof(Paper); }

  // For a rank that is alone.
  Ballot() : alone_(2), papers_(alone_) {}
  // Throws if the memory is too small.
  Ballot(Mapping shared, std::size_t seats, std::size_t own_seat);

  void cast(std::uint64_t word, std::uint64_t gpu = 0);
  // Whether every seat has voted in this round. The rest is valid from then to the next `cast`.
  bool counted();
  // The words ORed together.
  std::uint64_t tally() const;
  std::uint64_t gpu_at(std::size_t seat) const { return paper(seat).gpu; }

 private:
  struct alignas(64) Paper {
    std::atomic<std::uint64_t> round{0};
    std::uint64_t word = 0, gpu = 0;
  };
  // No rank can be two rounds ahead of another, so two papers a seat are enough.
  Paper& paper(std::size_t seat) const { return papers_[2 * seat + round_ % 2]; }

  Mapping shared_;
  std::vector<Paper> alone_;
  std::span<Paper> papers_;
  std::size_t own_seat_ = 0;
  std::uint64_t round_ = 0;
  std::size_t heard_ = 0;
};

}  // namespace ferry::team
