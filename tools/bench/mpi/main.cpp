// The program behind `ferry bench` and `ferry tune`. It is a plain MPI program, which also runs without
// Ferry.
#include <mpi.h>

#include <exception>

#include "core/sweep.hpp"
#include "trial_job.hpp"
#include "tune/tune.hpp"
#include "world.hpp"

namespace ferry::bench {
namespace {

int run(const Options& options) {
  if (options.trial != TrialRole::none) {
    take_part_in_trial(options);
    return 0;
  }
  const auto plain = plain_world(), bare = bare_world();
  return sweep(options, *plain, *bare);
}

int run(const tune::Request& request) {
  const auto plain = plain_world(), bare = bare_world();
  return tune::tune(request, *plain, *bare);
}

template <class Parsed>
int run_as_job(const std::variant<Parsed, int>& parsed, int count, char** words) {
  if (const int* const status = std::get_if<int>(&parsed)) return *status;
  MPI_Init(&count, &words);
  int status = failure_status;
  try {
    status = run(*std::get_if<Parsed>(&parsed));
  } catch (const std::exception& error) {
    complain(error.what());
    MPI_Abort(MPI_COMM_WORLD, status);
  }
  MPI_Finalize();
  return status;
}

}  // namespace
}  // namespace ferry::bench

int main(int count, char** words) {
  using namespace ferry;
  if (count > 1 && words[1] == std::string_view("--internal-tune"))
    return bench::run_as_job(tune::parse_request(count - 1, words + 1), count, words);
  return bench::run_as_job(bench::parse_command_line(count, words), count, words);
}
