#pragma once
#include <atomic>
#include <span>
#include <vector>

#include "support/mapping.hpp"
#include "team/pigeonholes.hpp"

namespace ferry::team {

// Votes among the ranks of one node, in shared memory. Each has a seat, and votes in every round.
class Ballot {
 public:
  static std::size_t bytes_for(std::size_t seats) {
    return paper_bytes(seats) + Pigeonholes::bytes_for(seats);
  }

  // For a rank that is alone.
  Ballot() : alone_(papers_per_seat), papers_(alone_) {}
  // Throws if the memory is too small.
  Ballot(Mapping shared, std::size_t seats, std::size_t own_seat);

  // A rank may go on without waiting for the count, but not in two rounds running.
  void cast(std::uint64_t word, std::uint64_t gpu = 0);
  // Whether every seat has voted in this round. The rest is valid from then to the next `cast`.
  bool counted();
  // The same, but it waits a few microseconds, as the others are seldom far behind.
  bool counted_soon();
  // The words ORed together.
  std::uint64_t tally() const;
  std::uint64_t gpu_at(std::size_t seat) const { return paper(seat).gpu; }

  // In the same memory. Not for a rank that is alone.
  Pigeonholes& pigeonholes() { return pigeonholes_; }

 private:
  struct alignas(64) Paper {
    std::atomic<std::uint64_t> round{0};
    std::uint64_t word = 0, gpu = 0;
  };
  // More than the rounds that one rank can be ahead of another.
  static constexpr std::size_t papers_per_seat = 4;
  static std::size_t paper_bytes(std::size_t seats) { return papers_per_seat * seats * sizeof(Paper); }
  Paper& paper(std::size_t seat) const { return papers_[papers_per_seat * seat + round_ % papers_per_seat]; }

  Mapping shared_;
  std::vector<Paper> alone_;
  std::span<Paper> papers_;
  Pigeonholes pigeonholes_;
  std::size_t own_seat_ = 0;
  std::uint64_t round_ = 0;
  std::size_t heard_ = 0;
};

}  // namespace ferry::team
