#include "agreement.hpp"

#include "support/vendor.hpp"

#include <climits>
#include <stdexcept>

namespace ferry::bench {

double combined(Mpi& mpi, double value, Combine how) {
  mpi.combine({&value, 1}, how);
  return value;
}

std::string first_complaint(Mpi& mpi, std::string own) {
  const int first = static_cast<int>(combined(mpi, own.empty() ? mpi.ranks() : mpi.rank(), Combine::min));
  if (first == mpi.ranks()) return {};
  const double length = mpi.rank() == first ? static_cast<double>(own.size()) : 0;
  own.resize(static_cast<std::size_t>(combined(mpi, length, Combine::max)));
  mpi.broadcast({reinterpret_cast<std::byte*>(own.data()), as_count(own.size())}, first);
  return own;
}

int gpu_number(Mpi& mpi) {
  const char* const visible = std::getenv(vendor().visible_devices);
  return mpi.same_on_node(visible == nullptr ? 0 : std::hash<std::string_view>{}(visible))
             ? mpi.rank_on_node()
             : 0;
}

int as_count(std::size_t value) {
  if (value > INT_MAX) throw std::overflow_error(std::to_string(value) + " is too large a count for MPI");
  return static_cast<int>(value);
}

}  // namespace ferry::bench
