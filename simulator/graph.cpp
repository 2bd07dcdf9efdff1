// An executable graph has a stream of its own for each stream of the capture, so its branches run side by
// side.
#include "graph.hpp"

#include <algorithm>
#include <deque>
#include <map>

#include "capture.hpp"

struct CUgraphExec_st {
  struct Node {
    CUstream branch;
    ferry::sim::Operation operation;
    std::vector<std::size_t> dependencies{};
  };
  bool alive = false;
  std::vector<Node> nodes;
  std::map<CUstream, CUstream> branches;  // by the stream that captured them
  std::vector<ferry::sim::UserReferences> user_objects;
  std::vector<ferry::sim::Point> end_of_last_launch;
};

namespace ferry::sim {
namespace {

CUgraph_st& live(CUgraph graph) {
  require(graph != nullptr && graph->state != CUgraph_st::State::destroyed);
  return *graph;
}

CUgraphExec_st& live(CUgraphExec executable) {
  require(executable != nullptr && executable->alive);
  return *executable;
}

CUgraphExec instantiate(const CUgraph_st& graph) {
  static auto* const all = new std::deque<CUgraphExec_st>;
  CUgraphExec_st& executable = all->emplace_back();
  for (const CUgraphNode_st& node : graph.nodes) {
    CUstream& branch = executable.branches[node.stream];
    if (branch == nullptr) branch = new_stream(context_of(resolve(node.stream)), false);
    auto& copy = executable.nodes.emplace_back(CUgraphExec_st::Node{branch, node.operation});
    for (CUgraphNode earlier : node.dependencies) copy.dependencies.push_back(earlier->index);
  }
  executable.user_objects = graph.user_objects;
  executable.alive = true;
  return &executable;
}

void replay(CUgraphExec_st& executable, CUstream stream) {
  for (const auto& [captured, branch] : executable.branches) resolve(branch);
  const Point begin = submit(stream, {}, executable.end_of_last_launch);
  std::vector<Point> ends;
  ends.reserve(executable.nodes.size());
  for (const CUgraphExec_st::Node& node : executable.nodes) {
    std::vector<Point> after{begin};
    for (const std::size_t earlier : node.dependencies) after.push_back(ends[earlier]);
    ends.push_back(submit(node.branch, node.operation, std::move(after)));
  }
  const Operation keep_user_objects = in_one_step([kept = executable.user_objects] {});
  executable.end_of_last_launch = {submit(stream, keep_user_objects, std::move(ends))};
}

}  // namespace

CUgraph new_graph() {
  static auto* const all = new std::deque<CUgraph_st>;
  return &all->emplace_back();
}

void destroy_graph(CUgraph graph) { *graph = {CUgraph_st::State::destroyed, {}, {}}; }

FERRY_SIM_EXPORT CUresult cuGraphDestroy(CUgraph graph) {
  return entry(__func__, [&] {
    require(live(graph).state == CUgraph_st::State::complete, CUDA_ERROR_ILLEGAL_STATE);
    destroy_graph(graph);
  });
}

FERRY_SIM_EXPORT CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, std::size_t* count) {
  return entry(__func__, [&] {
    require(count != nullptr);
    auto& all = live(graph).nodes;
    if (nodes == nullptr) {
      *count = all.size();
      return;
    }
    auto node = all.begin();
    for (std::size_t i = 0; i < *count; ++i) nodes[i] = node == all.end() ? nullptr : &*node++;
    *count = std::min(*count, all.size());
  });
}

FERRY_SIM_EXPORT CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count,
                                                  unsigned flags) {
  return entry(__func__, [&] {
    require(flags == 0 || flags == CU_GRAPH_USER_OBJECT_MOVE);
    live(graph).user_objects.push_back(take_references(object, count, flags == CU_GRAPH_USER_OBJECT_MOVE));
  });
}

FERRY_SIM_EXPORT CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                                      unsigned long long flags) {
  return entry(__func__, [&] {
    constexpr unsigned long long without_effect =
        CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH | CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
    require(executable != nullptr && (flags & ~without_effect) == 0);
    check_unsafe_call();
    *executable = instantiate(live(graph));
  });
}

FERRY_SIM_EXPORT CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return entry(__func__, [&] {
    refuse_if_capturing(resolve(stream));
    replay(live(executable), resolve(stream));
  });
}

// Launches in flight still run.
FERRY_SIM_EXPORT CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return entry(__func__, [&] {
    check_unsafe_call();
    for (const auto& [captured, branch] : live(executable).branches) destroy_stream(branch);
    *executable = {};
  });
}

}  // namespace ferry::sim
