#include "harness/random_type.hpp"
#include "harness/world.hpp"

#include <algorithm>
#include <array>

namespace test {
namespace {

struct Bounds {
  explicit Bounds(MPI_Datatype type) {
    MPI_Aint low = 0;
    MPI_Type_get_extent(type, &low, &extent);
    MPI_Type_get_true_extent(type, &true_low, &true_extent);
  }
  MPI_Aint extent = 0, true_low = 0, true_extent = 0;
};

MPI_Aint aligned(MPI_Aint bytes, MPI_Aint to) { return (bytes + to - 1) / to * to; }

}  // namespace

RandomType::RandomType(unsigned seed) : random_(seed) {
  type_ = snug(nested(between(1, 6)));
  MPI_Type_commit(&type_);
  const Bounds bounds(type_);
  count_ = between(1, bounds.extent < 300 && between(0, 1) == 0 ? 400 : 3);
  lead_ = -bounds.true_low;
  span_ = static_cast<std::size_t>(bounds.true_extent + (count_ - 1) * bounds.extent);
}

RandomType::~RandomType() {
  for (MPI_Datatype& type : made_) MPI_Type_free(&type);
}

int RandomType::packed_bytes() const {
  int size = 0;
  MPI_Type_size(type_, &size);
  return size * count_;
}

int RandomType::between(int low, int high) {
  return low + static_cast<int>(random_() % static_cast<unsigned>(high - low + 1));
}

MPI_Datatype RandomType::keep(MPI_Datatype type) { return made_.emplace_back(type); }

// Resizes a type, if need be, so that its elements do not overlap in an array.
MPI_Datatype RandomType::snug(MPI_Datatype type) {
  const Bounds bounds(type);
  if (bounds.extent >= bounds.true_extent && between(0, 3) != 0) return type;
  recipe_ += "resized ";
  MPI_Datatype resized = MPI_DATATYPE_NULL;
  MPI_Type_create_resized(type, bounds.true_low - between(0, 1) * 8L, bounds.true_extent + between(0, 2) * 4L,
                          &resized);
  return keep(resized);
}

MPI_Datatype RandomType::nested(int depth) {
  if (depth == 0) {
    const std::array<MPI_Datatype, 9> basic{MPI_BYTE,      MPI_SHORT,      MPI_INT,
                                            MPI_FLOAT,     MPI_INT64_T,    MPI_2INT,
                                            MPI_SHORT_INT, MPI_DOUBLE_INT, MPI_C_DOUBLE_COMPLEX};
    // Open MPI 5.0 misplaces complex numbers whose stride is no multiple of their size.
    const auto choice = static_cast<std::size_t>(between(0, is_open_mpi_5_0 ? 7 : 8));
    recipe_ += "basic" + std::to_string(choice) + " ";
    return basic.at(choice);
  }
  const int choice = between(0, 7);
  if (choice == 0) return structure(depth);
  MPI_Datatype old = snug(nested(depth - 1));
  const MPI_Aint extent = Bounds(old).extent;
  const int most = extent < 64 && between(0, 2) == 0 ? 150 : 4;
  if (choice == 1 || extent > 30000) {
    recipe_ += "dup ";
    MPI_Datatype copy = MPI_DATATYPE_NULL;
    MPI_Type_dup(old, &copy);
    return keep(copy);
  }
  if (choice == 2) return between(0, 1) == 0 ? subarray(old) : darray(old);
  return choice < 6 ? strided(old, most) : listed(old, most);
}

MPI_Datatype RandomType::strided(MPI_Datatype old, int most) {
  const int count = between(1, most);
  const int length = between(1, 3);
  const int sign = between(0, 3) == 0 ? -1 : 1;
  const int stride = length + between(sign < 0 ? 1 : 0, 2);
  const int form = between(0, 3);
  recipe_ += "strided" + std::to_string(form) + "(" + std::to_string(count) + "," + std::to_string(length) +
             "," + std::to_string(sign * stride) + ") ";
  MPI_Datatype type = MPI_DATATYPE_NULL;
  if (form == 0) MPI_Type_contiguous(count, old, &type);
  if (form == 1)
    MPI_Type_create_hvector(count, length, sign * (stride * Bounds(old).extent + between(0, 1) * 8L), old,
                            &type);
  if (form > 1) MPI_Type_vector(count, length, sign * stride, old, &type);
  return keep(type);
}

MPI_Datatype RandomType::listed(MPI_Datatype old, int most) {
  const int form = between(0, 3);
  const int count = between(1, most);
  const int even_length = between(1, 3);
  std::vector<std::pair<int, int>> blocks;
  for (int i = 0, at = -between(0, 5); i < count; ++i) {
    const int length =
        form >= 2 ? even_length : between(i == 0 ? 1 : 0, most > 4 && between(0, 40) == 0 ? 200 : 3);
    blocks.emplace_back(at, length);
    at += length + between(0, 2);
  }
  if (between(0, 1) == 0) std::shuffle(blocks.begin(), blocks.end(), random_);
  std::vector<int> lengths;
  std::vector<int> offsets;
  std::vector<MPI_Aint> addresses;
  for (const auto& [at, length] : blocks) {
    offsets.push_back(at);
    lengths.push_back(length);
    addresses.push_back(at * Bounds(old).extent);
  }
  recipe_ += "listed" + std::to_string(form) + "(" + std::to_string(count) + ") ";
  MPI_Datatype type = MPI_DATATYPE_NULL;
  if (form == 0) MPI_Type_indexed(count, lengths.data(), offsets.data(), old, &type);
  if (form == 1) MPI_Type_create_hindexed(count, lengths.data(), addresses.data(), old, &type);
  if (form == 2) MPI_Type_create_indexed_block(count, even_length, offsets.data(), old, &type);
  if (form == 3) MPI_Type_create_hindexed_block(count, even_length, addresses.data(), old, &type);
  return keep(type);
}

MPI_Datatype RandomType::structure(int depth) {
  std::vector<int> lengths;
  std::vector<MPI_Aint> addresses;
  std::vector<MPI_Datatype> types;
  MPI_Aint end = -16L * between(0, 2);
  for (int left = between(1, 3); left > 0; --left) {
    const Bounds bounds(types.emplace_back(snug(nested(between(0, depth - 1)))));
    lengths.push_back(between(1, 2));
    addresses.push_back(end - bounds.true_low);
    end += aligned(bounds.true_extent + (lengths.back() - 1) * bounds.extent, between(0, 1) == 0 ? 16 : 1);
  }
  recipe_ += "struct(" + std::to_string(types.size()) + ") ";
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_create_struct(static_cast<int>(types.size()), lengths.data(), addresses.data(), types.data(),
                         &type);
  return keep(type);
}

MPI_Datatype RandomType::subarray(MPI_Datatype old) {
  std::array<int, 3> sizes{};
  std::array<int, 3> parts{};
  std::array<int, 3> starts{};
  for (std::size_t d = 0; d < 3; ++d) {
    sizes.at(d) = between(1, 5);
    parts.at(d) = between(1, sizes.at(d));
    starts.at(d) = between(0, sizes.at(d) - parts.at(d));
  }
  recipe_ += "subarray ";
  const int dimensions = between(1, 3);
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_create_subarray(dimensions, sizes.data(), parts.data(), starts.data(),
                           between(0, 1) == 0 ? MPI_ORDER_C : MPI_ORDER_FORTRAN, old, &type);
  return keep(type);
}

MPI_Datatype RandomType::darray(MPI_Datatype old) {
  constexpr std::array<int, 3> kinds{MPI_DISTRIBUTE_NONE, MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC};
  std::array<int, 2> sizes{};
  std::array<int, 2> distributions{};
  std::array<int, 2> blocks{};
  std::array<int, 2> grid{};
  for (std::size_t d = 0; d < 2; ++d) {
    distributions.at(d) = kinds.at(static_cast<std::size_t>(between(0, 2)));
    grid.at(d) = distributions.at(d) == MPI_DISTRIBUTE_NONE ? 1 : between(1, 2);
    sizes.at(d) = between(4, 11);
    blocks.at(d) = distributions.at(d) == MPI_DISTRIBUTE_CYCLIC && between(0, 2) != 0
                       ? between(1, is_intel_mpi || is_mpich_3 ? 1 : 3)  // those misplace longer blocks
                       : MPI_DISTRIBUTE_DFLT_DARG;
  }
  recipe_ += "darray ";
  const int owners = grid[0] * grid[1];
  const int owner = between(0, owners - 1);
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_create_darray(owners, owner, 2, sizes.data(), distributions.data(), blocks.data(), grid.data(),
                         between(0, 1) == 0 ? MPI_ORDER_C : MPI_ORDER_FORTRAN, old, &type);
  return keep(type);
}

}  // namespace test
