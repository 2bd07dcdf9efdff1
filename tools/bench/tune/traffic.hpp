// The calls that are timed, and the check of their bytes.
#pragma once
#include <optional>

#include "core/buffer.hpp"
#include "topology.hpp"

namespace ferry::tune {

struct Traffic {
  // Between a pair, it is `ping_pong`, or `step`: a kernel, and then an exchange. Else it is a collective of
  // all ranks.
  bench::Operation operation;
  std::optional<Pair> pair;
  std::size_t bytes;  // of a message or a block

  std::string name() const;  // without the size
  bench::Family family() const { return pair ? bench::Family::pair : bench::Family::collective; }
};

class Exerciser {
 public:
  // No rank's buffer will need more than `most_bytes`.
  Exerciser(const bench::Gpu& gpu, const bench::Mpi& mpi, std::size_t most_bytes);

  bool fits(const Traffic& traffic) const;
  // These two are collective. The second runs it once, and says whether this rank's result is right.
  void run(bench::Mpi& mpi, const Traffic& traffic);
  bool check(bench::Mpi& mpi, const Traffic& traffic);

 private:
  bench::Bytes expected(const Traffic& traffic) const;

  const bench::Gpu& gpu_;
  int rank_, ranks_;
  bench::Buffer source_, target_, scratch_;
  std::vector<int> counts_;
};

}  // namespace ferry::tune
