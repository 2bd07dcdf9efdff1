#include "message/pack.hpp"

#include "datatype/packed_type.hpp"
#include "message/local_copy.hpp"

namespace ferry::message {
namespace {

layout::Buffer packed_part(const Packed& packed, std::size_t bytes) {
  if (packed.position < 0 || packed.size < packed.position ||
      std::cmp_greater(bytes, packed.size - packed.position)) {
    throw Error(Fault::truncated, "the packed buffer is too short");
  }
  return layout::Buffer::locate(displaced(address_of(packed.start), packed.position), layout::Layout(bytes));
}

std::size_t convert_natively(Engine::Lock& lock, Direction direction, const datatype::Data& data,
                             const Packed& packed) {
  layout::Buffer typed = data.locate();
  layout::Buffer dense = packed_part(packed, typed.bytes());
  copy_now(lock, direction == Direction::pack ? typed : dense, direction == Direction::pack ? dense : typed,
           typed.bytes());
  return typed.bytes();
}

// The host MPI converts, between two packed copies on the host.
std::size_t convert_external(Engine::Lock& lock, Direction direction, const char* representation,
                             const datatype::Data& data, const Packed& packed) {
  const OwnedType type = datatype::packed_type(data.type);
  const int count = narrow<int>(data.count);
  MPI_Aint size = 0;
  pass_on(PMPI_Pack_external_size(representation, count, type.get(), &size));
  layout::Buffer typed = data.locate();
  layout::Buffer external = packed_part(packed, narrow<std::size_t>(size));
  HostCopy typed_copy(typed.bytes(), typed);
  HostCopy external_copy(external.bytes(), external);
  MPI_Aint position = 0;
  if (direction == Direction::pack) {
    copy_now(lock, typed, typed_copy.buffer, typed.bytes());
    pass_on(PMPI_Pack_external(representation, typed_copy.data(), count, type.get(), external_copy.data(),
                               size, &position));
    copy_now(lock, external_copy.buffer, external, external.bytes());
  } else {
    copy_now(lock, external, external_copy.buffer, external.bytes());
    pass_on(PMPI_Unpack_external(representation, external_copy.data(), size, &position, typed_copy.data(),
                                 count, type.get()));
    copy_now(lock, typed_copy.buffer, typed, typed.bytes());
  }
  return narrow<std::size_t>(position);
}

}  // namespace

bool packs_on_gpu(const datatype::Data& data, const Packed& packed) {
  if (!data.valid() || data.bytes() == 0) return false;
  return gpu::kind_of(displaced(address_of(packed.start), packed.position)) == gpu::Kind::device ||
         data.touches_gpu();
}

MPI_Count convert(Direction direction, const char* representation, const datatype::Data& data,
                  const Packed& packed) {
  Engine::Lock lock(engine());
  MPI_Count position = packed.position;
  Record record = Record::started();
  Entry entry{representation != nullptr ? Route::staged : Route::self, data.bytes(), 0,
              "the host MPI converts"};
  {
    const HostMeter meter(entry.host_bytes);
    position += narrow<MPI_Count>(representation != nullptr
                                      ? convert_external(lock, direction, representation, data, packed)
                                      : convert_natively(lock, direction, data, packed));
  }
  record.finish(entry);
  return position;
}

}  // namespace ferry::message
