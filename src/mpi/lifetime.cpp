#include "mpi/lifetime.hpp"

#include <algorithm>
#include <mutex>
#include <system_error>

#include "datatype/arithmetic.hpp"
#include "gpu/platform.hpp"
#include "io/ompio.hpp"
#include "message/engine.hpp"
#include "message/errors.hpp"
#include "message/point_to_point.hpp"
#include "mpi/declarations.hpp"
#include "mpi/redirect.hpp"
#include "support/log.hpp"
#include "support/settings.hpp"
#include "team/alarm.hpp"
#include "team/roster.hpp"

namespace ferry::mpi {
namespace {

using message::Communicator;
using message::Engine;
using message::engine;
using message::running_engine;

// Never freed: a program may exit without MPI_Finalize, with the helper still running.
struct Process {
  route::Job* job = nullptr;
  message::Helper* helper = nullptr;
  Engine* engine = nullptr;
  int user_level = MPI_THREAD_SINGLE;
} process;

message::Helper* make_helper(int level) {
  try {
    return level == MPI_THREAD_MULTIPLE ? new message::Helper : nullptr;
  } catch (const std::system_error& error) {
    say(std::string("cannot start the helper thread (") + error.what() + "); GPU messages will be staged");
    return nullptr;
  }
}

// Runs as the last clean-up of MPI_COMM_SELF, after those of libraries that still communicate.
int shut_down(MPI_Comm, int, void*, void*) {
  try {
    if (process.engine != nullptr) {
      process.engine->stop_helper();
      process.engine->close();
    }
    for (int left = Engine::closing_barriers; process.engine == nullptr && left > 0; --left) {
      MPI_Request barrier = MPI_REQUEST_NULL;
      check_mpi(PMPI_Ibarrier(process.job->control(), &barrier));
      check_mpi(PMPI_Wait(&barrier, MPI_STATUS_IGNORE));
    }
    running_engine = nullptr;
    team::disband_world_team();
    datatype::free_half_types();
    io::release_file_progress();
    std::exchange(process.job, nullptr)->leave();
    return MPI_SUCCESS;
  } catch (...) {
    running_engine = nullptr;
    return message::explain("MPI_Finalize", std::current_exception()).code;
  }
}

void start(bool wants_helper, int level) {
  int rank = 0;
  PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
  set_log_rank(rank);
  if (rank == 0) std::ranges::for_each(settings().complaints, say);

  if (wants_helper) process.helper = make_helper(level);
  process.job = new route::Job(process.helper != nullptr);
  int key = MPI_KEYVAL_INVALID;
  check_mpi(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, shut_down, &key, nullptr));
  check_mpi(PMPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr));
  PMPI_Comm_free_keyval(&key);
  team::found_world_team(*process.job);
  if (gpu::driver_installed()) start_engine();
}

template <class NativeInit>
int initialize(const char* call, int required, int* provided, const NativeInit& native_init) noexcept {
  try {
    redirect_layers_above();
    const bool wants_helper = gpu::driver_installed() && settings().helper_thread;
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

Communicator* known(const MPI_Comm* comm) {
  if (comm == nullptr || *comm == MPI_COMM_NULL || *comm == MPI_COMM_WORLD || *comm == MPI_COMM_SELF)
    return nullptr;
  return Communicator::if_known(*comm);
}

class Duplication final : public message::Operation {
 public:
  Duplication(MPI_Request request, MPI_Comm made) : request_(request), made_(made) {
    team::duplication_began();
  }

 private:
  message::State step() override {
    int done = 0;
    const int code = PMPI_Test(&request_, &done, MPI_STATUS_IGNORE);
    if (code == MPI_SUCCESS && done == 0) return message::State::with_mpi;
    team::duplication_ended(code == MPI_SUCCESS ? made_ : MPI_COMM_NULL);
    pass_on(code);
    return message::State::complete;
  }

  MPI_Request request_;
  MPI_Comm made_;
};

}  // namespace

bool can_serve() {
  int initialized = 0;
  PMPI_Initialized(&initialized);
  return initialized == 0 || running_engine != nullptr;
}

bool start_engine() {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (process.job == nullptr) return false;
  if (process.engine != nullptr) return true;
  process.engine = new Engine(*process.job, process.helper, process.user_level == MPI_THREAD_MULTIPLE);
  process.engine->patrol = [] {
    if (team::alarm_has_come()) team::collect_alarms();
  };
  running_engine = process.engine;
  if (process.helper != nullptr) process.helper->serve(*process.engine);
  return true;
}

int with_team(int code, const MPI_Comm* made, MPI_Comm parent) {
  if (code == MPI_SUCCESS) team::found_team(*made, parent);
  return code;
}

int watch_duplication(int code, const MPI_Comm* made, MPI_Comm parent, MPI_Request* request) {
  if (code != MPI_SUCCESS) return code;
  const Engine::Lock lock(engine());
  return message::issue(parent, request, [&] { return std::make_unique<Duplication>(*request, *made); });
}

int query_thread(int* level) {
  pass_on(PMPI_Query_thread(level));
  *level = process.user_level;
  return MPI_SUCCESS;
}

int free_communicator(MPI_Comm* comm) {
  Engine::Lock lock(engine());
  Communicator* communicator = known(comm);
  if (communicator == nullptr || !communicator->postpone_free())
    return lock.without([&] { return PMPI_Comm_free(comm); });
  *comm = MPI_COMM_NULL;
  return MPI_SUCCESS;
}

int disconnect_communicator(MPI_Comm* comm) {
  Engine::Lock lock(engine());
  if (known(comm) != nullptr) {
    lock.drive([&] { return !engine().requests().has_detached_on(*comm); });
    engine().requests().forget_communicator(*comm);
  }
  return lock.without([&] { return PMPI_Comm_disconnect(comm); });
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

// No other thread may be inside MPI when it begins to finalize.
FERRY_EXPORT int MPI_Finalize() {
  if (ferry::mpi::running_engine != nullptr) ferry::mpi::engine().stop_helper();
  return PMPI_Finalize();
}
}
