#include "compat/error_handlers.hpp"

#include <array>
#include <atomic>

namespace ferry::compat {
namespace {

// A handler is told nothing that would identify it, so each needs a wrapper of its own.
constexpr std::size_t most_handlers = 64;
std::array<std::atomic<MPI_Comm_errhandler_function*>, most_handlers> user_functions{};

template <std::size_t Slot>
void stand_in_handler(MPI_Comm* comm, int* code, ...) {
  HandlersDeferred::invoke(user_functions[Slot], comm, code);
}

template <std::size_t... Slots>
constexpr auto stand_in_handlers(std::index_sequence<Slots...>) {
  return std::array<MPI_Comm_errhandler_function*, most_handlers>{stand_in_handler<Slots>...};
}

}  // namespace

int create_error_handler(MPI_Comm_errhandler_function* function, MPI_Errhandler* handler) {
  constexpr auto stand_ins = stand_in_handlers(std::make_index_sequence<most_handlers>());
  for (std::size_t slot = 0; function != nullptr && slot < most_handlers; ++slot) {
    MPI_Comm_errhandler_function* known = nullptr;
    if (user_functions.at(slot).compare_exchange_strong(known, function) || known == function) {
      return PMPI_Comm_create_errhandler(stand_ins.at(slot), handler);
    }
  }
  return PMPI_Comm_create_errhandler(function, handler);
}

void HandlersDeferred::invoke(MPI_Comm_errhandler_function* function, MPI_Comm* comm, int* code) {
  if (on_helper_thread) {
    handler_skipped = true;
    return;
  }
  if (innermost == nullptr) return function(comm, code, "an MPI call", nullptr);
  if (innermost->function_ != nullptr) return;
  innermost->function_ = function;
  innermost->comm_ = *comm;
  innermost->code_ = *code;
}

}  // namespace ferry::compat
