#include "table.hpp"

#include <cstdio>

namespace ferry::bench {
namespace {

std::string memory_label(Memory memory) {
  return memory == Memory::host ? "HOST (H)" : memory == Memory::device ? "DEVICE (D)" : "MANAGED (M)";
}

// Twenty characters, of which the first is a space however long the content.
void cell(const std::string& text) { std::printf(" %19s", text.c_str()); }
void cell(double value) { std::printf(" %19.2f", value); }

void end_line() {
  std::putchar('\n');
  std::fflush(stdout);
}

bool shows_rate(const Options& options) { return options.test->operation == Operation::many_pairs; }

const char* main_heading(const Options& options) {
  if (shows_rate(options)) return "MB/s";
  if (options.test->metric == Metric::bandwidth) return "Bandwidth (MB/s)";
  return options.test->family == Family::collective ? "Avg Latency(us)" : "Latency (us)";
}

void print_shape(const Results& results) {
  const Options& options = results.options;
  const Test& test = *options.test;
  if (test.metric == Metric::bandwidth)
    std::printf("# [ pairs: %d ] [ window size: %d ]\n", results.ranks / 2, options.window);
  if (test.family == Family::one_sided) std::puts("# Synchronization: MPI_Win_flush, with a passive target");
  if (test.family == Family::halo)
    std::puts("# A size is one face of a rank's cube of doubles; a time is for all six");
  if (test.family == Family::step)
    std::puts("# A size is one of two faces; a time is for two kernels, the exchange and a sum of one float");
  if (test.family == Family::pack)
    std::printf("# Blocks of %zu bytes, %zu apart\n", options.block_bytes, options.stride_bytes);
  std::printf("# Datatype: %s.\n", test.reduces() ? "MPI_FLOAT" : "MPI_BYTE");
}

void print_headings(const Results& results) {
  const Options& options = results.options;
  std::printf("%-10s", "# Size");
  cell(main_heading(options));
  if (shows_rate(options)) cell("Messages/s");
  if (options.full) {
    for (const char* heading : {"Min Latency(us)", "Max Latency(us)", "Iterations"}) cell(heading);
  }
  if (options.validate) cell("Validation");
  for (std::size_t i = 1; i < results.methods.size(); ++i)
    cell(label_of(results.methods[i]) + (" (" + std::string(options.test->unit()) + ")"));
  cell("Route");
  end_line();
}

}  // namespace

std::string describe_placement(const Results& results) {
  const Placement placement = results.options.placement;
  const std::string first = memory_label(placement.first), second = memory_label(placement.second);
  switch (results.options.test->family) {
    case Family::pair: return "Send Buffer on " + first + " and Receive Buffer on " + second;
    case Family::one_sided: return "Rank 0 Memory on " + first + " and Rank 1 Memory on " + second;
    case Family::pack: return "Blocks on " + first + " and packed bytes on " + second;
    default:
      return first == second ? "Buffers on " + first : "Rank 0 on " + first + " and the others on " + second;
  }
}

void print_header(const Results& results) {
  const Options& options = results.options;
  std::printf("# Ferry bench: %s, %d rank%s\n", std::string(options.test->title).c_str(), results.ranks,
              results.ranks == 1 ? "" : "s");
  std::printf("# Measuring: %s\n# MPI: %s\n", label_of(results.methods.front()), results.mpi.c_str());
  if (!results.gpu.empty()) std::printf("# GPU: %s\n", results.gpu.c_str());
  if (results.simulated) std::puts("# The GPU is simulated, so the times mean nothing");
  std::printf("# %s\n", describe_placement(results).c_str());
  if (!options.placement_given)
    std::puts("# No placement was given, so this is GPU memory; H H is host memory");
  print_shape(results);
  for (const Missing& missing : results.missing)
    std::printf("# No column '%s': %s\n", label_of(missing.method), missing.reason.c_str());
  print_headings(results);
}

void print_row(const Results& results, const Row& row) {
  const Options& options = results.options;
  const Figure& figure = row.figures.front();
  std::printf("%-10zu", row.bytes);
  cell(figure.value);
  const int in_flight = options.window * (results.ranks / 2);
  if (shows_rate(options)) cell(in_flight * 1e6 / figure.slowest);
  if (options.full) {
    cell(figure.fastest);
    cell(figure.slowest);
    cell(std::to_string(figure.iterations));
  }
  if (options.validate) cell(row.wrong_data.empty() ? "Pass" : "Fail");
  for (std::size_t i = 1; i < row.figures.size(); ++i) cell(row.figures[i].value);
  std::string routes;
  for (const std::string& route : row.routes) routes.append(routes.empty() ? "" : "+").append(route);
  cell(routes.empty() ? "-" : routes);
  end_line();
}

}  // namespace ferry::bench
