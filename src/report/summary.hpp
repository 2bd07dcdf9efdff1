// The totals of one rank's profile, or of several ranks'.
#pragma once
#include <map>
#include <span>
#include <string>

#include "support/profile.hpp"

namespace ferry::report {

struct Figures {
  std::uint64_t count = 0, bytes = 0, host_bytes = 0;
  double seconds = 0;

  void add(const Figures& more);
};

struct Row {
  Figures all;
  std::map<std::string, Figures> fallbacks;  // by their reasons
};

struct Summary {
  Summary(const Profile& profile, double age);
  // Throws if the bytes are not a summary's.
  void add(std::span<const std::byte> serialized);
  std::vector<std::byte> serialize() const;

  std::uint64_t ranks = 1;
  std::uint64_t concurrent_ranks = 0, time_sliced_ranks = 0;  // the others have used no GPU
  double seconds;                                             // of the rank that ran longest
  double default_stream_seconds;                              // of all together
  std::map<std::pair<std::string, Route>, Row> rows;
};

}  // namespace ferry::report
