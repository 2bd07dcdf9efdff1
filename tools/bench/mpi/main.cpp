// The program behind `ferry bench`. It is a plain MPI program, which also runs without Ferry.
#include <mpi.h>

#include <exception>

#include "core/sweep.hpp"
#include "trial_job.hpp"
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

}  // namespace
}  // namespace ferry::bench

int main(int count, char** words) {
  using namespace ferry::bench;
  const auto parsed = parse_command_line(count, words);
  const Options* const options = std::get_if<Options>(&parsed);
  if (options == nullptr) return *std::get_if<int>(&parsed);
  MPI_Init(&count, &words);
  int status = failure_status;
  try {
    status = run(*options);
  } catch (const std::exception& error) {
    complain(error.what());
    MPI_Abort(MPI_COMM_WORLD, status);
  }
  MPI_Finalize();
  return status;
}
