// A distributed matrix of tiles, which go from GPU to GPU without a host copy. It needs C++17 and the
// CUDA or HIP runtime, and the program must link Ferry or run under it. docs/tiles.md is the guide.
#ifndef FERRY_TILES_HPP
#define FERRY_TILES_HPP

#include <climits>
#include <set>
#include <type_traits>
#include <utility>

#include "tile_storage.hpp"

namespace ferry::tiles {

using Index = std::int64_t;

struct Size {
  Index rows, columns;
};

// A view of one copy of a tile, by columns. It lasts until that copy is released.
template <class T>
struct Tile {
  T* data;
  Index rows, columns, stride;

  // For a copy on the host.
  T& operator()(Index row, Index column) const { return data[row + column * stride]; }
};

// A send or receive in flight. Destroying it waits, and drops any error.
class [[nodiscard]] Request {
 public:
  Request() = default;
  Request(Request&& other) noexcept { *this = std::move(other); }
  Request& operator=(Request&& other) noexcept {
    finish();
    storage_ = std::move(other.storage_);
    tile_ = other.tile_;
    arriving_ = other.arriving_;
    request_ = other.request_;
    return *this;
  }
  ~Request() { finish(); }

  void wait() { detail::check(finish()); }

 private:
  template <class T>
  friend class Matrix;

  int finish() noexcept {
    if (!storage_) return MPI_SUCCESS;
    const int code = detail::mpi_has_ended() ? MPI_ERR_OTHER : MPI_Wait(&request_, MPI_STATUS_IGNORE);
    if (arriving_ == nullptr) --tile_->sends;
    if (arriving_ != nullptr) {
      tile_->receiving = false;
      if (code == MPI_SUCCESS) arriving_->state = State::modified;
    }
    storage_.reset();
    return code;
  }

  std::shared_ptr<detail::Storage> storage_;  // null unless it is in flight
  detail::Copies* tile_ = nullptr;
  detail::Copy* arriving_ = nullptr;
  MPI_Request request_ = MPI_REQUEST_NULL;
};

// Tile (i, j) belongs to rank i % grid.rows + j % grid.columns * grid.rows. Making and destroying a matrix
// are collective. Use it from one thread at a time, with the same GPU current. Misuse throws an Error.
template <class T>
class Matrix {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  // In memory of its own, filled with zero bytes.
  Matrix(Size size, Size tile, Size grid, MPI_Comm comm, Place home) : Matrix(size, tile, grid, comm) {
    home_ = home;
    for_each_local([&](Index i, Index j) { make_copy(i, j, home).state = State::shared; });
  }

  // In this rank's part of a ScaLAPACK array, on the host or a GPU, whose columns are `stride` elements
  // apart.
  Matrix(Size size, Size tile, Size grid, MPI_Comm comm, T* local, Index stride)
      : Matrix(size, tile, grid, comm) {
    home_ = detail::place_of(local);
    for_each_local([&](Index i, Index j) {
      const Index row = i / grid.rows * tile.rows;
      if (local == nullptr || stride < row + size_of(i, j).rows)
        throw Error("the array is null, or its stride is less than this rank's rows");
      T* const first = local + row + j / grid.columns * tile.columns * stride;
      storage_->tiles[{i, j}].at(home_) = {reinterpret_cast<char*>(first), stride, State::shared};
    });
  }

  Matrix(Matrix&&) noexcept = default;
  Matrix& operator=(Matrix&&) noexcept = default;

  // How many there are each way.
  Size tiles() const { return {(size_.rows - 1) / tile_.rows + 1, (size_.columns - 1) / tile_.columns + 1}; }
  // Those on the last row and column may be smaller.
  Size size_of(Index i, Index j) const {
    check_index(i, j);
    return {std::min(tile_.rows, size_.rows - i * tile_.rows),
            std::min(tile_.columns, size_.columns - j * tile_.columns)};
  }
  int owner(Index i, Index j) const {
    check_index(i, j);
    return static_cast<int>(i % grid_.rows + j % grid_.columns * grid_.rows);
  }
  bool is_local(Index i, Index j) const { return owner(i, j) == rank_; }

  bool exists(Index i, Index j, Place place) const { return find(i, j, place) != nullptr; }
  // For these three the copy must exist. A held one is never released.
  State state(Index i, Index j, Place place) const { return existing(i, j, place).state; }
  bool is_held(Index i, Index j, Place place) const { return existing(i, j, place).held; }
  void hold(Index i, Index j, Place place, bool held = true) { existing(i, j, place).held = held; }

