#include "mpi/observing.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <fstream>

#include "gpu/device.hpp"
#include "gpu/node_gpu_table.hpp"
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
    out_.open(path_);
    check();
  }
  void write(std::string_view text) { out_ << text; }
  void close() {
    if (!out_.is_open()) return;
    out_.close();
    check();
  }

 private:
  void check() {
    if (out_.fail()) say("cannot write " + path_ + ": " + std::generic_category().message(errno));
  }

  std::string path_;
  std::ofstream out_;
};

struct Observation {
  bool profiler = false;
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

// The summaries merge up a binary tree.
void report_job(const Job& job, int ranks, report::Summary summary) {
  summary.concurrent_ranks = gpu::own_sharing() == gpu::Sharing::concurrent ? 1 : 0;
  summary.time_sliced_ranks = gpu::own_sharing() == gpu::Sharing::time_sliced ? 1 : 0;
  for (const std::int64_t child : {2L * job.rank() + 1, 2L * job.rank() + 2}) {
    if (child < ranks) summary.add(receive_bytes(job, narrow<int>(child)));
  }
  if (job.rank() > 0) return send_bytes(job, (job.rank() - 1) / 2, summary.serialize());
  std::fputs(report::as_table(summary).c_str(), stderr);
  observation.report->write(report::as_json(summary));
}

// Rank 0 calls on one rank at a time. An empty message is the call, and ends the answer.
void write_timeline(const Job& job, int ranks, const Profile& profile) {
  if (profile.spans_dropped() > 0)
    say(fmt::format("the timeline lacks this rank's last {} events; it keeps {}", profile.spans_dropped(),
                    Profile::most_spans));
  if (job.rank() > 0) {
    receive_bytes(job, 0);
    report::write_events(profile, job.rank(), [&](const std::string& piece) {
      send_bytes(job, 0, std::as_bytes(std::span(piece)));
    });
    return send_bytes(job, 0, {});
  }
  ResultFile& file = *observation.timeline;
  file.write(report::timeline_opening);
  report::write_events(profile, 0, [&](const std::string& piece) { file.write(piece); });
  for (int rank = 1; rank < ranks; ++rank) {
    send_bytes(job, rank, {});
    for (auto piece = receive_bytes(job, rank); !piece.empty(); piece = receive_bytes(job, rank))
      file.write({reinterpret_cast<const char*>(piece.data()), piece.size()});
  }
  file.write(report::timeline_closing);
}

}  // namespace

void begin_observing(const Job& job) {
  observation.profiler = gpu::device().profiler_is_listening();
  const bool traces = job.agreed().traces != 0;
  calls_have_spans = observation.profiler || traces;
  if (job.agreed().reports == 0 && !traces) return;
  observation.report = new ResultFile(job.rank() == 0 ? settings().report_file : "");
  observation.timeline = new ResultFile(job.rank() == 0 ? settings().trace_file : "");
  check_mpi(PMPI_Barrier(job.control()));  // every rank's clock starts here
  active_profile = new Profile(traces);
}

// The profile is not freed, since a thread in a session may still hold it.
void end_observing(const Job& job) {
  std::optional<Lock> lock(std::in_place);
  Profile* const profile = active_profile.exchange(nullptr);
  lock.reset();
  if (profile == nullptr) return;
  const double age = profile->close();
  int ranks = 0;
  PMPI_Comm_size(job.control(), &ranks);
  if (job.agreed().reports != 0) report_job(job, ranks, {*profile, age});
  if (job.agreed().traces != 0) write_timeline(job, ranks, *profile);
  observation.report->close();
  observation.timeline->close();
}

void CallSpan::begin(const char* call) noexcept {
  call_ = call;
  if (observation.profiler) gpu::device().push_range(call);
  start_ = ticks();
}

void CallSpan::end() noexcept try {
  if (observation.profiler) gpu::device().pop_range();
  Profile* const profile = active_profile;
  if (profile != nullptr && profile->keeps_timeline()) profile->add_call(call_, start_);
} catch (const std::bad_alloc&) {
  return;  // the timeline goes without it
}

}  // namespace ferry::mpi
