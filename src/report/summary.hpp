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
  SizeCounts sizes{};
};

using Times = CallTimes<double>;  // in seconds

struct RankTime {
  std::int64_t rank = 0;
  double seconds = 0;
};

// Of the ranks that made the call.
struct CallRow {
  Times all;
  std::uint64_t ranks = 0;
  RankTime least, most;

  void add(const CallRow& more);
};

struct RankRow {
  std::string host;
  std::vector<std::string> gpus;
  Times times;
};

struct Summary {
  Summary(const Profile& profile, double age, int rank);
  // Throws if the bytes are not a summary's.
  void add(std::span<const std::byte> serialized);
  std::vector<std::byte> serialize() const;

  std::uint64_t concurrent_ranks = 0, time_sliced_ranks = 0;  // the others have used no GPU
  double seconds;                                             // of the rank that ran longest
  double default_stream_seconds;                              // of all together
  std::map<std::pair<std::string, Route>, Row> rows;
  std::map<std::string, CallRow> calls;
  std::map<int, RankRow> by_rank;
};

}  // namespace ferry::report
