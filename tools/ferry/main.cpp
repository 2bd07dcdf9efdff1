#include <CLI/CLI.hpp>
#include <algorithm>
#include <string_view>

#include "gpu/platform.hpp"
#include "run.hpp"
#include "support/log.hpp"

namespace {

// How many words are Ferry's own. Everything from the program's name on is left untouched.
int own_words(int count, char** words) {
  int own = std::min(count, 2);
  while (own < count && words[own][0] == '-') {
    const std::string_view option = words[own++];
    if (option == "--") break;
    if (option == "--mpi" && own < count) ++own;
  }
  return own;
}

int command(int count, char** words) {
  if (count == 2 && words[1] == std::string_view(ferry::gpu::probe_option)) {
    std::cout << (ferry::gpu::initialize_and_find_gpu() ? "yes" : "no");
    return 0;
  }
  CLI::App app("Makes any MPI GPU-aware.", "ferry");
  app.require_subcommand(1);
  ferry::command::RunOptions options;
  CLI::App* run = app.add_subcommand("run", "Run an MPI program with Ferry");
  run->footer(
      "Put it between the launcher and the program:\n  mpiexec -n 2 ferry run [OPTIONS] PROGRAM "
      "[ARGUMENTS...]");
  run->add_flag("--simulate", options.simulate, "Use the simulator in place of the CUDA driver");
  run->add_option("--mpi", options.mpi, "The program's MPI ABI, if Ferry should not work it out")
      ->transform(CLI::IsMember({"openmpi", "mpich", "standard"}, CLI::ignore_case));
  const int own = own_words(count, words);
  CLI11_PARSE(app, words[own - 1] == std::string_view("--") ? own - 1 : own, words);
  options.command.assign(words + own, words + count);
  if (options.command.empty()) return app.exit(CLI::RequiredError("A program to run"));
  return ferry::command::run(options);
}

}  // namespace

int main(int count, char** words) {
  try {
    return command(count, words);
  } catch (const std::exception& error) {
    ferry::say(error.what());
    return 1;
  }
}
