#include "mpi/engine_lifetime.hpp"

#include "coll/statements.hpp"
#include "compat/ucx_cache.hpp"
#include "gpu/context.hpp"
#include "gpu/platform.hpp"
#include "p2p/host_message.hpp"
#include "p2p/posted_receives.hpp"
#include "p2p/send_queue.hpp"
#include "runtime/late_failures.hpp"
#include "runtime/postponed.hpp"
#include "support/settings.hpp"
#include "transport/eager_slot.hpp"
#include "transport/error_notices.hpp"
#include "transport/pinned_hint.hpp"
#include "transport/remote_buffer.hpp"
#include "transport/skip_detector.hpp"
#include "transport/stream/messages.hpp"
#include "transport/stream/proxy.hpp"
#include "transport/stream/watchdog.hpp"

namespace ferry::mpi {
namespace {

void name_predefined_communicators() {
  if (!engine().job.cooperates()) return;
  Communicator::enter(MPI_COMM_WORLD, subtopic(topics::world, 0));
  Communicator::enter(MPI_COMM_SELF, subtopic(topics::world, 1));
}

bool anything_moving() {
  return transport::transfers_moving() || (!engine().closing && engine().requests.detached_receive_moving());
}

void pass_barrier(const Job& job) {
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(PMPI_Ibarrier(job.control(), &request));
  if (running_engine == nullptr) return check_mpi(PMPI_Wait(&request, MPI_STATUS_IGNORE));
  const Lock lock;
  const transport::Inbox listening(
      topics::world);  // a peer cannot enter until its control messages have left
  OperationContext barrier;
  drive([&] { return barrier.has_ended(request) || transport::channel().any_died(); });
  barrier.throw_if_failed();
  advance(Round::thorough);
  drive([] { return !anything_moving(); });
}

}  // namespace

// Never freed: a thread that is leaving a call may still look at it.
void open_engine(const Job& job) {
  static auto* const engines = new std::list<Engine>;
  const Lock lock;
  gpu::on_reset = compat::switch_ucx_cache_off;
  transport::open_channel(job);
  transport::listen_for_tables_and_frees();
  transport::listen_for_pinned_hints();
  transport::listen_for_probes();
  transport::listen_for_mailboxes();
  transport::listen_for_slot_offers();
  transport::listen_for_outboxes();
  transport::listen_for_late_failures();
  transport::set_watched_node(&job.node());
  coll::listen_for_statements();
  transport::listen_for_error_notices(p2p::take_notice_ticket);
  coll::listen_for_launch_requests();
  transport::SkipDetector::listen();
  running_engine = &engines->emplace_back(job);
  add_service([] { p2p::posted_receives().watch(); });
  add_service(p2p::watch_host_messages);
  add_service(transport::listen);
  add_service([] { engine().requests.poll_detached(); });
  add_service(transport::serve_launch_queue);
  add_service(transport::serve_proxies);
  add_service(coll::refuse_ordinary_calls);
  name_predefined_communicators();
}

// A solitary job has no transfers to lose.
void replace_job(Job& job, Job by) {
  const Lock lock;
  transport::close_channel();
  job = std::move(by);
  transport::open_channel(job);
  engine().requests.outdate_handles();
  Communicator::forget_groups();
  name_predefined_communicators();
}

void start_helper(Helper& helper) {
  const Lock lock;
  engine().helper = &helper;
  const Job& job = engine().job;
  helper_calls_mpi = job.threading() >= Threading::raised;
  helper_doorbell = &job.node().own().doorbell;
  for (MPI_Datatype type : {MPI_BYTE, MPI_INT, MPI_FLOAT})
    datatype::analysis_of(type);  // which it may come to need
  if (gpu::driver_in_use() && settings().kernel_wait.count() > 0) gpu::load_kernels_early();
  helper.serve({&job.node().own(), transport::sweep_mappings, !job.on_one_node()});
}

void stop_helper() {
  if (running_engine == nullptr) return;
  if (engine().helper != nullptr) engine().helper->stop();
  const Lock lock;
  transport::stop_proxy_thread();
  // Peers still send tickets, so the calls that MPI_COMM_SELF's callbacks make must be polled.
  if (engine().helper != nullptr) count_urgent(1);
  delete std::exchange(engine().helper, nullptr);
  helper_calls_mpi = false;
  helper_doorbell = nullptr;
  drive([] { return !p2p::any_send_queued(); });
}

// After the first barrier every ticket has been sent. A rank finishes the receives that it has, and answers
// no later ticket, before it enters the second. So after that none waits for this one.
void finish_with_world(const Job& job, bool for_good) {
  const auto raise_flag = [](bool Engine::*flag) {
    const Lock lock;
    if (running_engine != nullptr) engine().*flag = true;
  };
  if (!for_good) raise_flag(&Engine::outlived_world);
  pass_barrier(job);
  if (running_engine != nullptr) transport::finish_enqueued_work();
  if (for_good) raise_flag(&Engine::closing);
  pass_barrier(job);
  while (any_late_failure) raise_late_failures();
}

// No barrier says that a freed send has been received, so this waits for it.
void finish_alone() {
  const Lock lock;
  advance(Round::thorough);
  drive([] { return !engine().requests.has_detached_sends() && !anything_moving(); });
  // What has just completed may hold the last claim on a communicator that the user has freed.
  advance();
  engine().closing = true;
}

void close_engine() {
  run_postponed();
  const Lock lock;
  clear_progress_list();
  transport::set_watched_node(nullptr);
  transport::close_proxies();
  transport::close_channel();
  engine().requests.close();
  Communicator::forget_all();
  p2p::posted_receive_lists->emplace_back();
  p2p::unexpected_queues->emplace_back();
  running_engine = nullptr;
}

void settle_freed_receives() {
  const Lock lock;
  if (!Lock::nested()) drive([] { return !engine().requests.detached_receive_moving(); });
}

}  // namespace ferry::mpi
