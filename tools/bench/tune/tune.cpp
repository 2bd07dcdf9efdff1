#include "tune.hpp"

#include <fmt/format.h>

#include <iostream>

#include "compat/gpu_claim.hpp"
#include "core/agreement.hpp"
#include "core/trial.hpp"
#include "ferry_version.hpp"
#include "findings.hpp"
#include "replacement.hpp"
#include "search.hpp"
#include "support/config.hpp"
#include "support/settings.hpp"
#include "support/text.hpp"

namespace ferry::tune {
namespace {

using Seconds = std::chrono::duration<double>;

// A job with every kind of pair makes about this many measurements, and spends as long again on their checks.
constexpr double most_measurements = 1500;
// The rest of the time is for the gain.
constexpr double share_for_search = 0.75;

class Stopwatch {
 public:
  // Collective.
  double seconds(bench::Mpi& mpi) const {
    return combined(mpi, Seconds(std::chrono::steady_clock::now() - start_).count(), bench::Combine::max);
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// The child job shows a crash, but runs on one node. So the transport between nodes must be known to work
// too.
std::string why_not_native(const bench::Mpi& mpi) {
  if (settings().native == Choice::off) return "FERRY_NATIVE is off";
  if (settings().native == Choice::automatic) {
    if (!compat::host_mpi_claims_gpu_support().value_or(false))
      return "the MPI does not say that it takes GPU buffers";
    if (const auto obstacle = compat::obstacle_to_claim(mpi.version())) return obstacle->state;
  }
  bench::Options trial;
  trial.test = bench::find_test("latency");
  trial.arguments = {"latency", "D", "D"};
  return why_bare_mpi_cannot(trial, 2);
}

class Tuner {
 public:
  Tuner(const Request& request, bench::Mpi& plain, bench::Mpi& bare)
      : request_(request),
        mpi_(plain),
        number_(gpu_number(plain)),
        gpu_(number_),
        plan_{survey(plain, number_),
              request.most_bytes,
              {},
              false,
              [this](const std::string& step) { return begin(step, share_for_search); }},
        exerciser_(gpu_, plain, request.most_bytes),
        timer_(exerciser_, plain, bare, Seconds(share_for_search * request.seconds / 2 / most_measurements)) {
  }

  int run() {
    const Machine machine = this_machine(mpi_.version());
    notes_ = {fmt::format("Ferry {} on {} ranks and {} node{}", FERRY_VERSION, mpi_.ranks(),
                          plan_.topology.nodes, plan_.topology.nodes == 1 ? "" : "s"),
              "GPU: " + plan_.topology.gpu +
                  (gpu_.is_simulated() ? "; it is simulated, so the times mean nothing" : "")};
    for (const auto& [kind, first, second] : plan_.topology.pairs)
      notes_.push_back(fmt::format("Ranks {} and {}: {}", first, second, name_of(kind)));
    if (plan_.topology.has(PairKind::other_node)) try_native();
    search(plan_, timer_, values_);
    const std::vector<Gain> gains = measure_gains();
    if (!unfinished_.empty())
      notes_.push_back("There was no time for " + join(unfinished_, ", ") + "; give more --seconds");
    if (mpi_.rank() != 0) return 0;
    // `on` would skip the checks that keep a later job, with other variables, from crashing.
    if (values_.at("FERRY_NATIVE") == "on") values_["FERRY_NATIVE"] = "auto";

    std::cout << "Machine\n";
    for (const std::string& note : notes_) std::cout << "  " << note << '\n';
    for (const auto& [name, value] : machine) std::cout << "  " << name << " = " << value << '\n';
    std::cout << '\n'
              << table_of_routes(timer_) << '\n'
              << table_of_values(default_values(), values_) << '\n'
              << table_of_gains(gains) << '\n';
    return conclude(config_text(machine, entries_to_write(machine), notes_));
  }

 private:
  bool begin(const std::string& step, double share) {
    const double seconds = stopwatch_.seconds(mpi_);
    const bool has_time = seconds < share * request_.seconds;
    if (!has_time && std::ranges::count(unfinished_, step) == 0) unfinished_.push_back(step);
    if (has_time && std::exchange(step_, step) != step && mpi_.rank() == 0)
      std::cerr << fmt::format("ferry tune: {:3.0f} s, measuring {}\n", seconds, step);
    return has_time;
  }

  // A trial that could not start tells nothing, so the default stays.
  void try_native() {
    if (!begin("the MPI's own GPU support, in a child job", share_for_search)) return;
    const std::string why = first_complaint(mpi_, mpi_.rank() == 0 ? why_not_native(mpi_) : "");
    const std::string wanted = first_complaint(mpi_, settings().native == Choice::on ? "on" : "auto");
    if (why.empty()) {
      plan_.native = wanted;
      plan_.has_gdrcopy = combined(mpi_, compat::gdrcopy_is_in_use() ? 1 : 0, bench::Combine::min) > 0;
    } else if (why == bench::trial_cannot_start) {
      notes_.emplace_back("native is not tried: the MPI starts no child job");
    } else {
      notes_.push_back("native is ruled out: " + why);
      values_["FERRY_NATIVE"] = before_["FERRY_NATIVE"] = "off";
    }
  }

  std::vector<Gain> measure_gains() {
    std::vector<Traffic> all = pair_traffic(plan_.topology.pairs, {64, 4 * KiB, 64 * KiB, MiB, 16 * MiB});
    std::ranges::copy(collective_traffic({4 * KiB, 64 * KiB, MiB}), std::back_inserter(all));
    std::vector<Gain> gains;
    for (const Traffic& traffic : all) {
      if (!timer_.can_run(traffic) || !begin("the gain", 1)) continue;
      std::vector<Alternative> alternatives{before_, values_};
      if (!plan_.native.empty() && traffic.pair && traffic.pair->kind == PairKind::other_node)
        alternatives.emplace_back();
      gains.push_back({traffic, timer_.compare(traffic, alternatives)});
    }
    return gains;
  }

  // What the user has said of NCCL in the file that is to be replaced stays.
  std::vector<std::string> entries_to_write(const Machine& machine) const {
    Values values = values_;
    for (const std::string& entry : read_config(request_.file, machine).entries) {
      if (entry.starts_with("ferry_nccl=")) values["FERRY_NCCL"] = entry.substr(entry.find('=') + 1);
    }
    return entries_of(values);
  }

  int conclude(const std::string& text) const {
    for (const std::string& fault : timer_.faults()) std::cerr << "ferry tune: " << fault << '\n';
    const std::string failure = timer_.faults().empty()
                                    ? replace_file(request_.file, text)
                                    : "no file is written; please report this, with all of the output";
    if (!failure.empty()) {
      std::cerr << "ferry tune: " << failure << '\n';
      return bench::failure_status;
    }
    std::cout << "Wrote " << std::filesystem::absolute(request_.file).string()
              << ". Set FERRY_CONFIG to that path to use it.\n";
    for (const std::string& name : settings().given) {
      if (values_.contains(name) && !gpu_.is_simulated())
        std::cout << name << " is set in the environment, where it will override the file.\n";
    }
    return 0;
  }

  const Request& request_;
  bench::Mpi& mpi_;
  Stopwatch stopwatch_;
  int number_;
  bench::Gpu gpu_;
  Plan plan_;
  Exerciser exerciser_;
  Timer timer_;
  Values before_, values_ = default_values();
  std::vector<std::string> notes_, unfinished_;
  std::string step_;
};

}  // namespace

int tune(const Request& request, bench::Mpi& plain, bench::Mpi& bare) {
  std::string why =
      plain.ranks() < 2 ? "it needs two ranks or more; start it as `mpiexec -n 2 ferry tune`" : "";
  if (why.empty() && plain.rank() == 0) why = why_not_writable(request.file);
  why = first_complaint(plain, why);
  if (!why.empty() && plain.rank() == 0) std::cerr << "ferry tune: " << why << '\n';
  const int status = why.empty() ? Tuner(request, plain, bare).run() : bench::misuse_status;
  std::cout.flush();
  plain.close();
  bare.close();
  return status;
}

}  // namespace ferry::tune