  // Both make a valid copy in that place if there is none. Writing makes the other invalid.
  Tile<const T> get_for_reading(Index i, Index j, Place place) {
    return view<const T>(i, j, fetch(i, j, place));
  }
  Tile<T> get_for_writing(Index i, Index j, Place place) {
    detail::Copies& tile = idle(i, j);
    detail::Copy& copy = fetch(i, j, place);
    tile.other_than(place).state = State::invalid;
    copy.state = State::modified;
    return view<T>(i, j, copy);
  }

  // From the GPU's copy if that is valid. Tiles are matched by their indices.
  Request isend(Index i, Index j, int to) {
    detail::Copies& tile = readable(i, j);
    const detail::Copy& copy = tile.device.state != State::invalid ? tile.device : tile.host;
    const detail::Message message = message_of(i, j, copy);
    Request request;
    detail::check(MPI_Isend(copy.data, message.count, message.type, peer(to), tag_of(i, j), storage_->comm,
                            &request.request_));
    ++tile.sends;
    return in_flight(std::move(request), tile, nullptr);
  }

  // The copy is modified once it has arrived.
  Request ireceive(Index i, Index j, int from, Place place) {
    peer(from);
    detail::Copies& tile = idle(i, j);
    detail::Copy& copy = make_copy(i, j, place);
    const detail::Message message = message_of(i, j, copy);
    Request request;
    detail::check(MPI_Irecv(copy.data, message.count, message.type, from, tag_of(i, j), storage_->comm,
                            &request.request_));
    tile.host.state = tile.device.state = State::invalid;
    tile.receiving = true;
    return in_flight(std::move(request), tile, &copy);
  }

  void send(Index i, Index j, int to) { isend(i, j, to).wait(); }
  void receive(Index i, Index j, int from, Place place) { ireceive(i, j, from, place).wait(); }

  // From its owner, down a binary tree. The owner and the ranks of the set call it, in the same order as
  // other broadcasts; on others it does nothing.
  void broadcast(Index i, Index j, const std::set<int>& ranks, Place place) {
    std::vector<int> tree{owner(i, j)};
    for (const int rank : ranks) {
      if (rank != tree[0]) tree.push_back(in_range(rank));
    }
    const auto own = static_cast<std::size_t>(std::find(tree.begin(), tree.end(), rank_) - tree.begin());
    if (own > 0 && own < tree.size()) receive(i, j, tree[(own - 1) / 2], place);
    std::vector<Request> sends;
    for (std::size_t child = 2 * own + 1; child < std::min(2 * own + 3, tree.size()); ++child)
      sends.push_back(isend(i, j, tree[child]));
    for (Request& send : sends) send.wait();
  }

  // Drops the copies that are not held, except a local tile's home, which it brings up to date.
  void release(Index i, Index j) {
    if (!exists(i, j, Place::host) && !exists(i, j, Place::device)) return;
    detail::Copies& tile = idle(i, j);
    if (is_local(i, j) && tile.other_than(home_).state == State::modified) fetch(i, j, home_);
    for (const Place place : {Place::host, Place::device}) {
      detail::Copy& copy = tile.at(place);
      if (copy.held && tile.other_than(place).state == State::modified) fetch(i, j, place);
    }
    for (const Place place : {Place::host, Place::device}) {
      detail::Copy& copy = tile.at(place);
      if (copy.data == nullptr || copy.held || (is_local(i, j) && place == home_)) continue;
      storage_->pool(place).give_back(std::exchange(copy, {}).data);
    }
    if (tile.host.data == nullptr && tile.device.data == nullptr) storage_->tiles.erase({i, j});
  }

  // Releases every tile that belongs to another rank.
  void release_received() {
    for (auto next = storage_->tiles.begin(); next != storage_->tiles.end();) {
      const auto [i, j] = (next++)->first;
      if (!is_local(i, j)) release(i, j);
    }
  }

 private:
  static constexpr Index element_bytes = sizeof(T);

  Matrix(Size size, Size tile, Size grid, MPI_Comm comm) : size_(size), tile_(tile), grid_(grid) {
    if (std::min({size.rows, size.columns, tile.rows, tile.columns, grid.rows, grid.columns}) < 1)
      throw Error("a matrix, its tiles and its grid need at least one row and column");
    tile_ = {std::min(tile.rows, size.rows), std::min(tile.columns, size.columns)};
    if (tile_.rows > INT_MAX / element_bytes / tile_.columns)
      throw Error("a tile must be smaller than 2 GiB");
    detail::check(MPI_Comm_rank(comm, &rank_));
    detail::check(MPI_Comm_size(comm, &ranks_));
    if (grid.rows > ranks_ / grid.columns) throw Error("the grid has more ranks than the communicator");
    storage_ = std::make_shared<detail::Storage>(
        comm, static_cast<std::size_t>(tile_.rows * tile_.columns * element_bytes));
  }

