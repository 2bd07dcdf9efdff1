#include "mpi/observing.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <climits>
#include <filesystem>
#include <fstream>

#include "gpu/device.hpp"
#include "gpu/node_gpu_table.hpp"
#include "mpi/call_span.hpp"
#include "mpi/monitor.hpp"
#include "report/running_timeline.hpp"
#include "report/timeline.hpp"
#include "report/writing.hpp"
#include "runtime/engine.hpp"
#include "support/log.hpp"
#include "support/settings.hpp"
#include "transport/channel.hpp"

namespace ferry::mpi {
namespace {

constexpr int observing_tag = transport::private_tag;

// One of rank 0's results. It is opened at once, so that a bad path is known before the run.
class ResultFile {
 public:
  explicit ResultFile(std::string path) : path_(std::move(path)) {
    if (path_.empty()) return;
    MPI_Comm parent = MPI_COMM_NULL;
    PMPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) path_ += fmt::format(".{}", getpid());
    std::error_code failed;  // the program may change its working directory
    if (const auto whole = std::filesystem::absolute(path_, failed); !failed) path_ = whole;
    out_.open(path_);
    check();
  }
  const std::string& path() const { return path_; }
  // The next `write` replaces it.
  void write_for_now(std::string_view text) {
    out_ << text << std::flush;
    is_provisional_ = true;
  }
  void write(std::string_view text) {
    if (std::exchange(is_provisional_, false)) out_ = std::ofstream(path_);
    out_ << text;
  }
  // Returns whether all is in the file.
  bool close() {
    if (!out_.is_open()) return false;
    out_.close();
    check();
    return !out_.fail();
  }

 private:
  void check() {
    if (out_.fail()) say("cannot write " + path_ + ": " + std::generic_category().message(errno));
  }

