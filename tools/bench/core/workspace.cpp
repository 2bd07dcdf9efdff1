#include "workspace.hpp"

#include <stdexcept>

#include "measurement.hpp"

namespace ferry::bench {
namespace {

std::unique_ptr<Gpu> gpu_for(const Options& options, int number) {
  try {
    return options.placement.uses_gpu() ? std::make_unique<Gpu>(number) : nullptr;
  } catch (const std::exception& error) {
    throw std::runtime_error(std::string("no usable GPU: ") + error.what() + "; H H measures host memory");
  }
}

Memory memory_for(const Task& task, bool output) {
  const Family family = task.options.test->family;
  bool first = family == Family::pair ? task.rank < task.ranks / 2 : task.rank == 0;
  // One rank has both ends.
  if (family == Family::pack || (task.ranks == 1 && (family == Family::pair || family == Family::one_sided)))
    first = !output;
  return first ? task.options.placement.first : task.options.placement.second;
}

std::shared_ptr<std::byte> staging_for(const Buffer& buffer, const Footprint& footprint) {
  if (buffer.gpu() == nullptr) return nullptr;
  return buffer.gpu()->allocate(Memory::host, footprint.staged_bytes.value_or(buffer.size()));
}

}  // namespace

Workspace::Workspace(const Task& largest, int gpu_number)
    : largest_(largest),
      footprint_(recipe_for(*largest.options.test).footprint(largest)),
      gpu_(gpu_for(largest.options, gpu_number)),
      in_(memory_for(largest, false), footprint_.in_bytes + guard_bytes, gpu()),
      out_(memory_for(largest, true), footprint_.out_bytes + guard_bytes, gpu()) {
  if (!largest.options.compare || largest.options.trial != TrialRole::none) return;
  pinned_in_ = staging_for(in_, footprint_);
  pinned_out_ = staging_for(out_, footprint_);
}

Carrier Workspace::carrier(Method method, Mpi& mpi) const {
  if (method != Method::by_hand) return {mpi, in_, out_};
  return {mpi, in_, out_, pinned_in_.get(), pinned_out_.get()};
}

void Workspace::open_window(Mpi& mpi) const {
  if (largest_.options.test->family != Family::one_sided) return;
  const Buffer& exposed = largest_.operation() == Operation::put ? out_ : in_;
  const bool is_target = largest_.rank == largest_.ranks - 1;
  mpi.open_window(is_target ? exposed.data() : nullptr, is_target ? exposed.size() : 0);
}

}  // namespace ferry::bench
