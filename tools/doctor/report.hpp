// What the doctor finds, and the forms that it is printed in.
#pragma once
#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gpu/inventory.hpp"

namespace ferry::doctor {

// The worst one is the exit status.
enum class Severity { note, warning, fault };
inline constexpr std::array severity_names{"note", "warning", "fault"};

struct Finding {
  Severity severity = Severity::note;
  std::string id, text, remedy;
  std::vector<int> ranks = {};
};
using Findings = std::vector<Finding>;

// What came of giving the host MPI GPU buffers without Ferry.
struct Trial {
  std::string outcome = "not-tried";  // or works, crashes, hangs, fails
  std::string detail;
  bool works() const { return outcome == "works"; }
  bool tried() const { return outcome != "not-tried"; }
};

struct RankFacts {
  int rank = 0;
  std::string host;
  std::string node;  // the same for ranks that Ferry takes for neighbours
  gpu::Inventory gpus;
  std::string gpu;                                 // the UUID of device 0, if it can be used
  std::string gpudirect, gdrcopy, nccl;            // each is empty if it is absent
  std::map<std::string, std::string> environment;  // what should be the same on every rank
  Findings findings;
};

enum class Pair { self, same_gpu, other_gpu, other_node };
inline constexpr std::array pair_names{"self", "same-gpu", "other-gpu", "other-node"};

struct Transfer {
  Pair pair = Pair::self;
  int from = 0, to = 0, bytes = 0;
  std::string route, failure;
  bool concurrent = false;  // neither rank takes turns on its GPU with another
};

struct Report {
  std::string mpi_name, mpi_abi, mpi_library;
  std::optional<bool> mpi_claims;  // nothing if it has no way to say, or has not started
  Trial trial;
  std::vector<RankFacts> ranks;
  std::vector<Transfer> transfers;
  Findings findings;

  Severity worst() const;
  // Findings that differ only in their ranks become one. The worst come first.
  void add(const Finding& finding);
};

// In the order of their first ranks.
using Node = std::vector<const RankFacts*>;
std::vector<Node> by_node(const std::vector<RankFacts>& ranks);

std::string as_text(const Report& report);
std::string as_json(const Report& report);
std::string settings_as_text();
std::string settings_as_json();

// For the way to rank 0.
std::string encode(const RankFacts& facts);
RankFacts decode(const std::string& text);

}  // namespace ferry::doctor
