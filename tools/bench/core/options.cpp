#include "options.hpp"

#include <CLI/CLI.hpp>
#include <climits>
#include <cstdlib>

#include "sizes.hpp"
#include "support/vendor.hpp"

namespace ferry::bench {
namespace {

// What is given in one form and kept in another.
struct Given {
  std::string test, accelerator, sizes, buffers;
  std::vector<std::string> placement;
  int iterations = 0, warmup = 0, window = 64;
};

void demand(bool condition, const std::string& complaint) {
  if (!condition) throw std::invalid_argument(complaint);
}

std::string test_names() {
  std::string names;
  for (const Test& test : all_tests()) names.append(names.empty() ? "" : ", ").append(test.name);
  return names;
}

void add_osu_options(CLI::App& app, Given& given, Options& options) {
  app.add_option("test", given.test, "One of " + test_names());
  app.add_option("placement", given.placement,
                 "D (device), H (host) or M (managed), for rank 0 and for the others; D D if left out");
  app.add_option("-d,--accelerator", given.accelerator, "cuda, rocm, managed or none");
  app.add_option("-m,--message-size", given.sizes, "The sizes, in bytes")->type_name("[MIN:]MAX");
  app.add_option("-i,--iterations", given.iterations, "Timed iterations for each size");
  app.add_option("-x,--warmup", given.warmup, "Iterations before the timing starts");
  app.add_option("-W,--window-size", given.window, "Messages in flight in a bandwidth test (64)");
  app.add_option("-b,--buffer-num", given.buffers,
                 "single, or multiple: a buffer for each message in flight");
  app.add_flag("-c,--validation", options.validate, "Check more data, and add a Validation column");
  app.add_flag("-f,--full", options.full, "Add a collective's fastest and slowest rank, and the iterations");
}

void add_own_options(CLI::App& app, Options& options) {
  app.add_option("--time", options.seconds_per_size, "Seconds to spend timing each size (0.05)")
      ->excludes("-i");
  app.add_option("--block", options.block_bytes, "pack: bytes in a block (8)");
  app.add_option("--stride", options.stride_bytes, "pack: bytes from block to block (two blocks)");
  app.add_flag("--compare", options.compare, "Also measure the bare MPI, and staging by hand");
  app.add_flag("--trust-mpi", options.trust_mpi, "Give the bare MPI GPU buffers untried; it may crash");
  app.add_option("--json", options.json_file, "Write the results as JSON")->type_name("FILE");
  app.add_option("--plot", options.plot_file, "Draw the results")->type_name("FILE.svg");
  app.add_flag("--progress", options.progress, "Show progress even if standard error is no terminal");
  app.add_option("--trial-ranks", options.trial_ranks)->group("");
  app.add_option("--trial-pipe", options.trial_pipe)->group("");
  app.footer(
      "The ferry command also takes --mpi ABI, --bind-gpu and --simulate.\n"
      "Example:\n  mpiexec -n 2 ferry bench latency D H --compare");
}

Memory memory_named(const std::string& letter) {
  demand(letter == "D" || letter == "H" || letter == "M",
         "'" + letter + "' is not a placement: say D, H or M");
  return static_cast<Memory>(letter[0]);
}

Placement placement_from(const Given& given) {
  const std::string& kind = given.accelerator;
  const bool on_device = kind == "cuda" || kind == "rocm";
  demand(kind.empty() || on_device || kind == "managed" || kind == "none",
         "-d takes cuda, rocm, managed or none, not '" + kind + "'");
  demand(!on_device || kind == vendor().platform,
         "-d " + kind + " does not fit this machine's GPUs; FERRY_GPU=" + kind + " overrides that");
  if (given.placement.empty()) {
    const Memory memory = kind == "none"      ? Memory::host
                          : kind == "managed" ? Memory::managed
                                              : Memory::device;
    return {memory, memory};
  }
  demand(given.placement.size() <= 2, "a placement has one or two letters");
  const Placement placement{memory_named(given.placement.front()), memory_named(given.placement.back())};
  const bool managed = placement.first == Memory::managed || placement.second == Memory::managed;
  const bool agree = kind == "managed" ? managed : placement.uses_gpu() == on_device;
  demand(kind.empty() || agree, "-d " + kind + " contradicts the placement " + given.placement.front() + " " +
                                    given.placement.back());
  return placement;
}

void settle_counts(const CLI::App& app, const Given& given, Options& options) {
  if (app.count("-i") > 0) options.iterations = given.iterations;
  if (app.count("-x") > 0) options.warmup = given.warmup;
  demand(options.iterations.value_or(1) > 0, "-i must be at least 1");
  demand(given.warmup >= 0, "-x must not be negative");
  demand(options.seconds_per_size > 0, "--time must be above 0");
  demand(given.window > 0, "-W must be at least 1");
  demand(given.buffers.empty() || given.buffers == "single" || given.buffers == "multiple",
         "-b takes single or multiple");
  const bool has_window = options.test->metric == Metric::bandwidth;
  demand(has_window || app.count("-W") + app.count("-b") == 0, "-W and -b are for bandwidth tests");
  demand(!options.full || options.test->family == Family::collective, "-f is for collectives");
  options.window = has_window ? given.window : 1;
  options.buffer_per_message = given.buffers.empty() ? options.validate : given.buffers == "multiple";
}

void settle_vector(const CLI::App& app, Options& options) {
  demand(options.test->family == Family::pack || app.count("--block") + app.count("--stride") == 0,
         "--block and --stride are for pack");
  if (app.count("--stride") == 0) options.stride_bytes = 2 * options.block_bytes;
  demand(options.block_bytes > 0 && options.block_bytes <= options.stride_bytes &&
             options.stride_bytes <= INT_MAX,
         "--block must be from 1 to --stride, which must be below 2 GiB");
}

void settle(const CLI::App& app, const Given& given, Options& options) {
  options.test = find_test(given.test);
  demand(options.test != nullptr,
         (given.test.empty() ? "name a test" : "'" + given.test + "' is not a test") + ": " + test_names());
  options.placement = placement_from(given);
  options.placement_given = !given.placement.empty() || !given.accelerator.empty();
  settle_counts(app, given, options);
  settle_vector(app, options);
  options.sizes = sizes_within(given.sizes, options);
  demand(app.count("--plot") == 0 || options.plot_file.ends_with(".svg"),
         "--plot takes a name that ends in .svg");
  demand(app.count("--json") == 0 || (!options.json_file.empty() && options.json_file != options.plot_file),
         "--json needs a file of its own");
  if (options.trial_ranks > 0) options.trial = TrialRole::starter;
  if (!options.trial_pipe.empty() || options.trial_ranks == 1) options.trial = TrialRole::member;
}

}  // namespace

bool is_first_process() {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"}) {
    if (const char* const rank = std::getenv(name)) return rank == std::string_view("0");
  }
  return true;
}

std::variant<Options, int> parse_command_line(int count, char** words) {
  CLI::App app("Measures MPI on GPU buffers, and checks the data.", "ferry bench");
  Given given;
  Options options;
  options.arguments.assign(words + 1, words + count);
  add_osu_options(app, given, options);
  add_own_options(app, options);
  try {
    app.parse(count, words);
    settle(app, given, options);
    return options;
  } catch (const CLI::CallForHelp&) {
    if (is_first_process()) std::cout << app.help();
    return 0;
  } catch (const std::exception& error) {
    // Were the others to fail too, the launcher might end the first before it has spoken.
    if (!is_first_process()) return 0;
    std::cerr << "ferry bench: " << error.what() << '\n';
    return misuse_status;
  }
}

}  // namespace ferry::bench
