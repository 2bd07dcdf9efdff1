#pragma once
#include <mpi.h>

#include <random>
#include <string>
#include <vector>

namespace test {

// A committed datatype, nested at random from every constructor. No two of its bytes overlap, so
// it can be received into. The same seed gives the same type on every rank.
class RandomType {
 public:
  explicit RandomType(unsigned seed);
  RandomType(const RandomType&) = delete;
  RandomType& operator=(const RandomType&) = delete;
  ~RandomType();

  MPI_Datatype type() const { return type_; }
  int count() const { return count_; }
  int packed_bytes() const;
  // A buffer of `span()` bytes holds it, if the type's base is `lead()` bytes into the buffer.
  std::size_t span() const { return span_; }
  MPI_Aint lead() const { return lead_; }
  const std::string& recipe() const { return recipe_; }

 private:
  int between(int low, int high);
  MPI_Datatype keep(MPI_Datatype type);
  MPI_Datatype nested(int depth);
  MPI_Datatype snug(MPI_Datatype type);
  MPI_Datatype strided(MPI_Datatype old, int most);
  MPI_Datatype listed(MPI_Datatype old, int most);
  MPI_Datatype structure(int depth);
  MPI_Datatype subarray(MPI_Datatype old);
  MPI_Datatype darray(MPI_Datatype old);

  std::mt19937 random_;
  std::vector<MPI_Datatype> made_;
  std::string recipe_;
  MPI_Datatype type_ = MPI_DATATYPE_NULL;
  int count_ = 1;
  std::size_t span_ = 0;
  MPI_Aint lead_ = 0;
};

}  // namespace test
