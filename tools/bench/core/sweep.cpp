#include "sweep.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>

#include "agreement.hpp"
#include "measurement.hpp"
#include "progress.hpp"
#include "routes.hpp"
#include "support/text.hpp"
#include "support/vendor.hpp"
#include "table.hpp"
#include "trial.hpp"
#include "workspace.hpp"

namespace ferry::bench {
namespace {

// A reason to stop, which every rank has thrown.
struct Refusal : std::runtime_error {
  Refusal(const std::string& reason, int status) : runtime_error(reason), status(status) {}
  int status;
};

// Collective: the first error that `work` threw on any rank.
std::string failure_of(Mpi& mpi, const std::function<void()>& work) {
  std::string failure;
  try {
    work();
  } catch (const std::exception& error) {
    failure = (mpi.rank() == 0 ? "" : "rank " + std::to_string(mpi.rank()) + ": ") + error.what();
  }
  return first_complaint(mpi, failure);
}

void on_all_or_none(Mpi& mpi, const std::function<void()>& work) {
  if (const std::string failure = failure_of(mpi, work); !failure.empty())
    throw Refusal(failure, failure_status);
}

void check_ranks(const Options& options, int ranks) {
  const Test& test = *options.test;
  const bool pairs = test.family == Family::pair || test.family == Family::one_sided;
  const bool many = test.operation == Operation::many_pairs;
  if (pairs && (many ? ranks % 2 != 0 : ranks != 2)) {
    throw Refusal(std::string(test.name) + (many ? " needs an even number of ranks" : " needs two ranks") +
                      ", not " + std::to_string(ranks) + "; start it with mpiexec -n 2",
                  misuse_status);
  }
  if (ranks == 1 && test.family != Family::pack && options.placement.first != options.placement.second)
    throw Refusal("the placement's second letter needs a second rank", misuse_status);
}

void write_file(const std::string& name, const std::string& text, std::ios::openmode mode) {
  std::ofstream file(name, mode);
  file << text << std::flush;
  if (!file) throw std::runtime_error("cannot write " + name + ": " + std::strerror(errno));
}

class Sweep {
 public:
  Sweep(const Options& options, Mpi& plain, Mpi& bare)
      : options_(options),
        plain_(plain),
        bare_(bare),
        speaks_(bare.rank() == 0),
        shows_progress_(speaks_ && (options.progress || isatty(STDERR_FILENO) == 1)),
        results_{options, bare.ranks(), first_phrase(bare.version()), {}, false, {}, {}, {}} {}

  void run() {
    prepare();
    if (speaks_) print_header(results_);
    for (const std::size_t bytes : options_.sizes) {
      const Row& row = results_.rows.emplace_back(measure(bytes));
      if (speaks_ && (row.wrong_data.empty() || options_.validate)) print_row(results_, row);
      if (!row.wrong_data.empty()) break;
    }
    on_all_or_none(bare_, [&] { write_files(); });
    if (const std::string& wrong = results_.rows.back().wrong_data; !wrong.empty())
      throw Refusal(wrong, failure_status);
  }

 private:
  Task task(std::size_t bytes) const { return {options_, bytes, bare_.rank(), bare_.ranks()}; }
  Mpi& mpi_for(Method method) const { return method == Method::ferry ? plain_ : bare_; }

  void prepare() {
    check_ranks(options_, bare_.ranks());
    const int number = gpu_number(bare_);
    on_all_or_none(bare_, [&] { workspace_.emplace(task(options_.sizes.back()), number); });
    if (const Gpu* const gpu = workspace_->gpu()) {
      results_.gpu = gpu->name();
      results_.simulated = gpu->is_simulated();
    }
    choose_methods();
    // A file that cannot be written is found before the time is spent, and one that can is left as it is.
    on_all_or_none(bare_, [&] {
      for (const std::string& name : {options_.json_file, options_.plot_file}) {
        if (speaks_ && !name.empty()) write_file(name, "", std::ios::app);
      }
    });
  }

