// The trees along which chunks travel between members.
#pragma once
#include "coll/moves.hpp"

namespace ferry::coll {

// Some members, in order: those in a list, or else a stretch of them. Either way, one may be left out.
struct Members {
  int size = 0;
  int own = -1;  // this rank's place, if it is among them
  int first = 0;
  std::span<const int> list{};
  int skipped = INT_MAX;

  static Members listed(std::span<const int> members, int me) {
    const auto found = std::ranges::find(members, me);
    return {narrow<int>(members.size()), found == members.end() ? -1 : narrow<int>(found - members.begin()),
            0, members};
  }
  Members without(int place) const {
    return {size - 1, own == place ? -1 : own - (own > place ? 1 : 0), first, list, place};
  }
  int at(int place) const {
    if (place >= skipped) ++place;
    return list.empty() ? first + place : list[narrow<std::size_t>(place)];
  }
  // Chunks take turns as to where they gather, which spreads the load.
  int place_for_chunk(std::size_t index) const { return narrow<int>(index % narrow<std::size_t>(size)); }
};

// A call's own group, and on an intercommunicator the other.
Members own_group(const Collective& op);
Members remote_group(const Collective& op);

// This rank's edges, as members, in a binomial tree. Every subtree is a stretch of neighbours, so a
// reduction along it combines in rank order, and in the same way whichever the root is.
struct Tree {
  Tree(const Members& members, int root_place);

  int parent = -1;
  std::vector<int> children;  // the largest subtree first
};

// Receives `data` from the parent, if there is one, and adds the moves that pass it on.
Task<> pass_down(Collective& op, Topic topic, const Tree& tree, const layout::Buffer& data, Moves& moves);

// The same on every rank.
std::size_t chunk_bytes_for(std::size_t total_bytes);

}  // namespace ferry::coll
