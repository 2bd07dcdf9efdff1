#include <CLI/CLI.hpp>
#include <algorithm>
#include <string_view>

#include "binding.hpp"
#include "every_route.hpp"
#include "ferry_version.hpp"
#include "gpu/platform.hpp"
#include "importing.hpp"
#include "run.hpp"
#include "support/log.hpp"
#include "support/text.hpp"

namespace {

using ferry::command::RunOptions;

// How many words are Ferry's own. Everything from the program's name on is left untouched.
int own_words(int count, char** words) {
  int own = std::min(count, 2);
  while (own < count && words[own][0] == '-') {
    const std::string_view option = words[own++];
    if (option == "--") break;
    if ((option == "--mpi" || option == "--trace") && own < count) ++own;
  }
  return own;
}

void add_mpi_options(CLI::App& app, RunOptions& options) {
  app.add_flag("--simulate", options.simulate,
               "Use the simulator in place of the CUDA driver or the HIP runtime");
  app.add_flag("--bind-gpu", options.bind_gpu,
               "Make a GPU near each rank its device 0; the others stay visible");
  app.add_option("--mpi", options.mpi, "The MPI's ABI, if Ferry should not work it out")
      ->transform(CLI::IsMember({"openmpi", "mpich", "standard"}, CLI::ignore_case));
}

// A tool is an MPI program, which reads all its other options itself.
int tool(int count, char** words) {
  RunOptions options;
  CLI::App app;
  app.set_help_flag();
  app.allow_extras();
  add_mpi_options(app, options);
  CLI11_PARSE(app, count - 1, words + 1);
  options.command = app.remaining();
  // The tuner is a part of the benchmark program.
  if (words[1] == std::string_view("tune"))
    options.command.insert(options.command.begin(), "--internal-tune");
  options.command.insert(options.command.begin(), "bench");
  return ferry::command::run_tool(options);
}

// The doctor's options are read here, and handed on in the fixed order that its start.cpp expects.
int doctor(int count, char** words) {
  RunOptions options;
  bool json = false;
  bool list_settings = false;
  int seconds = 30;
  bool exercises = false;
  std::string program, launcher;
  CLI::App app("Finds out whether GPU buffers work here, and why not.", "ferry doctor");
  app.footer(
      "Run it alone, or under the launcher as you would your job.\n"
      "Exit status: 0 if all is well, 1 with warnings, 2 with faults.");
  app.add_option("program", program, "A program or Python script whose MPI to check; it is not run");
  CLI::Option* const as_json = app.add_flag("--json", json, "Print JSON");
  app.add_option("--every-route", launcher,
                 "Check the bytes of every route, in several jobs of a launcher such as 'srun -n 2'")
      ->type_name("LAUNCHER")
      ->excludes(as_json);
  app.add_flag("--exercise", exercises)->group("");  // one of those jobs
  app.add_flag("--settings", list_settings, "Only list Ferry's settings");
  app.add_option("--timeout", seconds, "Seconds for the trial without Ferry; other steps get twice that")
      ->check(CLI::Range(1, 3600))
      ->capture_default_str();
  add_mpi_options(app, options);
  CLI11_PARSE(app, count - 1, words + 1);
  if (app.count("--every-route") > 0) {
    std::vector<std::string> passed_on{"--timeout", std::to_string(seconds)};
    if (options.simulate) passed_on.emplace_back("--simulate");
    if (options.bind_gpu) passed_on.emplace_back("--bind-gpu");
    if (!options.mpi.empty()) passed_on.push_back("--mpi=" + options.mpi);
    if (!program.empty()) passed_on.push_back(program);
    return ferry::command::check_every_route(ferry::split(launcher, ' '), passed_on);
  }
  options.command = {"doctor",
                     list_settings ? "settings"
                     : exercises   ? "exercise"
                                   : "examine",
                     json ? "json" : "text", std::to_string(seconds), program};
  return ferry::command::run_doctor(options, program);
}

int command(int count, char** words) {
  if (count == 2 && words[1] == std::string_view(ferry::gpu::probe_option)) {
    std::cout << (ferry::gpu::initialize_and_find_gpu() ? "yes" : "no");
    return 0;
  }
  if (count == 2 && words[1] == std::string_view(ferry::command::list_gpus_option)) {
    ferry::command::list_gpus();
    return 0;
  }
  if (count > 1 && words[1] == std::string_view(ferry::command::import_option)) {
    ferry::command::print_import_plan({words + 2, words + count});
    return 0;
  }
  if (count > 1 && words[1] == std::string_view("doctor")) return doctor(count, words);
  if (count > 1 && (words[1] == std::string_view("bench") || words[1] == std::string_view("tune")))
    return tool(count, words);

  CLI::App app("Makes any MPI GPU-aware.", "ferry");
  app.set_version_flag("--version", "ferry " FERRY_VERSION);
  app.require_subcommand(1);
  RunOptions options;
  CLI::App* run = app.add_subcommand("run", "Run an MPI program with Ferry");
  app.add_subcommand("doctor", "Find out whether GPU buffers work here, and why not");
  app.add_subcommand("bench", "Measure latency, bandwidth and collectives");
  app.add_subcommand("tune", "Find the best settings for this machine, and write them to a file");
  run->footer(
      "Put it between the launcher and the program:\n  mpiexec -n 2 ferry run [OPTIONS] PROGRAM "
      "[ARGUMENTS...]");
  add_mpi_options(*run, options);
  std::string report;
  const CLI::Option* reports = run->add_flag(
      "--report", report, "Print the times and routes at the end; --report=FILE.json also writes it");
  run->add_option("--trace", options.trace, "Write a timeline of all ranks, for Perfetto")->type_name("FILE");

  const int own = own_words(count, words);
  CLI11_PARSE(app, words[own - 1] == std::string_view("--") ? own - 1 : own, words);
  if (reports->count() > 0) options.report = report == "true" ? "" : report;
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
