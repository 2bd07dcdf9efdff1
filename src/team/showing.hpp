// How the ranks of a node put their GPU buffers within reach of the few that launch the work.
#pragma once
#include "route/exposure.hpp"
#include "team/effort.hpp"

namespace ferry::team {

// Whether a peer can map the whole buffer, and it lies in this context.
bool can_show(const layout::Buffer& buffer, const gpu::Context* context);

// Which mates take part, and which of them works for each GPU: the first on it.
class Seating {
 public:
  // From a ballot in which those who take part named their GPU.
  explicit Seating(Team& team);

  bool takes_part(std::size_t seat) const { return worker_for_[seat] != absent; }
  std::size_t worker_for(std::size_t seat) const { return worker_for_[seat]; }
  const std::vector<std::size_t>& workers() const { return workers_; }

 private:
  static constexpr std::size_t absent = SIZE_MAX;
  std::vector<std::size_t> worker_for_, workers_;
};

// What a buffer is for. The meaning of the two numbers is the collective's.
struct Caption {
  std::uint64_t is_output, first, second;
};

struct Exhibit {
  Caption caption;
  const layout::Buffer* buffer;
  std::size_t worker;
};

struct Sight {
  std::size_t seat;
  Caption caption;
  route::MappedBuffer mapped;
};

// Gives each worker the buffers that are meant for it, its own too, in the order of seats. All in
// `scope` call it. Returns true once all gates are open, and false if there has been a failure or
// the driver refused a mapping.
Task<bool> show(Effort& effort, Scope scope, const Seating& seating, std::span<const Exhibit> exhibits,
                std::vector<Sight>& sights);

}  // namespace ferry::team
