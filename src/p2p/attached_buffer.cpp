#include "p2p/attached_buffer.hpp"

#include <map>

#include "runtime/engine.hpp"

namespace ferry::p2p {
namespace {

struct Substitute {
  Mapping memory;
  void* original;
};

auto* const substitutes = new std::map<void*, Substitute>;

}  // namespace

int attach_buffer(const datatype::Data& memory,
                  const std::function<int(const datatype::Data&, MPI_Request*)>& native) {
  if (!memory.touches_gpu()) return native(memory, nullptr);
  Substitute substitute{Mapping(memory.bytes()), memory.writable()};
  void* const start = pointer_to(substitute.memory.start());
  pass_on(native({start, memory.count}, nullptr));
  const Lock lock;
  substitutes->emplace(start, std::move(substitute));
  return MPI_SUCCESS;
}

int restore_buffer(int code, void* address_out) {
  if (code != MPI_SUCCESS) return code;
  void*& address = *static_cast<void**>(address_out);
  const Lock lock;
  if (const auto node = substitutes->extract(address); !node.empty()) address = node.mapped().original;
  return code;
}

}  // namespace ferry::p2p
