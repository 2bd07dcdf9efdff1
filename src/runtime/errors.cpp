#include "runtime/errors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "compat/lazy_handle.hpp"
#include "runtime/engine.hpp"
#include "support/log.hpp"

namespace ferry {
namespace {

int class_of(Fault fault) {
  switch (fault) {
    case Fault::buffer: return MPI_ERR_BUFFER;
    case Fault::count: return MPI_ERR_COUNT;
    case Fault::type: return MPI_ERR_TYPE;
    case Fault::rank: return MPI_ERR_RANK;
    case Fault::tag: return MPI_ERR_TAG;
    case Fault::root: return MPI_ERR_ROOT;
    case Fault::op: return MPI_ERR_OP;
    case Fault::info: return MPI_ERR_INFO_VALUE;
    case Fault::memory: return MPI_ERR_NO_MEM;
    case Fault::range: return MPI_ERR_RMA_RANGE;
    case Fault::epoch: return MPI_ERR_RMA_SYNC;
    case Fault::request: return MPI_ERR_REQUEST;
    case Fault::truncated: return MPI_ERR_TRUNCATE;
    default: return MPI_ERR_OTHER;
  }
}

bool mpi_is_running() { return running_engine != nullptr || world_is_running(); }

// Not every MPI can give a new code of a predefined class a text, so this checks the result.
int new_code(int error_class, const std::string& text) {
  int code = 0;
  int length = 0;
  int found_class = 0;
  std::array<char, MPI_MAX_ERROR_STRING> found{};
  const bool works = mpi_is_running() && PMPI_Add_error_code(error_class, &code) == MPI_SUCCESS &&
                     PMPI_Add_error_string(code, text.c_str()) == MPI_SUCCESS &&
                     PMPI_Error_class(code, &found_class) == MPI_SUCCESS && found_class == error_class &&
                     PMPI_Error_string(code, found.data(), &length) == MPI_SUCCESS && text == found.data();
  return works ? code : error_class;
}

// Each text is also said once, since a fatal handler may show only the class.
int code_for(int error_class, const char* call, const char* cause) {
  constexpr std::size_t most_codes = 100;
  static std::recursive_mutex mutex;
  static auto* const codes = new std::map<std::string, int>;
  const std::string text = fmt::format("{}: {}", call, cause).substr(0, MPI_MAX_ERROR_STRING - 1);
  const std::lock_guard lock(mutex);
  if (const auto known = codes->find(text); known != codes->end()) return known->second;
  say(text);
  if (codes->size() >= most_codes) return error_class;
  if (codes->empty()) at_end_of_host_mpi([] { codes->clear(); });
  return (*codes)[text] = new_code(error_class, text);
}

Explained explain_or_throw(const char* call, const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Raised& raised) {
    return {raised.code, true};
  } catch (const Unraised& unraised) {
    return {unraised.code, false};
  } catch (const Error& error) {
    // These are errors with any memory, and programs compare Open MPI's codes for them directly.
    constexpr std::array usual{Fault::truncated, Fault::rank, Fault::tag, Fault::count};
    if (std::ranges::count(usual, error.fault()) > 0) return {class_of(error.fault()), false};
    return {code_for(class_of(error.fault()), call, error.what()), false};
  } catch (const std::bad_alloc&) {
    return {MPI_ERR_NO_MEM, false};
  } catch (const std::exception& error) {
    return {code_for(MPI_ERR_INTERN, call, error.what()), false};
  }
}

}  // namespace

Explained explain(const char* call, const std::exception_ptr& failure) noexcept {
  try {
    return explain_or_throw(call, failure);
  } catch (...) {
    return {MPI_ERR_INTERN, false};
  }
}

int raise(const char* call, MPI_Comm comm, const std::exception_ptr& failure) noexcept {
  const Explained error = explain(call, failure);
  if (comm == MPI_COMM_NULL) comm = MPI_COMM_WORLD;
  const bool predefined = comm == MPI_COMM_WORLD || comm == MPI_COMM_SELF;
  if (!error.raised && (predefined ? world_is_running() : mpi_is_running()))
    PMPI_Comm_call_errhandler(comm, error.code);
  return error.code;
}

}  // namespace ferry