  std::string path_;
  std::ofstream out_;
  bool is_provisional_ = false;
};

struct Observation {
  ResultFile* report = nullptr;
  ResultFile* timeline = nullptr;
} observation;

void send_bytes(const Job& job, int to, std::span<const std::byte> bytes) {
  check_mpi(PMPI_Send(bytes.data(), narrow<int>(bytes.size()), MPI_BYTE, to, observing_tag, job.control()));
}

std::vector<std::byte> receive_bytes(const Job& job, int from) {
  MPI_Status status;
  check_mpi(PMPI_Probe(from, observing_tag, job.control(), &status));
  std::vector<std::byte> bytes(received_bytes(status));
  check_mpi(PMPI_Recv(bytes.data(), narrow<int>(bytes.size()), MPI_BYTE, from, observing_tag, job.control(),
                      MPI_STATUS_IGNORE));
  return bytes;
}

void describe_place(report::RankRow& own) {
  std::array<char, MPI_MAX_PROCESSOR_NAME> host{};
  int length = 0;
  PMPI_Get_processor_name(host.data(), &length);
  own.host = host.data();
  complaining([&] {
    for (const std::uint64_t gpu : gpu::own_gpus()) own.gpus.push_back(gpu::device().label_of(gpu));
  });
}

// Empty unless it is a regular file, beside which each rank can keep its own. Until the end it points to
// those.
std::string share_timeline_path(const Job& job) {
  ResultFile& file = *observation.timeline;
  std::array<char, PATH_MAX> path{};
  if (std::error_code ignored;
      std::filesystem::is_regular_file(std::filesystem::symlink_status(file.path(), ignored))) {
    file.path().copy(path.data(), path.size() - 1);
    file.write_for_now(std::string(report::timeline_opening) +
                       report::process_event(0, "The job has not reached the end of MPI_Finalize. Open " +
                                                    report::path_of_own_timeline(path.data(), "*")) +
                       std::string(report::timeline_closing));
  }
  check_mpi(PMPI_Bcast(path.data(), path.size(), MPI_CHAR, 0, job.control()));
  return path.data();
}

// The summaries merge up a binary tree.
void report_job(const Job& job, int ranks, report::Summary summary) {
  summary.concurrent_ranks = gpu::own_sharing() == gpu::Sharing::concurrent ? 1 : 0;
  summary.time_sliced_ranks = gpu::own_sharing() == gpu::Sharing::time_sliced ? 1 : 0;
  describe_place(summary.by_rank.at(job.rank()));
  for (const std::int64_t child : {2L * job.rank() + 1, 2L * job.rank() + 2}) {
    if (child < ranks) summary.add(receive_bytes(job, narrow<int>(child)));
  }
  if (job.rank() > 0) return send_bytes(job, (job.rank() - 1) / 2, summary.serialize());
  std::fputs(report::as_table(summary).c_str(), stderr);
  observation.report->write(report::as_json(summary));
  observation.report->close();
}

// Rank 0 calls on one rank at a time. An empty message is the call, and ends the answer.
bool gather_timeline(const Job& job, int ranks, const Profile& profile) {
  ResultFile& file = *observation.timeline;
  file.write(report::timeline_opening);
  report::write_events(profile, 0, [&](const std::string& piece) { file.write(piece); });
  for (int rank = 1; rank < ranks; ++rank) {
    send_bytes(job, rank, {});
    for (auto piece = receive_bytes(job, rank); !piece.empty(); piece = receive_bytes(job, rank))
      file.write({reinterpret_cast<const char*>(piece.data()), piece.size()});
  }
  file.write(report::timeline_closing);
  return file.close();
}

void write_timeline(const Job& job, int ranks, const Profile& profile) {
  if (profile.spans_dropped() > 0)
    say(fmt::format("the timeline lacks this rank's last {} events; it keeps {}", profile.spans_dropped(),
                    Profile::most_spans));
  int is_whole = job.rank() == 0 && gather_timeline(job, ranks, profile) ? 1 : 0;
  if (job.rank() > 0) {
    receive_bytes(job, 0);
    report::write_events(profile, job.rank(), [&](const std::string& piece) {
      send_bytes(job, 0, std::as_bytes(std::span(piece)));
    });
    send_bytes(job, 0, {});
  }
  check_mpi(PMPI_Bcast(&is_whole, 1, MPI_INT, 0, job.control()));
  if (is_whole != 0) remove_own_timeline();
}

}  // namespace

void begin_observing(const Job& job) {
  const bool traces = job.agreed().traces != 0;
  const bool gathers = traces || job.agreed().reports != 0;
  const bool warns = settings().wait_warning.count() > 0;
  std::string timeline_path;
  if (gathers) {
    observation.report = new ResultFile(job.rank() == 0 ? settings().report_file : "");
    observation.timeline = new ResultFile(job.rank() == 0 ? settings().trace_file : "");
    if (traces) timeline_path = share_timeline_path(job);
    check_mpi(PMPI_Barrier(job.control()));  // every rank's clock starts here
  }
  observers.profiler = gpu::device().profiler_is_listening();
  observers.monitor = warns || !timeline_path.empty();
  if (gathers || warns) {
    active_profile = new Profile(traces);
    last_waits.published_stream = &job.node().own().stream_wait;
    last_waits.wanted = true;
  }
  if (observers.monitor) start_monitor(*active_profile, job.rank(), timeline_path);
  observers.any = gathers || warns || observers.profiler;
}

// The profile is not freed, since a thread in a session may still hold it.
void end_observing(const Job& job) {
  std::optional<Lock> lock(std::in_place);
  Profile* const profile = active_profile.exchange(nullptr);
  last_waits.wanted = false;
  last_waits.published_stream = nullptr;
  lock.reset();
  if (profile == nullptr) return;
  stop_monitor();
  const double age = profile->close();
  int ranks = 0;
  PMPI_Comm_size(job.control(), &ranks);
  if (job.agreed().reports != 0) report_job(job, ranks, {*profile, age, job.rank()});
  if (job.agreed().traces != 0) write_timeline(job, ranks, *profile);
}

}  // namespace ferry::mpi
