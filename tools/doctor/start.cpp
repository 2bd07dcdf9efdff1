// The examination runs in a child process, so that there is a report even if it crashes or hangs.
#include <fmt/format.h>
#include <unistd.h>

#include <atomic>

#include "child.hpp"
#include "examination.hpp"
#include "launcher.hpp"
#include "support/log.hpp"
#include "support/settings.hpp"
#include "support/text.hpp"
#include "trial.hpp"
#include "tuned_file.hpp"

namespace ferry::doctor {
namespace {

constexpr int stopped = static_cast<int>(Severity::fault), misused = 125;

// A checkpoint, which crosses the pipe as three lines, the rendered report, and a null character.
struct Bulletin {
  int rank = 0;
  int status = stopped;
  std::string step = "starting";
  std::string text;

  std::string encoded() const { return fmt::format("{}\n{}\n{}\n{}", rank, status, step, text) + '\0'; }

  static Bulletin last_in(const std::string& heard) {
    const auto records = split(std::string_view(heard).substr(0, heard.rfind('\0') + 1), '\0');
    if (records.empty()) return {};
    std::string_view rest = records.back();
    const auto line = [&] {
      std::string taken(rest.substr(0, rest.find('\n')));
      rest.remove_prefix(taken.size() + 1);
      return taken;
    };
    return {std::stoi(line()), std::stoi(line()), line(), std::string(rest)};
  }
};

int be_examiner(Mpi& mpi, const Request& request, bool json, int descriptor) {
  dup2(STDERR_FILENO, STDOUT_FILENO);  // UCX and NCCL log there, and would spoil the JSON
  examine(mpi, request, [&](int rank, const std::string& step, const Report& report) {
    const std::string text = rank != 0 ? "" : json ? as_json(report) : as_text(report);
    write_all(descriptor, Bulletin{rank, static_cast<int>(report.worst()), step, text}.encoded());
  });
  return 0;
}

std::atomic<pid_t> examiner{0};
std::atomic<bool> told_to_end{false};

// A launcher ends the job when one rank aborts. What is known by then is still worth printing.
void end_examiner(int) {
  told_to_end = true;
  if (const pid_t process = examiner; process > 0) kill(process, SIGKILL);
}

int supervise(Mpi& mpi, const Request& request, bool json) {
  const auto patience = 2 * request.trial_limit;  // other ranks wait in MPI_Init for the trial
  Child child([&](int descriptor) { return be_examiner(mpi, request, json, descriptor); });
  examiner = child.id();
  std::signal(SIGTERM, end_examiner);
  Reading reading = Reading::more;
  while (reading == Reading::more) reading = child.listen(std::chrono::steady_clock::now() + patience);
  examiner = 0;
  const std::string ending = child.end();
  const Bulletin last = Bulletin::last_in(child.heard());
  write_all(STDOUT_FILENO, last.text);
  // The first rank to fail makes a launcher kill the rest, so that is left to the one that prints.
  if (last.step.empty()) return last.rank == 0 ? last.status : 0;
  const bool hung = reading == Reading::timed_out;
  say(fmt::format("rank {} stopped while {}: {}", last.rank, last.step,
                  hung ? fmt::format("no progress in {} s", patience.count()) : ending));
  if (last.rank != 0 && !told_to_end) sleep(static_cast<unsigned>(patience.count()) + 2);
  return stopped;
}

int list_settings(const Mpi& mpi, bool json) {
  if (command::launched_rank().value_or(0) != 0) return 0;
  const Config config = TunedFile(mpi.version()).config;
  tune_settings(config.entries, Precedence::below_variables);
  write_all(STDOUT_FILENO, json ? settings_as_json() : settings_as_text());
  for (const std::string& complaint : settings().complaints) say(complaint);
  for (const std::string& complaint : config.complaints) say(complaint);
  return settings().complaints.empty() && config.complaints.empty() ? 0 : static_cast<int>(Severity::warning);
}

}  // namespace

// The ferry command passes: settings, examine or exercise, json or text, the time limit, and the program.
int start(Mpi& mpi, const std::vector<std::string>& arguments) {
  try {
    if (arguments.size() == 1 && arguments[0] == trial_mode) return be_trial(mpi);
    if (arguments.size() != 4) throw std::runtime_error("run this program as `ferry doctor`");
    const bool json = arguments[1] == "json";
    if (arguments[0] == "settings") return list_settings(mpi, json);
    return supervise(
        mpi, {arguments[3], std::chrono::seconds(std::stoi(arguments[2])), arguments[0] == "exercise"}, json);
  } catch (const std::exception& error) {
    say(error.what());
    return misused;
  }
}

}  // namespace ferry::doctor
