#include "mpi/lifetime.hpp"

#include <algorithm>
#include <mutex>
#include <system_error>

#include "compat/lazy_handle.hpp"
#include "compat/ompio.hpp"
#include "datatype/arithmetic.hpp"
#include "gpu/platform.hpp"
#include "mpi/call_span.hpp"
#include "mpi/control_comm.hpp"
#include "mpi/declarations.hpp"
#include "mpi/engine_lifetime.hpp"
#include "mpi/monitor.hpp"
#include "mpi/observing.hpp"
#include "mpi/own_session.hpp"
#include "mpi/redirect.hpp"
#include "p2p/send_queue.hpp"
#include "runtime/engine.hpp"
#include "runtime/errors.hpp"
#include "support/log.hpp"
#include "support/settings.hpp"
#include "support/text.hpp"
#include "transport/transfer.hpp"

namespace ferry::mpi {
namespace {

// Never freed: a program may exit without MPI_Finalize, with the helper still running.
struct Process {
  std::recursive_mutex mutex;
  Job* job = nullptr;
  OwnSession* own_session = nullptr;  // from the start of a solitary job until no session is open
  int user_level = MPI_THREAD_SINGLE;
  int sessions = 0;
  std::atomic<bool> in_world{false};  // from MPI_Init until the host MPI cleans up MPI_COMM_SELF
  bool finalize_called = false;
} process;

Helper* make_helper() {
  try {
    return gpu::driver_installed() && settings().helper_thread ? new Helper : nullptr;
  } catch (const std::system_error& error) {
    say(std::string("cannot start the helper thread (") + error.what() + "); GPU messages will be staged");
    return nullptr;
  }
}

// The program has asked for the first level, and the host MPI has given the second.
Threading threading_for(int required, int level, int rank) {
  if (level == MPI_THREAD_MULTIPLE && required == MPI_THREAD_MULTIPLE) return Threading::multiple;
  if (level == MPI_THREAD_MULTIPLE && raises_thread_level()) return Threading::raised;
  if (rank == 0 && (required == MPI_THREAD_MULTIPLE || raises_thread_level())) {
    say("the host MPI refused MPI_THREAD_MULTIPLE, so GPU messages between nodes move only inside MPI calls, "
        "and non-blocking collectives between nodes are staged");
  }
  return Threading::helper;
}

void introduce(int rank) {
  set_log_rank(rank);
  static std::atomic<bool> complained{false};
  if (rank == 0 && !complained.exchange(true)) std::ranges::for_each(settings().complaints, say);
}

bool has_freed_requests() {
  if (running_engine == nullptr) return false;
  const Lock lock;
  return engine().requests.has_detached();
}

// Leaves the process as it was before MPI began.
void dismantle() {
  if (running_engine != nullptr) close_engine();
  datatype::free_half_types();
  compat::release_file_progress();
  forget_host_objects();
  process.job->leave();
  delete std::exchange(process.job, nullptr);
}

// Runs as the last clean-up of MPI_COMM_SELF, after those of libraries that still communicate.
// MPICH puts that off until the last session ends too; Open MPI does not.
int shut_down(MPI_Comm, int, void*, void*) {
  const std::lock_guard lock(process.mutex);
  process.in_world = false;
  try {
    if (process.sessions == 0) stop_helper();
    {
      const CallSpan span("MPI_Finalize", [] { return Subject{.counts = false}; });
      finish_with_world(*process.job, process.sessions == 0);
    }
    end_observing(*process.job);
    if (process.sessions == 0) dismantle();
    return MPI_SUCCESS;
  } catch (...) {
    running_engine = nullptr;
    return explain("MPI_Finalize", std::current_exception()).code;
  }
}

// An engine that sessions have started carries on, with the requests that it has.
void adopt(Job job) {
  const std::lock_guard lock(process.mutex);
  process.in_world = true;
  if (process.job == nullptr) {
    process.job = new Job(std::move(job));
    return;
  }
  replace_job(*process.job, std::move(job));
}

void start(int required, int level) {
  int rank = 0;
  PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
  introduce(rank);

  MPI_Comm control = make_control_comm();
  Helper* const helper = make_helper();
  adopt(Job(control, helper != nullptr ? threading_for(required, level, rank) : Threading::no_helper));
  int key = MPI_KEYVAL_INVALID;
  check_mpi(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, shut_down, &key, nullptr));
  check_mpi(PMPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr));
  PMPI_Comm_free_keyval(&key);
  begin_observing(*process.job);
  if (process.job->cooperates() || running_engine != nullptr) start_engine();
  // A peer's threads may be receiving in a session, so no ticket may leave before it has adopted the job.
  check_mpi(PMPI_Barrier(process.job->control()));
  if (helper != nullptr) start_helper(*helper);
}

