// The entry points of sessions.
#include <mutex>
#include <set>

#include "gpu/platform.hpp"
#include "mpi/declarations.hpp"
#include "mpi/lifetime.hpp"
#include "mpi/own_session.hpp"
#include "mpi/redirect.hpp"
#include "runtime/errors.hpp"

namespace ferry::mpi {
namespace {

// So that finalizing a bad handle is only the host MPI's error, and does not end Ferry.
class OpenSessions {
 public:
  void add(MPI_Session session) {
    const std::lock_guard lock(mutex_);
    sessions_.insert(session);
  }
  bool remove(MPI_Session session) {
    const std::lock_guard lock(mutex_);
    return sessions_.erase(session) > 0;
  }

 private:
  std::mutex mutex_;
  std::set<MPI_Session> sessions_;
};

auto* const open_sessions = new OpenSessions;

void enrol_session(MPI_Session session) {
  open_sessions->add(session);
  session_began();
}

int raise_on_session(const char* call, const MPI_Session* session) noexcept {
  const Explained error = explain(call, std::current_exception());
  if (!error.raised) PMPI_Session_call_errhandler(*session, error.code);
  return error.code;
}

int begin_session(MPI_Info info, MPI_Errhandler handler, MPI_Session* session) {
  redirect_layers_above();
  if (!gpu::driver_installed()) {
    pass_on(PMPI_Session_init(info, handler, session));
    enrol_session(*session);
    return MPI_SUCCESS;
  }
  const Info own(info);
  ask_for_threads(own.get());
  info = own.get();
  return withholding(info, [&](const Assertion& assertion) {
    pass_on(PMPI_Session_init(info, handler, session));
    try {
      enrol_session(*session);
      assertion.keep_for_session(*session);
      return static_cast<int>(MPI_SUCCESS);
    } catch (...) {
      return raise_on_session("MPI_Session_init", session);
    }
  });
}

int end_session(MPI_Session* session) {
  if (session == nullptr || !open_sessions->remove(*session)) return PMPI_Session_finalize(session);
  MPI_Session ending = *session;
  session_is_ending();
  const int code = PMPI_Session_finalize(session);
  // An MPI may refuse while the session has communicators, and leave it open.
  if (code != MPI_SUCCESS) enrol_session(ending);
  return code;
}

}  // namespace
}  // namespace ferry::mpi

extern "C" {

FERRY_EXPORT int MPI_Session_init(MPI_Info info, MPI_Errhandler handler, MPI_Session* session) {
  try {
    return ferry::mpi::begin_session(info, handler, session);
  } catch (...) {
    return ferry::explain("MPI_Session_init", std::current_exception()).code;
  }
}

FERRY_EXPORT int MPI_Session_finalize(MPI_Session* session) {
  try {
    return ferry::mpi::end_session(session);
  } catch (...) {
    return ferry::mpi::raise_on_session("MPI_Session_finalize", session);
  }
}
}