  void choose_methods() {
    const bool with_ferry = ferry_is_loaded();
    if (with_ferry) {
      offer(Method::ferry, "");
    } else if (options_.compare) {
      offer(Method::ferry, "it is not loaded; start this program as 'ferry bench'");
    }
    if (options_.compare || !with_ferry) offer(Method::bare, objection_to_bare());
    if (options_.compare) offer(Method::by_hand, objection_to_staging());
    if (!results_.methods.empty() && (!with_ferry || results_.methods.front() == Method::ferry)) return;
    std::string reasons = "cannot run this test";
    for (const Missing& missing : results_.missing)
      reasons.append("; ").append(label_of(missing.method)).append(": ").append(missing.reason);
    throw Refusal(reasons, failure_status);
  }

  void offer(Method method, std::string objection) {
    if (objection.empty()) objection = failure_of(bare_, [&] { workspace_->open_window(mpi_for(method)); });
    if (objection.empty()) {
      results_.methods.push_back(method);
    } else {
      results_.missing.push_back({method, objection});
    }
  }

  std::string objection_to_bare() {
    if (!options_.placement.uses_gpu() || options_.trust_mpi) return {};
    const Progress progress(shows_progress_, "Trying the bare MPI");
    return first_complaint(bare_,
                           bare_.rank_on_node() == 0 ? why_bare_mpi_cannot(options_, bare_.ranks()) : "");
  }

  std::string objection_to_staging() const {
    if (!options_.placement.uses_gpu()) return "host memory needs no staging";
    if (options_.test->family == Family::one_sided && options_.placement.second != Memory::host)
      return "a passive target cannot stage its GPU memory";
    return {};
  }

  Row measure(std::size_t bytes) {
    Row row;
    row.bytes = bytes;
    for (const Method method : results_.methods) {
      const std::string what = std::to_string(bytes) + " bytes, " + label_of(method);
      const Progress progress(shows_progress_, "Size " + std::to_string(results_.rows.size() + 1) + " of " +
                                                   std::to_string(options_.sizes.size()) + ": " + what);
      Measurement measurement(task(bytes), workspace_->carrier(method, mpi_for(method)), bare_);
      measurement.add_to(row);
      if (row.wrong_data.empty() && !measurement.wrong_data().empty())
        row.wrong_data = "wrong data at " + what + ": " + measurement.wrong_data();
    }
    return row;
  }

  void write_files() const {
    if (!speaks_) return;
    if (!options_.json_file.empty()) write_file(options_.json_file, as_json(results_), std::ios::trunc);
    if (!options_.plot_file.empty()) write_file(options_.plot_file, as_svg(results_), std::ios::trunc);
  }

  const Options& options_;
  Mpi &plain_, &bare_;
  bool speaks_, shows_progress_;
  Results results_;
  std::optional<Workspace> workspace_;
};

}  // namespace

void complain(const std::string& text) { std::fprintf(stderr, "ferry bench: %s\n", text.c_str()); }

int sweep(const Options& options, Mpi& plain, Mpi& bare) {
  Sweep sweep(options, plain, bare);
  int status = 0;
  try {
    sweep.run();
  } catch (const Refusal& refusal) {
    if (bare.rank() == 0) complain(refusal.what());
    status = refusal.status;
  }
  // Windows go before their memory.
  plain.close();
  bare.close();
  return status;
}

bool try_every_size(const Options& options, Mpi& bare) {
  const Workspace workspace({options, options.sizes.back(), bare.rank(), bare.ranks()}, gpu_number(bare));
  workspace.open_window(bare);
  bool right = true;
  for (const std::size_t bytes : options.sizes) {
    Measurement measurement({options, bytes, bare.rank(), bare.ranks()},
                            workspace.carrier(Method::bare, bare), bare);
    measurement.check();
    right = right && measurement.wrong_data().empty();
  }
  bare.close();
  return right;
}

}  // namespace ferry::bench
