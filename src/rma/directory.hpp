// Which of a window's memory Ferry serves, and where it is. That is all GPU memory, and host memory
// too if the host MPI cannot make the window.
#pragma once
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "gpu/ipc.hpp"
#include "rma/access.hpp"

namespace ferry::rma {

// What each rank tells all as the window is made.
struct RankInfo {
  Address base = 0;
  std::uint64_t served_bytes = 0;  // 0 if the host MPI serves this rank, and in a dynamic window
  std::int64_t unit = 1;
};

// Served memory that a rank has attached. A node's ranks also hear of each other's fixed windows.
struct Region {
  Address start = 0;
  std::uint64_t bytes = 0;
  gpu::Export allocation{};  // empty unless the reader may map it
  MPI_Aint spare = 0;        // the displacement of a word in the host MPI's window

  bool covers(Address low, Address high) const {
    return low >= start && low <= high && high - start <= bytes;
  }
};

// The target of a call, in its rank's addresses.
struct Target {
  Address base;
  layout::Layout layout;
  gpu::Export allocation;  // empty unless this rank may map all of it
};

struct WindowKind {
  bool dynamic;
  bool serves_host_memory;
};

class Directory {
 public:
  explicit Directory(WindowKind kind) : kind_(kind) {}
  void set_ranks(std::vector<RankInfo> ranks) { ranks_ = std::move(ranks); }

  bool dynamic() const { return kind_.dynamic; }
  bool serves(const layout::Buffer& memory) const { return kind_.serves_host_memory || memory.touches_gpu(); }
  bool may_be_served(int rank) const { return dynamic() || info_of(rank).served_bytes > 0; }
  MPI_Aint spare_displacement(int rank) const;

  void add(int rank, const Region& region) { regions_[rank][region.start] = region; }
  void remove(int rank, Address start) { regions_[rank].erase(start); }
  // Nothing if the host MPI serves the target. Throws if it lies outside the window.
  std::optional<Target> find(const Access& access) const;

 private:
  const RankInfo& info_of(int rank) const { return ranks_.at(narrow<std::size_t>(rank)); }
  const Region* region_overlapping(int rank, Address low, Address high) const;

  WindowKind kind_;
  std::vector<RankInfo> ranks_;
  std::unordered_map<int, std::map<Address, Region>> regions_;
};

// This rank's own memory in a window, be it the host's or a GPU's.
class LocalRegions {
 public:
  bool overlap(const layout::Buffer& memory) const;
  // Throws if they do.
  void add(const layout::Buffer& memory);
  // Empty if there is none at that address.
  layout::Buffer remove(Address start);
  // Where GPU memory of the window lies; null if there is none.
  gpu::Context* context() const;
  void add_to(gpu::StreamDependency& dependency) const;
  // Throws unless every byte is in the window.
  layout::Buffer locate(Address base, const layout::Layout& layout) const;

 private:
  // Null unless one part holds the address.
  const layout::Buffer* part_at(Address address) const;
  bool hold(Address low, Address high) const;

  std::map<Address, layout::Buffer> parts_;
  std::map<gpu::Context*, int> contexts_;  // with the number of runs in each
};

}  // namespace ferry::rma
