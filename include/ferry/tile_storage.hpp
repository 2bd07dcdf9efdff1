// The memory and the state behind tiles.hpp. Nothing in ferry::tiles::detail is public.
#ifndef FERRY_TILE_STORAGE_HPP
#define FERRY_TILE_STORAGE_HPP

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "tile_gpu.hpp"

namespace ferry::tiles {

enum class Place { host, device };
// A copy is the only valid one, equal to any other valid one, or out of date.
enum class State { modified, shared, invalid };

// Misuse, or a failure of MPI or the GPU.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

namespace detail {

inline void check(int mpi_code) {
  if (mpi_code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(mpi_code, text.data(), &length);
  throw Error(text.data());
}

inline bool mpi_has_ended() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

inline Place place_of(const void* memory) { return is_on_gpu(memory) ? Place::device : Place::host; }

// Blocks of one size, zero at first. They are reused, because a peer keeps GPU memory mapped, and
// freeing it waits for every kernel.
class Pool {
 public:
  Pool(Place place, std::size_t bytes) : place_(place), bytes_((bytes + 255) / 256 * 256) {}

  char* take() {
    if (free_.empty()) grow();
    char* const block = free_.back();
    free_.pop_back();
    return block;
  }
  void give_back(char* block) { free_.push_back(block); }

 private:
  void grow() {
    const std::size_t blocks = std::max<std::size_t>(1, (std::size_t{2} << 20U) / bytes_);
    void* slab = place_ == Place::host ? std::calloc(blocks, bytes_) : nullptr;
    if (const char* const failure =
            place_ == Place::device ? allocate_on_gpu(&slab, blocks * bytes_) : nullptr)
      throw Error(std::string("no GPU memory for a tile: ") + failure);
    if (slab == nullptr) throw std::bad_alloc();
    slabs_.emplace_back(slab, place_ == Place::host ? +[](void* host) { std::free(host); } : free_on_gpu);
    // The thread may follow another stream than the one that clears it.
    if (place_ == Place::device && !clear_and_wait(slab, blocks * bytes_)) throw Error("the GPU has failed");
    for (std::size_t block = blocks; block > 0; --block)
      free_.push_back(static_cast<char*>(slab) + (block - 1) * bytes_);
  }

  Place place_;
  std::size_t bytes_;
  std::vector<std::unique_ptr<void, void (*)(void*)>> slabs_;
  std::vector<char*> free_;
};

struct Copy {
  char* data = nullptr;  // null if there is none
  std::int64_t stride = 0;
  State state = State::invalid;
  bool held = false;
};

struct Copies {
  Copy& at(Place place) { return place == Place::host ? host : device; }
  Copy& other_than(Place place) { return place == Place::host ? device : host; }

  Copy host, device;
  int sends = 0;  // in flight
  bool receiving = false;
};

// A copy's bytes, as MPI's calls take them. The type may go while a call that was given it is pending.
class Message {
 public:
  Message(int column_bytes, int columns, std::int64_t stride_bytes) : count(column_bytes * columns) {
    if (stride_bytes == column_bytes) return;
    count = 1;
    check(MPI_Type_create_hvector(columns, column_bytes, stride_bytes, MPI_BYTE, &type));
    check(MPI_Type_commit(&type));
  }
  Message(const Message&) = delete;
  Message& operator=(const Message&) = delete;
  ~Message() {
    if (type != MPI_BYTE) MPI_Type_free(&type);
  }

  int count;
  MPI_Datatype type = MPI_BYTE;
};

// How many tags every rank has. It is collective. An MPI need only tell MPI_COMM_WORLD, which a program
// that uses sessions may lack; the standard then promises 32768.
inline std::int64_t count_tags(MPI_Comm comm) {
  int* bound = nullptr;
  int found = 0;
  int has_world = 0;
  check(MPI_Initialized(&has_world));
  check(MPI_Comm_get_attr(has_world != 0 && !mpi_has_ended() ? MPI_COMM_WORLD : comm, MPI_TAG_UB,
                          static_cast<void*>(&bound), &found));
  int highest = found != 0 ? *bound : 32767;
  check(MPI_Allreduce(MPI_IN_PLACE, &highest, 1, MPI_INT, MPI_MIN, comm));
  return std::int64_t{highest} + 1;
}

// What a matrix shares with its requests, which may outlive it.
struct Storage {
  Storage(MPI_Comm parent, std::size_t tile_bytes)
      : tags(count_tags(parent)), host(Place::host, tile_bytes), device(Place::device, tile_bytes) {
    check(MPI_Comm_dup(parent, &comm));
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  }
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage() {
    if (!mpi_has_ended()) MPI_Comm_free(&comm);
  }
  Pool& pool(Place place) { return place == Place::host ? host : device; }

  MPI_Comm comm = MPI_COMM_NULL;
  std::int64_t tags;
  Pool host, device;
  std::map<std::pair<std::int64_t, std::int64_t>, Copies> tiles;
};

}  // namespace detail
}  // namespace ferry::tiles

#endif
