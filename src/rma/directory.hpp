// Where the ranks of a window keep their GPU memory.
#pragma once
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "gpu/ipc.hpp"
#include "rma/access.hpp"

namespace ferry::rma {

// What each rank tells all as the window is made.
struct Card {
  Address base = 0;
  std::uint64_t gpu_bytes = 0;  // 0 if the host MPI serves this rank, and in a dynamic window
  std::int64_t unit = 1;
  Address spare = 0;  // a host word that a dynamic window always has
};

// GPU memory that a rank has attached. A node's ranks also hear of each other's fixed windows.
struct Region {
  Address start = 0;
  std::uint64_t bytes = 0;
  gpu::Export allocation{};  // empty unless the reader may map it

  bool covers(Address low, Address high) const {
    return low >= start && low <= high && high - start <= bytes;
  }
};

// The target of a call, in its rank's addresses.
struct Spot {
  Address base;
  layout::Layout layout;
  gpu::Export allocation;  // empty unless this rank may map all of it
};

class Directory {
 public:
  explicit Directory(bool dynamic) : dynamic_(dynamic) {}
  void set_cards(std::vector<Card> cards) { cards_ = std::move(cards); }

  bool dynamic() const { return dynamic_; }
  bool may_have_gpu_memory(int rank) const { return dynamic_ || card_of(rank).gpu_bytes > 0; }
  MPI_Aint spare_displacement(int rank) const { return static_cast<MPI_Aint>(card_of(rank).spare); }

  void add(int rank, const Region& region) { regions_[rank][region.start] = region; }
  void remove(int rank, Address start) { regions_[rank].erase(start); }
  // Nothing if the target is host memory. Throws if it lies outside the window.
  std::optional<Spot> find(const Access& access) const;

 private:
  const Card& card_of(int rank) const { return cards_.at(narrow<std::size_t>(rank)); }
  const Region* region_overlapping(int rank, Address low, Address high) const;

  bool dynamic_;
  std::vector<Card> cards_;
  std::unordered_map<int, std::map<Address, Region>> regions_;
};

// This rank's own memory in a window, be it the host's or a GPU's.
class Holdings {
 public:
  bool overlap(const layout::Buffer& memory) const;
  // Throws if they do.
  void add(const layout::Buffer& memory);
  // Empty if there is none at that address.
  layout::Buffer remove(Address start);
  // Where GPU memory of the window lies; null if there is none.
  gpu::Context* context() const;
  gpu::Gate gate() const;
  // Throws unless every byte is in the window.
  layout::Buffer locate(Address base, const layout::Layout& layout) const;

 private:
  // Null unless one part holds the address.
  const layout::Buffer* part_at(Address address) const;
  bool hold(Address low, Address high) const;

  std::map<Address, layout::Buffer> parts_;
};

}  // namespace ferry::rma
