#include "mpi/lifetime.hpp"

#include <algorithm>
#include <mutex>
#include <system_error>

#include "datatype/arithmetic.hpp"
#include "datatype/lazy_handle.hpp"
#include "gpu/context.hpp"
#include "gpu/platform.hpp"
#include "gpu/ucx_cache.hpp"
#include "io/ompio.hpp"
#include "message/engine.hpp"
#include "message/errors.hpp"
#include "mpi/declarations.hpp"
#include "mpi/observing.hpp"
#include "mpi/own_session.hpp"
#include "mpi/redirect.hpp"
#include "support/log.hpp"
#include "support/settings.hpp"
#include "team/alarm.hpp"
#include "team/roster.hpp"

namespace ferry::mpi {
namespace {

using message::Engine;
using message::running_engine;

// Never freed: a program may exit without MPI_Finalize, with the helper still running.
struct Process {
  std::recursive_mutex mutex;
  route::Job* job = nullptr;
  Engine* engine = nullptr;
#ifdef MPI_SESSION_NULL
  OwnSession* own_session = nullptr;  // from the start of a solitary job until no session is open
#endif
  int user_level = MPI_THREAD_SINGLE;
  int sessions = 0;
  std::atomic<bool> in_world{false};  // from MPI_Init until the host MPI cleans up MPI_COMM_SELF
  bool finalize_called = false;
} process;

message::Helper* make_helper(int level) {
  try {
    return level == MPI_THREAD_MULTIPLE ? new message::Helper : nullptr;
  } catch (const std::system_error& error) {
    say(std::string("cannot start the helper thread (") + error.what() + "); GPU messages will be staged");
    return nullptr;
  }
}

void introduce(int rank) {
  set_log_rank(rank);
  static std::atomic<bool> complained{false};
  if (rank == 0 && !complained.exchange(true)) std::ranges::for_each(settings().complaints, say);
}

void stop_helper() {
  if (process.engine != nullptr) process.engine->stop_helper();
}

bool has_freed_requests() {
  if (process.engine == nullptr) return false;
  const Engine::Lock lock(*process.engine);
  return process.engine->requests().has_detached();
}

// Leaves the process as it was before MPI began. The engine must be closed.
void dismantle() {
  if (message::any_let_go) message::free_communicators_let_go();
  running_engine = process.engine = nullptr;
  team::disband_world_team();
  datatype::free_half_types();
  io::release_file_progress();
  forget_host_objects();
  std::exchange(process.job, nullptr)->leave();
}

void pass_closing_barriers() {
  for (int left = Engine::closing_barriers; left > 0; --left) {
    MPI_Request barrier = MPI_REQUEST_NULL;
    check_mpi(PMPI_Ibarrier(process.job->control(), &barrier));
    check_mpi(PMPI_Wait(&barrier, MPI_STATUS_IGNORE));
  }
}

// Runs as the last clean-up of MPI_COMM_SELF, after those of libraries that still communicate.
// MPICH puts that off until the last session ends too; Open MPI does not.
int shut_down(MPI_Comm, int, void*, void*) {
  const std::lock_guard lock(process.mutex);
  process.in_world = false;
  try {
    team::refuse_newcomers();
    if (process.engine == nullptr) {
      pass_closing_barriers();
    } else if (process.sessions > 0) {
      process.engine->outlive_world();
    } else {
      process.engine->stop_helper();
      process.engine->close();
    }
    end_observing(*process.job);
    if (process.sessions == 0) dismantle();
    return MPI_SUCCESS;
  } catch (...) {
    running_engine = nullptr;
    return message::explain("MPI_Finalize", std::current_exception()).code;
  }
}

// An engine that sessions have started carries on, with the requests that it has.
void adopt(route::Job job) {
  const std::lock_guard lock(process.mutex);
  process.in_world = true;
  if (process.job == nullptr) {
    process.job = new route::Job(std::move(job));
    return;
  }
  const Engine::Lock engine_lock(*process.engine);
  *process.job = std::move(job);
  process.engine->follow_job();
}

void start(bool wants_helper, int level) {
  int rank = 0;
  PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
  introduce(rank);

  message::Helper* const helper = wants_helper ? make_helper(level) : nullptr;
  adopt(route::Job(helper != nullptr));
  int key = MPI_KEYVAL_INVALID;
  check_mpi(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, shut_down, &key, nullptr));
  check_mpi(PMPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr));
  PMPI_Comm_free_keyval(&key);
  team::found_world_team(*process.job);
  begin_observing(*process.job);
#ifdef MPI_SESSION_NULL
  // A peer's threads may be receiving in a session, so no ticket may leave before it has adopted
  // the job. Founding the team has waited for that, if there is one.
  if (process.job->terms().all_take_tickets == 0) check_mpi(PMPI_Barrier(process.job->control()));
#endif
  if (!gpu::driver_installed() && process.engine == nullptr) return;
  start_engine();
  if (helper != nullptr) process.engine->start_helper(*helper);
}

