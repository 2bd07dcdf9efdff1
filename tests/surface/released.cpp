// What the released headers declare. This file stops compiling if any of it goes or changes its type.
#include <ferry/ferry.h>
#include <ferry/mpi-ext/mpi-ext.h>

#include <concepts>
#include <ferry/tiles.hpp>

namespace {

using ferry::tiles::Index;
using ferry::tiles::Place;
using ferry::tiles::Request;
using ferry::tiles::Size;
using ferry::tiles::State;
using ferry::tiles::Tile;
using Matrix = ferry::tiles::Matrix<double>;

#define GIVES(Result, ...) static_assert(std::same_as<decltype(__VA_ARGS__), Result>)

GIVES(long long, ferry_counter(""));
GIVES(MPI_Datatype, ferry_float16());
GIVES(MPI_Datatype, ferry_bfloat16());
GIVES(MPI_Datatype, FERRY_FLOAT16);
GIVES(MPI_Datatype, FERRY_BFLOAT16);
GIVES(void*, ferry_follow_stream(FERRY_NO_STREAM));
GIVES(int, MPIX_Query_cuda_support());
static_assert(MPIX_CUDA_AWARE_SUPPORT == 1);
static_assert(std::constructible_from<ferry::FollowStream, void*>);
GIVES(void*, ferry_enqueue_on(FERRY_NO_STREAM));
static_assert(std::constructible_from<ferry::EnqueueOn, void*>);

GIVES(MPIX_Stream, MPIX_STREAM_NULL);
GIVES(int(MPI_Info, const char*, const void*, int), MPIX_Info_set_hex);
GIVES(int(MPI_Info, MPIX_Stream*), MPIX_Stream_create);
GIVES(int(MPIX_Stream*), MPIX_Stream_free);
GIVES(int(MPI_Comm, MPIX_Stream, MPI_Comm*), MPIX_Stream_comm_create);
GIVES(decltype(MPI_Send), MPIX_Send_enqueue);
GIVES(decltype(MPI_Recv), MPIX_Recv_enqueue);
GIVES(decltype(MPI_Isend), MPIX_Isend_enqueue);
GIVES(decltype(MPI_Irecv), MPIX_Irecv_enqueue);
GIVES(decltype(MPI_Wait), MPIX_Wait_enqueue);
GIVES(decltype(MPI_Waitall), MPIX_Waitall_enqueue);
GIVES(decltype(MPI_Allreduce), MPIX_Allreduce_enqueue);

static_assert(std::same_as<Index, std::int64_t>);
static_assert(Place::host != Place::device);
static_assert(State::modified != State::shared && State::shared != State::invalid);
static_assert(std::derived_from<ferry::tiles::Error, std::runtime_error>);
static_assert(Size{1, 2}.rows == 1 && Size{1, 2}.columns == 2);

constexpr Tile<double> tile{nullptr, 1, 2, 3};
static_assert(tile.data == nullptr && tile.rows == 1 && tile.columns == 2 && tile.stride == 3);
GIVES(double&, tile(0, 0));

static_assert(std::default_initializable<Request> && std::movable<Request>);
GIVES(void, Request().wait());

static_assert(std::movable<Matrix>);
static_assert(std::constructible_from<Matrix, Size, Size, Size, MPI_Comm, Place>);
static_assert(std::constructible_from<Matrix, Size, Size, Size, MPI_Comm, double*, Index>);

[[maybe_unused]] void members(Matrix& matrix, const Matrix& fixed, Index i, Place place, int rank) {
  GIVES(Size, fixed.tiles());
  GIVES(Size, fixed.size_of(i, i));
  GIVES(int, fixed.owner(i, i));
  GIVES(bool, fixed.is_local(i, i));
  GIVES(bool, fixed.exists(i, i, place));
  GIVES(State, fixed.state(i, i, place));
  GIVES(bool, fixed.is_held(i, i, place));
  GIVES(void, matrix.hold(i, i, place));
  GIVES(void, matrix.hold(i, i, place, false));
  GIVES(Tile<const double>, matrix.get_for_reading(i, i, place));
  GIVES(Tile<double>, matrix.get_for_writing(i, i, place));
  GIVES(Request, matrix.isend(i, i, rank));
  GIVES(Request, matrix.ireceive(i, i, rank, place));
  GIVES(void, matrix.send(i, i, rank));
  GIVES(void, matrix.receive(i, i, rank, place));
  GIVES(void, matrix.broadcast(i, i, std::set{rank}, place));
  GIVES(void, matrix.release(i, i));
  GIVES(void, matrix.release_received());
}

}  // namespace
