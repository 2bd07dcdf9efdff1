// Only rank 0 packs, since ranks that share a GPU would time each other's turns. A size is packed bytes.
#include <cstring>

#include "workload.hpp"

namespace ferry::bench {
namespace {

Region blocks_of(const Task& task) {
  const Options& options = task.options;
  return {0, options.block_bytes, task.bytes / options.block_bytes, options.stride_bytes};
}

Footprint pack_footprint(const Task& task) {
  const Region blocks = blocks_of(task);
  return task.rank == 0 ? Footprint{blocks.rows * blocks.pitch, task.bytes, task.bytes} : Footprint{};
}

Contents pack_contents(const Task& task, std::uint64_t seed) {
  if (task.rank != 0) return {};
  const Region blocks = blocks_of(task);
  Bytes in, packed(task.bytes);
  append_pattern(in, blocks.rows * blocks.pitch, seed, 0, 0);
  for (std::size_t row = 0; row < blocks.rows; ++row)
    std::memcpy(&packed[row * blocks.width], &in[row * blocks.pitch], blocks.width);
  return {std::move(in), std::move(packed)};
}

class Pack final : public Workload {
 public:
  Pack(const Task& task, const Carrier& carrier)
      : mpi_(carrier.mpi),
        packs_(task.rank == 0),
        in_(carrier.mpi, carrier.in, blocks_of(task), staging_for(carrier)),
        out_(output_piece(carrier, 0, task.bytes)) {}

  void step() override {
    if (!packs_) return;
    in_.download();
    if (in_.message().data != out_.message().data) mpi_.pack(in_.message(), out_.message());
    out_.upload();
    out_.finish();
  }

 private:
  // By hand the download packs, so it goes straight to where the packed bytes are wanted.
  static std::byte* staging_for(const Carrier& carrier) {
    if (carrier.pinned_in == nullptr) return nullptr;
    return carrier.pinned_out != nullptr ? carrier.pinned_out : carrier.pinned_in;
  }

  Mpi& mpi_;
  bool packs_;
  Piece in_, out_;
};

}  // namespace

Recipe pack_recipe() { return {pack_footprint, pack_contents, make_workload<Pack>}; }

}  // namespace ferry::bench
