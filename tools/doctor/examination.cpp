#include "examination.hpp"

#include <fmt/format.h>

#include "checks.hpp"
#include "compat/gpu_claim.hpp"
#include "exercise.hpp"
#include "launcher.hpp"
#include "support/settings.hpp"
#include "support/text.hpp"
#include "support/vendor.hpp"
#include "transfers.hpp"
#include "trial.hpp"
#include "tuned_file.hpp"

namespace ferry::doctor {
namespace {

constexpr const char* network_remedy =
    "See what the MPI printed. If one node works and two do not, check the firewall, and name the network "
    "that they share: "
    "--mca btl_tcp_if_include, UCX_NET_DEVICES or FI_PROVIDER.";
constexpr const char* route_remedy =
    "FERRY_LOG=routes shows the route. FERRY_NATIVE=off or FERRY_ROUTES=none avoids the faster ones.";

class Examination {
 public:
  Examination(Mpi& mpi, const Checkpoint& checkpoint) : mpi_(mpi), checkpoint_(checkpoint) {
    own_.rank = static_cast<int>(command::launched_rank().value_or(0));
    report_.mpi_name = mpi_name(mpi.version());
    report_.mpi_abi = mpi.abi();
    report_.mpi_library = mpi_library();
    report_.trial.detail = "the doctor did not get that far";
    own_.environment = shared_environment(report_);  // before MPI_Init adds to it
  }

  // What starts other processes comes first: forking is not safe once MPI or the driver runs.
  void look_alone(const Request& request) {
    if (leads_node_) {
      begin("looking at libraries", "Check that ldd, python3 and mpiexec --version answer.");
      check_linking(request.program, report_.mpi_abi, own_.findings);
      begin("trying the MPI without Ferry", "Run the doctor again.");
      report_.trial = run_trial(request.trial_limit);
    }
    begin(fmt::format("starting the {} driver", vendor().toolkit),
          fmt::format("See whether {} works on that node.", vendor().monitor));
    survey_machine(own_);
    for (const std::string& complaint : settings().complaints)
      own_.findings.push_back(
          {Severity::warning, "bad-setting", complaint, "See `ferry doctor --settings`."});
  }

  void meet_others() {
    begin("starting MPI", network_remedy);
    const Place place = mpi_.start();
    const std::size_t per_node = settings().ranks_per_node;
    place_ = place;
    own_.rank = place.rank;
    own_.node = fmt::format("{}.{}", place.machine,
                            per_node == 0 ? 0 : static_cast<std::size_t>(place.local_rank) / per_node);
    report_.mpi_claims = compat::host_mpi_claims_gpu_support();
    if (leads_node_) check_gpu_support(mpi_.version(), report_.trial, own_.findings);
    if (place.rank == 0) TunedFile(mpi_.version()).check(own_.findings);
    check_job_size(place, own_.findings);
    check_limits(place, own_.findings);
    // Under the wrong launcher every process is rank 0, and one report is enough.
    speaker_ = place.size == 1 ? static_cast<int>(command::launched_rank().value_or(0)) : place.rank;
    begin("exchanging host messages", network_remedy);
    for (const std::string& text : mpi_.gather(encode(own_))) report_.ranks.push_back(decode(text));
    if (!report_.ranks.empty()) compare_ranks(report_);
  }

  void move_data() {
    for (Transfer& transfer : plan_transfers(mpi_, report_.ranks)) {
      const std::string what =
          fmt::format("sending {} from the GPU of rank {} to that of rank {}",
                      size_text(static_cast<std::size_t>(transfer.bytes)), transfer.from, transfer.to);
      begin(what, route_remedy);
      carry_out(mpi_, own_.rank, transfer);
      report_.transfers.push_back(transfer);
      if (transfer.failure.empty()) continue;
      report_.add({Severity::fault,
                   "transfer-failed",
                   fmt::format("While {}: {}.", what, transfer.failure),
                   route_remedy,
                   {transfer.to}});
    }
  }

  void exercise_routes() {
    begin("exercising the routes", route_remedy);
    for (const Finding& finding : exercise(mpi_, place_, report_.ranks)) report_.add(finding);
  }

  void finish() {
    begin("stopping MPI", "See what the MPI printed.");
    mpi_.stop();
    checkpoint_(speaker_, "", report_);
  }

 private:
  void begin(const std::string& step, const std::string& remedy) const {
    Report so_far = report_;
    if (so_far.ranks.empty() && !own_.host.empty()) {
      so_far.ranks.push_back(own_);
      compare_ranks(so_far);
    }
    so_far.add({Severity::fault, "stopped", fmt::format("A rank crashed or hung while {}.", step), remedy});
    checkpoint_(speaker_, step, so_far);
  }

  Mpi& mpi_;
  const Checkpoint& checkpoint_;
  const bool leads_node_ = command::local_rank().value_or(0) == 0;
  int speaker_ = static_cast<int>(command::launched_rank().value_or(0));
  Place place_;
  RankFacts own_;
  Report report_;
};

}  // namespace

void examine(Mpi& mpi, const Request& request, const Checkpoint& checkpoint) {
  Examination examination(mpi, checkpoint);
  examination.look_alone(request);
  examination.meet_others();
  examination.move_data();
  if (request.exercises) examination.exercise_routes();
  examination.finish();
}

}  // namespace ferry::doctor
