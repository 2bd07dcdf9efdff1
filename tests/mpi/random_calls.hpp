#pragma once
#include <functional>
#include <random>
#include <string>

#include "harness/world.hpp"

namespace test {

// Draws MPI calls, the same on every rank. Each reads `out` and writes `in`, which have `room` bytes each.
class RandomCalls {
 public:
  struct Call {
    std::string name;
    std::function<void(std::uint8_t* out, std::uint8_t* in)> make;
  };

  RandomCalls(unsigned seed, std::size_t room);
  RandomCalls(const RandomCalls&) = delete;
  RandomCalls& operator=(const RandomCalls&) = delete;
  ~RandomCalls();

  Call draw();

 private:
  struct Block {
    MPI_Datatype type;
    int count;
  };

  int below(int limit) { return std::uniform_int_distribution(0, limit - 1)(random_); }
  int any_count(std::size_t element_bytes);
  Call message();
  Call movement();
  Call reduction();

  std::mt19937 random_;
  std::size_t room_;
  MPI_Datatype spaced_ = MPI_DATATYPE_NULL, listed_ = MPI_DATATYPE_NULL;  // three ints in the room of six
  MPI_Comm ring_ = MPI_COMM_NULL;
};

}  // namespace test
