#include "coll/widening.hpp"

#include <cstring>

#include "datatype/arithmetic.hpp"
#include "gpu/kernels/half.hpp"

namespace ferry::coll {
namespace {

template <class Half>
void widen_as(Address halves, std::span<float> floats) {
  for (std::size_t i = 0; i < floats.size(); ++i) {
    Half half{};
    std::memcpy(&half, pointer_to(halves) + i * sizeof half, sizeof half);
    floats[i] = gpu::widened(half);
  }
}

template <class Half>
void narrow_as(std::span<const float> floats, Address halves) {
  for (std::size_t i = 0; i < floats.size(); ++i) {
    Half half{};
    gpu::narrow_into(half, floats[i]);
    std::memcpy(pointer_to(halves) + i * sizeof half, &half, sizeof half);
  }
}

}  // namespace

std::optional<gpu::Number> half_reduced(const Call& call) {
  const auto number = call.reduces() ? datatype::half_number(call.receive.type) : std::nullopt;
  return number && datatype::arithmetic_of(call.receive.type, call.op) ? number : std::nullopt;
}

void widen_halves(gpu::Number number, Address halves, std::span<float> floats) {
  (number == gpu::Number::float16 ? widen_as<gpu::Float16> : widen_as<gpu::BFloat16>)(halves, floats);
}

void narrow_to_halves(gpu::Number number, std::span<const float> floats, Address halves) {
  (number == gpu::Number::float16 ? narrow_as<gpu::Float16> : narrow_as<gpu::BFloat16>)(floats, halves);
}

Widening::Copy::Copy(OperationContext& op, Side& side, const std::vector<Piece>& pieces)
    : halves(address_of(side.pointer)) {
  std::size_t bytes = 0;
  for (const Piece& piece : pieces) {
    const auto count = ferry::narrow<std::size_t>(piece.data.count);
    if (piece.read) read = count;
    if (piece.written) written = count;
    bytes = std::max(bytes, count * sizeof(float));
  }
  side.type = MPI_FLOAT;
  if (bytes == 0) return;
  floats = staging::Block::or_sink(op, bytes, nullptr);
  side.pointer = pointer_to(floats.start());
}

Widening::Widening(OperationContext& op, Call& call, const Usage& usage)
    : number_(half_reduced(call).value()),
      send_(op, call.send, usage.send),
      receive_(op, call.receive, usage.receive) {}

void Widening::widen() {
  for (Copy* copy : {&send_, &receive_}) widen_halves(number_, copy->halves, copy->first(copy->read));
}

void Widening::narrow() { narrow_to_halves(number_, receive_.first(receive_.written), receive_.halves); }

}  // namespace ferry::coll
