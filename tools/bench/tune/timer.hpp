// Times some traffic under several choices of settings.
#pragma once
#include <chrono>
#include <map>
#include <set>

#include "traffic.hpp"

namespace ferry::tune {

// Values by the names of variables. Those that it lacks are as the job began.
using Values = std::map<std::string, std::string>;
std::vector<std::string> entries_of(const Values& values);

// With no values at all in place of a set, the calls pass Ferry by.
using Alternative = std::optional<Values>;

struct Timing {
  double microseconds;  // infinite if the bytes were wrong
  std::string routes;
};

// All of it is collective, and gives the same on every rank.
class Timer {
 public:
  // A measurement lasts about `slice`, however short its call is.
  Timer(Exerciser& exerciser, bench::Mpi& plain, bench::Mpi& bare, std::chrono::duration<double> slice)
      : exerciser_(exerciser), plain_(plain), bare_(bare), slice_(slice) {}

  bool can_run(const Traffic& traffic) const { return exerciser_.fits(traffic); }
  // The alternatives take turns, so that a change in the machine's load is fair to all.
  std::vector<Timing> compare(const Traffic& traffic, const std::vector<Alternative>& alternatives);

  // The best time so far, by the traffic's name, the routes and the size.
  const auto& best() const { return best_; }
  // One sentence for each kind of traffic and route that has given wrong bytes.
  const std::set<std::string>& faults() const { return faults_; }

 private:
  bench::Mpi& switch_to(const Alternative& alternative);
  double seconds_for(bench::Mpi& mpi, const Traffic& traffic, int calls);

  Exerciser& exerciser_;
  bench::Mpi &plain_, &bare_;
  std::chrono::duration<double> slice_;
  std::map<std::string, std::map<std::string, std::map<std::size_t, double>>> best_;
  std::set<std::string> faults_;
};

}  // namespace ferry::tune
