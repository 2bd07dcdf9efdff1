#include "measurement.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "agreement.hpp"
#include "routes.hpp"

namespace ferry::bench {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int extra_checks = 3;

struct Counts {
  int warmup, iterations;
};

// The OSU benchmarks' defaults, which are the most that is run unasked.
Counts usual_counts(const Task& task) {
  const bool large = task.bytes > 8192;
  if (task.options.test->metric == Metric::bandwidth) return large ? Counts{2, 20} : Counts{10, 100};
  if (task.options.test->family == Family::collective) return large ? Counts{10, 100} : Counts{100, 1000};
  return large ? Counts{10, 1000} : Counts{100, 10000};
}

int steps_within(double seconds, double seconds_per_step, int least, int most) {
  return static_cast<int>(std::clamp<double>(seconds / seconds_per_step, least, most));
}

std::string difference(const Buffer& buffer, const Bytes& expected, const char* name) {
  const Bytes found = buffer.read(expected.size());
  if (found.empty() || std::memcmp(found.data(), expected.data(), found.size()) == 0) return {};
  const auto [is, should] = std::mismatch(found.begin(), found.end(), expected.begin());
  return "byte " + std::to_string(is - found.begin()) + " of the " + name + " is " +
         std::to_string(static_cast<int>(*is)) + ", not " + std::to_string(static_cast<int>(*should));
}

}  // namespace

Measurement::Measurement(const Task& task, const Carrier& carrier, Mpi& control)
    : task_(task),
      carrier_(carrier),
      control_(control),
      recipe_(recipe_for(*task.options.test)),
      workload_(recipe_.workload(task, carrier)) {}

void Measurement::load_fresh_data() {
  static std::uint64_t loads = 0;
  const std::uint64_t seed = pattern_word(0, ++loads);
  contents_ = recipe_.contents(task_, seed);
  for (Bytes* out : {&contents_.out_before, &contents_.out_after})
    append_pattern(*out, guard_bytes, ~seed, task_.rank, 0);
  carrier_.in.write(contents_.in);
  carrier_.out.write(contents_.out_before);
}

void Measurement::inspect() {
  std::string wrong = difference(carrier_.out, contents_.out_after, "output");
  if (wrong.empty()) wrong = difference(carrier_.in, contents_.in, "input");
  if (!wrong.empty()) wrong = "on rank " + std::to_string(task_.rank) + ", " + wrong;
  wrong = first_complaint(control_, wrong);
  if (wrong_data_.empty()) wrong_data_ = wrong;
}

void Measurement::check() {
  load_fresh_data();
  seconds_per_step(1);
  inspect();
}

// Barriers keep collectives from overlapping, and are not timed.
double Measurement::seconds_per_step(int steps) {
  const int together = task_.options.test->family == Family::collective ? 1 : steps;
  Clock::duration spent{1};
  workload_->begin();
  for (int done = 0; done < steps; done += together) {
    carrier_.mpi.barrier();
    const auto start = Clock::now();
    for (int i = 0; i < together; ++i) workload_->step();
    spent += Clock::now() - start;
  }
  workload_->end();
  return std::chrono::duration<double>(spent).count() / steps;
}

// Returns how many iterations to time.
int Measurement::warm_up() {
  const Options& options = task_.options;
  const Counts usual = usual_counts(task_);
  const auto slowest = [&](int steps) { return combined(control_, seconds_per_step(steps), Combine::max); };
  double pace = options.iterations ? 0 : slowest(1);
  const int warmup = options.warmup.value_or(
      options.iterations ? usual.warmup : steps_within(options.seconds_per_size / 5, pace, 0, usual.warmup));
  if (warmup > 0) pace = slowest(warmup);
  return options.iterations ? *options.iterations
                            : steps_within(options.seconds_per_size, pace, 2, usual.iterations);
}

Figure Measurement::figure_from(double seconds, int iterations) {
  const Test& test = *task_.options.test;
  const double micros = seconds * 1e6;
  Figure figure{0, combined(control_, micros, Combine::min), combined(control_, micros, Combine::max),
                iterations};
  if (test.metric == Metric::bandwidth) {
    const int streams = test.operation == Operation::both_ways ? 2 : task_.ranks / 2;
    figure.value = static_cast<double>(task_.bytes) * task_.options.window * streams / figure.slowest;
  } else if (test.family == Family::collective) {
    figure.value = combined(control_, micros, Combine::sum) / task_.ranks;
  } else {
    figure.value = test.operation == Operation::ping_pong ? figure.slowest / 2 : figure.slowest;
  }
  return figure;
}

void Measurement::add_to(Row& row) {
  check();
  const int iterations = warm_up();
  const RouteWatch watch(task_.options.test->family);
  const double seconds = seconds_per_step(iterations);
  for (std::string& route : watch.taken(control_)) row.routes.push_back(std::move(route));
  row.figures.push_back(figure_from(seconds, iterations));
  if (!task_.options.validate) return;
  inspect();
  for (int i = 0; i < extra_checks; ++i) check();
}

}  // namespace ferry::bench
