#include <CLI/CLI.hpp>
#include <bit>

#include "core/options.hpp"
#include "support/numbers.hpp"
#include "support/text.hpp"
#include "tune.hpp"

namespace ferry::tune {

std::variant<Request, int> parse_request(int count, char** words) {
  Request request;
  std::string size = size_text(request.most_bytes);
  CLI::App app("Finds the best settings for this machine, and writes them to a file.", "ferry tune");
  app.option_defaults()->take_last();
  app.footer(
      "Start it as you would your job, on at least two ranks:\n  mpiexec -n 8 ferry tune\n"
      "It also takes --mpi, --bind-gpu and --simulate, as `ferry run` does.");
  app.add_option("-o,--output", request.file, "The file to write")->type_name("FILE")->capture_default_str();
  app.add_option("--max-size", size, "The largest message to try, from 1 KiB to 16 MiB")
      ->type_name("SIZE")
      ->capture_default_str();
  app.add_option("--seconds", request.seconds,
                 "No measurement starts after this time; more makes each longer")
      ->check(CLI::Range(0.1, 3600.0))
      ->capture_default_str();
  try {
    app.parse(count, words);
    request.most_bytes = parse_size(size).value_or(0);
    if (request.most_bytes < KiB || request.most_bytes > Request().most_bytes)
      throw CLI::ValidationError("--max-size", "it takes a size from 1 KiB to 16 MiB");
    request.most_bytes = std::bit_floor(request.most_bytes);
    return request;
  } catch (const CLI::ParseError& error) {
    if (!bench::is_first_process()) return 0;
    return app.exit(error) == 0 ? 0 : bench::misuse_status;
  }
}

}  // namespace ferry::tune