// No other thread may be inside MPI when it begins to finalize, unless a session keeps it running.
// A freed request still needs the helper, though, if a callback of MPI_COMM_SELF's blocks.
void prepare_to_finalize() {
  const std::lock_guard lock(process.mutex);
  process.finalize_called = true;
  if (process.sessions == 0 && helper_calls_mpi && !has_freed_requests()) stop_helper();
}

void start_solitary_job() {
  process.own_session = new OwnSession;
  introduce(process.own_session->launch_rank());
  process.job = new Job(Job::solitary_on(process.own_session->alone()));
}

// The sum that ends the agreement keeps any rank from sending before all have changed.
void retune(const std::string& entries) {
  const Lock lock;
  static const auto* const at_start = new std::vector(describe_settings(settings()));
  std::vector<std::string> all;
  for (const SettingText& setting : *at_start) {
    if (setting.tunable) all.push_back(setting.name + "=" + setting.value);
  }
  std::ranges::copy(split(entries, '\n'), std::back_inserter(all));
  drive([] { return !transport::transfers_moving(); });
  tune_settings(all, Precedence::above_variables);
  process.job->agree_on_settings();
}

template <class NativeInit>
int initialize(const char* call, int required, int* provided, const NativeInit& native_init) noexcept {
  try {
    redirect_layers_above();
    if (running_engine != nullptr) p2p::finish_queued_sends();  // a session's
    const bool raises = raises_thread_level();
    int level = MPI_THREAD_SINGLE;
    pass_on(native_init(raises, &level));
    process.user_level = raises ? std::min(required, level) : level;
    if (provided != nullptr) *provided = process.user_level;
    start(required, level);
    return MPI_SUCCESS;
  } catch (...) {
    return raise(call, MPI_COMM_WORLD, std::current_exception());
  }
}

}  // namespace

bool can_serve() {
  int initialized = 0;
  PMPI_Initialized(&initialized);
  return initialized == 0 || running_engine != nullptr;
}

bool raises_thread_level() {
  return settings().async_progress && settings().helper_thread && gpu::driver_installed();
}

bool start_engine() {
  const std::lock_guard lock(process.mutex);
  if (process.job == nullptr && process.sessions > 0) start_solitary_job();
  if (process.job == nullptr) return false;
  if (running_engine == nullptr) open_engine(*process.job);
  if (process.user_level == MPI_THREAD_MULTIPLE || process.sessions > 0) engine().user_threads = true;
  if (engine().user_threads || process.job->threading() >= Threading::raised) engine().requests.share();
  return true;
}

void session_began() {
  const std::lock_guard lock(process.mutex);
  ++process.sessions;
  if (gpu::driver_installed() || running_engine != nullptr) start_engine();
}

void session_is_ending() {
  const std::lock_guard lock(process.mutex);
  if (--process.sessions > 0 || process.job == nullptr) return;
  if (!process.in_world || process.finalize_called) stop_helper();
  if (!process.in_world) {
    if (running_engine != nullptr) finish_alone();
    dismantle();
  } else if (process.own_session != nullptr) {
    const Lock engine_lock;
    engine().requests.free_outdated_handles();
  }
  delete std::exchange(process.own_session, nullptr);
}

int query_thread(int* level) {
  pass_on(PMPI_Query_thread(level));
  if (process.in_world) *level = process.user_level;
  return MPI_SUCCESS;
}

}  // namespace ferry::mpi

extern "C" {

FERRY_EXPORT int MPI_Init(int* argc, char*** argv) {
  return ferry::mpi::initialize("MPI_Init", MPI_THREAD_SINGLE, nullptr, [&](bool raises, int* level) {
    if (raises) return PMPI_Init_thread(argc, argv, MPI_THREAD_MULTIPLE, level);
    const int code = PMPI_Init(argc, argv);
    return code == MPI_SUCCESS ? PMPI_Query_thread(level) : code;
  });
}

FERRY_EXPORT int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  return ferry::mpi::initialize("MPI_Init_thread", required, provided, [&](bool raises, int* level) {
    return PMPI_Init_thread(argc, argv, raises ? MPI_THREAD_MULTIPLE : required, level);
  });
}

// For `ferry tune`. Collective, with no message in flight: the settings become those that the job began with,
// changed by lines of NAME=VALUE.
FERRY_EXPORT int ferry_private_retune(const char* entries) {
  try {
    ferry::mpi::retune(entries);
    return MPI_SUCCESS;
  } catch (...) {
    return ferry::raise("ferry tune", MPI_COMM_WORLD, std::current_exception());
  }
}

// It has no span, which takes a mutex, since programs call it from signal handlers.
FERRY_EXPORT int MPI_Abort(MPI_Comm comm, int code) {
  ferry::mpi::let_timelines_be_saved();
  return PMPI_Abort(comm, code);
}

FERRY_EXPORT int MPI_Finalize() {
  ferry::mpi::prepare_to_finalize();
  return PMPI_Finalize();
}
}