// No other thread may be inside MPI when it begins to finalize, unless a session keeps it running.
// A freed request still needs the helper, though, if a callback of MPI_COMM_SELF's blocks.
void prepare_to_finalize() {
  const std::lock_guard lock(process.mutex);
  process.finalize_called = true;
  if (process.sessions == 0 && !has_freed_requests()) stop_helper();
}

void start_solitary_job() {
#ifdef MPI_SESSION_NULL
  process.own_session = new OwnSession;
  introduce(process.own_session->launch_rank());
  process.job = new route::Job(route::Job::solitary_on(process.own_session->alone()));
#endif
}

template <class NativeInit>
int initialize(const char* call, int required, int* provided, const NativeInit& native_init) noexcept {
  try {
    redirect_layers_above();
    const bool wants_helper = may_use_helper();
    int level = MPI_THREAD_SINGLE;
    pass_on(native_init(wants_helper, &level));
    process.user_level = wants_helper ? std::min(required, level) : level;
    if (provided != nullptr) *provided = process.user_level;
    start(wants_helper, level);
    return MPI_SUCCESS;
  } catch (...) {
    return message::raise(call, MPI_COMM_WORLD, std::current_exception());
  }
}

}  // namespace

bool can_serve() {
  int initialized = 0;
  PMPI_Initialized(&initialized);
  return initialized == 0 || running_engine != nullptr;
}

bool may_use_helper() { return gpu::driver_installed() && settings().helper_thread; }

bool start_engine() {
  const std::lock_guard lock(process.mutex);
  if (process.job == nullptr && process.sessions > 0) start_solitary_job();
  if (process.job == nullptr) return false;
  if (process.engine == nullptr) {
    gpu::on_reset = gpu::switch_ucx_cache_off;
    process.engine = new Engine(*process.job);
    process.engine->patrol = [] {
      if (team::alarm_has_come()) team::collect_alarms();
    };
  }
  if (process.user_level == MPI_THREAD_MULTIPLE || process.sessions > 0)
    process.engine->expect_user_threads();
  running_engine = process.engine;
  return true;
}

#ifdef MPI_SESSION_NULL
void session_began() {
  const std::lock_guard lock(process.mutex);
  ++process.sessions;
  if (gpu::driver_installed() || process.engine != nullptr) start_engine();
}

void session_is_ending() {
  const std::lock_guard lock(process.mutex);
  if (--process.sessions > 0 || process.job == nullptr) return;
  if (!process.in_world || process.finalize_called) stop_helper();
  if (!process.in_world) {
    if (process.engine != nullptr) process.engine->close_alone();
    dismantle();
  } else if (process.own_session != nullptr) {
    const Engine::Lock engine_lock(*process.engine);
    process.engine->requests().free_outdated_handles();
  }
  delete std::exchange(process.own_session, nullptr);
}
#endif

int query_thread(int* level) {
  pass_on(PMPI_Query_thread(level));
  if (process.in_world) *level = process.user_level;
  return MPI_SUCCESS;
}

}  // namespace ferry::mpi

extern "C" {

FERRY_EXPORT int MPI_Init(int* argc, char*** argv) {
  return ferry::mpi::initialize("MPI_Init", MPI_THREAD_SINGLE, nullptr, [&](bool wants_helper, int* level) {
    if (wants_helper) return PMPI_Init_thread(argc, argv, MPI_THREAD_MULTIPLE, level);
    const int code = PMPI_Init(argc, argv);
    return code == MPI_SUCCESS ? PMPI_Query_thread(level) : code;
  });
}

FERRY_EXPORT int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  return ferry::mpi::initialize("MPI_Init_thread", required, provided, [&](bool wants_helper, int* level) {
    return PMPI_Init_thread(argc, argv, wants_helper ? MPI_THREAD_MULTIPLE : required, level);
  });
}

FERRY_EXPORT int MPI_Finalize() {
  ferry::mpi::prepare_to_finalize();
  return PMPI_Finalize();
}
}