  template <class Visit>
  void for_each_local(const Visit& visit) const {
    if (rank_ >= grid_.rows * grid_.columns) return;
    for (Index j = rank_ / grid_.rows; j < tiles().columns; j += grid_.columns) {
      for (Index i = rank_ % grid_.rows; i < tiles().rows; i += grid_.rows) visit(i, j);
    }
  }

  [[noreturn]] void refuse(Index i, Index j, const char* why) const {
    throw Error("tile (" + std::to_string(i) + ", " + std::to_string(j) + ") on rank " +
                std::to_string(rank_) + " " + why);
  }

  void check_index(Index i, Index j) const {
    if (i < 0 || j < 0 || i >= tiles().rows || j >= tiles().columns) refuse(i, j, "is outside the matrix");
  }

  int in_range(int rank) const {
    if (rank < 0 || rank >= ranks_) throw Error("the communicator has no rank " + std::to_string(rank));
    return rank;
  }

  int peer(int rank) const {
    if (rank == rank_) throw Error("a rank cannot exchange a tile with itself");
    return in_range(rank);
  }

  // Tiles that share a tag are matched in order.
  int tag_of(Index i, Index j) const { return static_cast<int>((i + j * tiles().rows) % storage_->tags); }

  detail::Copies* find(Index i, Index j) const {
    check_index(i, j);
    const auto found = storage_->tiles.find({i, j});
    return found == storage_->tiles.end() ? nullptr : &found->second;
  }

  detail::Copy* find(Index i, Index j, Place place) const {
    detail::Copies* const tile = find(i, j);
    return tile == nullptr || tile->at(place).data == nullptr ? nullptr : &tile->at(place);
  }

  detail::Copy& existing(Index i, Index j, Place place) const {
    if (!exists(i, j, place))
      refuse(i, j, place == Place::host ? "has no copy on the host" : "has no copy on the device");
    return *find(i, j, place);
  }

  detail::Copies& readable(Index i, Index j) const {
    detail::Copies* const tile = find(i, j);
    if (tile != nullptr && tile->receiving) refuse(i, j, "is still being received");
    if (tile == nullptr || (tile->host.state == State::invalid && tile->device.state == State::invalid))
      refuse(i, j, "has no valid copy; receive it first");
    return *tile;
  }

  detail::Copies& idle(Index i, Index j) {
    check_index(i, j);
    detail::Copies& tile = storage_->tiles[{i, j}];
    if (tile.receiving || tile.sends > 0) refuse(i, j, "is in a transfer that has not been waited for");
    return tile;
  }

  detail::Copy& make_copy(Index i, Index j, Place place) {
    detail::Copy& copy = storage_->tiles[{i, j}].at(place);
    if (copy.data == nullptr) copy = {storage_->pool(place).take(), size_of(i, j).rows};
    return copy;
  }

  detail::Message message_of(Index i, Index j, const detail::Copy& copy) const {
    const Size size = size_of(i, j);
    return {static_cast<int>(size.rows * element_bytes), static_cast<int>(size.columns),
            copy.stride * element_bytes};
  }

  // A message to itself follows the thread's stream, as any other does.
  detail::Copy& fetch(Index i, Index j, Place place) {
    detail::Copy& from = readable(i, j).other_than(place);
    detail::Copy& to = make_copy(i, j, place);
    if (to.state != State::invalid) return to;
    const detail::Message out = message_of(i, j, from);
    const detail::Message in = message_of(i, j, to);
    detail::check(MPI_Sendrecv(from.data, out.count, out.type, rank_, 0, to.data, in.count, in.type, rank_, 0,
                               storage_->comm, MPI_STATUS_IGNORE));
    from.state = to.state = State::shared;
    return to;
  }

  template <class Element>
  Tile<Element> view(Index i, Index j, const detail::Copy& copy) const {
    return {reinterpret_cast<Element*>(copy.data), size_of(i, j).rows, size_of(i, j).columns, copy.stride};
  }

  Request in_flight(Request request, detail::Copies& tile, detail::Copy* arriving) const {
    request.storage_ = storage_;
    request.tile_ = &tile;
    request.arriving_ = arriving;
    return request;
  }

  Size size_, tile_, grid_;
  Place home_ = Place::host;
  int rank_ = 0, ranks_ = 0;
  std::shared_ptr<detail::Storage> storage_;
};

}  // namespace ferry::tiles

#endif
