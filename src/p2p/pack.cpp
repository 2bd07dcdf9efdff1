#include "p2p/pack.hpp"

#include "p2p/arguments.hpp"
#include "runtime/operation.hpp"
#include "staging/staged_buffer.hpp"

namespace ferry::p2p {
namespace {

// The host MPI's error code for a packed buffer that is too short. An empty one may be a case of its own.
int try_short_buffer(Direction direction, const Packed& packed) {
  std::array<char, 2> typed{};
  std::array<char, 2> dense{};
  const int size = static_cast<int>(std::clamp<MPI_Count>(packed.size, -1, 1));
  int position = 0;
  MPI_Comm alone = engine().job.alone();
  return direction == Direction::pack
             ? PMPI_Pack(typed.data(), 2, MPI_BYTE, dense.data(), size, &position, alone)
             : PMPI_Unpack(dense.data(), size, &position, typed.data(), 2, MPI_BYTE, alone);
}

bool has_room(const Packed& packed, std::size_t bytes) {
  return packed.position <= packed.size && std::cmp_less_equal(bytes, packed.size - packed.position);
}

// MPICH 4.0 accepts a short buffer, and converts the elements that fit.
std::size_t bytes_to_convert(Direction direction, const datatype::Data& data, const Packed& packed) {
  if (has_room(packed, data.bytes())) return data.bytes();
  if (const int code = try_short_buffer(direction, packed); code != MPI_SUCCESS) throw Unraised{code};
  auto bytes = narrow<std::size_t>(std::max<MPI_Count>(packed.size - packed.position, 0));
  while (datatype::analysis_of(data.type).signature->ends_inside_element(bytes)) --bytes;
  return bytes;
}

datatype::Data packed_part(const Packed& packed, std::size_t bytes) {
  if (packed.position < 0 || !has_room(packed, bytes))
    throw Error(Fault::truncated, "the packed buffer is too short");
  return {pointer_to(displaced(address_of(packed.start), packed.position)), narrow<MPI_Count>(bytes)};
}

std::size_t convert_as_is(Operation& op, Direction direction, const datatype::Data& data,
                          const Packed& packed) {
  const std::size_t bytes = bytes_to_convert(direction, data, packed);
  layout::Buffer typed = data.locate();
  layout::Buffer dense = packed_part(packed, bytes).locate();
  op.follow(typed, true);
  op.follow(dense, true);
  const bool packs = direction == Direction::pack;
  drive_task(op.copy({packs ? typed : dense}, {packs ? dense : typed}, bytes));
  return bytes;
}

// The host MPI converts, between two packed copies on the host.
std::size_t convert_external(Operation& op, Direction direction, const char* representation,
                             const datatype::Data& data, const Packed& packed) {
  const int count = narrow<int>(data.count);
  MPI_Aint size = 0;
  const staging::StagedBuffer typed(op, data, true, staging::StagedBuffer::Use::local);
  pass_on(PMPI_Pack_external_size(representation, count, typed.data().type, &size));
  const staging::StagedBuffer external(op, packed_part(packed, narrow<std::size_t>(size)), true);
  const bool packs = direction == Direction::pack;
  drive_task((packs ? typed : external).download(op));
  op.throw_if_failed();
  MPI_Aint position = 0;
  pass_on(unlocked([&] {
    return packs ? PMPI_Pack_external(representation, typed.base(), count, typed.data().type, external.base(),
                                      size, &position)
                 : PMPI_Unpack_external(representation, external.base(), size, &position, typed.base(), count,
                                        typed.data().type);
  }));
  drive_task((packs ? external : typed).upload(op));
  return narrow<std::size_t>(position);
}

}  // namespace

bool packs_on_gpu(const datatype::Data& data, const Packed& packed) {
  if (!data.valid() || data.bytes() == 0 || packed.start == nullptr) return false;
  return gpu::kind_of(displaced(address_of(packed.start), packed.position)) == gpu::Kind::device ||
         data.touches_gpu();
}

MPI_Count convert(Direction direction, const char* representation, const datatype::Data& data,
                  const Packed& packed) {
  const Lock lock;
  check_data(data);
  Operation op;
  op.record.start();
  op.entry = {representation != nullptr ? Route::staged : Route::self, data.bytes(), 0,
              "the host MPI converts"};
  const std::size_t bytes = representation != nullptr
                                ? convert_external(op, direction, representation, data, packed)
                                : convert_as_is(op, direction, data, packed);
  op.wait();
  return packed.position + narrow<MPI_Count>(bytes);
}

}  // namespace ferry::p2p
