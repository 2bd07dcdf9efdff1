// Graphs, which only a capture can make.
#pragma once
#include <list>

#include "stream.hpp"
#include "user_object.hpp"

struct CUgraphNode_st {
  std::size_t index;  // in its graph
  CUstream stream;    // the one that captured it
  ferry::sim::Operation operation;
  std::vector<CUgraphNode> dependencies;  // all come earlier
};

// A handle stays valid as an object for ever, so that a stale one can be recognised.
struct CUgraph_st {
  enum class State { capturing, complete, destroyed };
  State state = State::capturing;
  std::list<CUgraphNode_st> nodes;
  std::vector<ferry::sim::UserReferences> user_objects;
};

namespace ferry::sim {

CUgraph new_graph();
void destroy_graph(CUgraph graph);

}  // namespace ferry::sim
