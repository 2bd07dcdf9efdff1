! MPI's special constants and a window's attributes with GPU memory, through the binding that MPIF_H,
! USE_MPI or USE_MPI_F08 picks.
program bindings
  use, intrinsic :: iso_c_binding
#ifdef USE_MPI
  use mpi
#endif
#ifdef USE_MPI_F08
  use mpi_f08
#endif
  implicit none
#ifdef MPIF_H
  include 'mpif.h'
#endif

  interface
    integer(c_int) function cudaMalloc(address, bytes) bind(c, name='cudaMalloc')
      import
      type(c_ptr) :: address
      integer(c_size_t), value :: bytes
    end function
    integer(c_int) function cudaMemcpy(to, from, bytes, direction) bind(c, name='cudaMemcpy')
      import
      integer(c_int) :: to(*), from(*)
      integer(c_size_t), value :: bytes
      integer(c_int), value :: direction
    end function
  end interface

  integer, parameter :: n = 50000
  integer(c_size_t), parameter :: bytes = 8 * n
  integer(c_int), pointer, contiguous :: array(:)
  integer(c_int) :: on_host(2 * n)
  integer(MPI_ADDRESS_KIND) :: place(1), attribute
  type(c_ptr) :: address
  integer :: rank, count, error
  logical :: found
#ifdef USE_MPI_F08
  type(MPI_Request) :: request
  type(MPI_Datatype) :: absolute
  type(MPI_Win) :: window
  type(MPI_Status) :: status
#else
  integer :: request, absolute, window, status(MPI_STATUS_SIZE)
#endif

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  if (cudaMalloc(address, bytes) /= 0) error stop 1
  call c_f_pointer(address, array, [2 * n])
  on_host = rank + 1
  if (cudaMemcpy(array, on_host, bytes, 4) /= 0) error stop 2

  place = transfer(address, place) + 4 * n
  call MPI_Type_create_hindexed_block(1, n, place, MPI_INTEGER, absolute, error)
  call MPI_Type_commit(absolute, error)
  call MPI_Isend(array, n, MPI_INTEGER, 1 - rank, 0, MPI_COMM_WORLD, request, error)
  call MPI_Recv(MPI_BOTTOM, 1, absolute, 1 - rank, 0, MPI_COMM_WORLD, status, error)
  call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  call MPI_Get_count(status, MPI_INTEGER, count, error)
  if (count /= n .or. request /= MPI_REQUEST_NULL) error stop 3
  call MPI_Allreduce(MPI_IN_PLACE, array, n, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)

  if (cudaMemcpy(on_host, array, bytes, 4) /= 0) error stop 4
  if (any(on_host(:n) /= 3) .or. any(on_host(n + 1:) /= 2 - rank)) error stop 5
  call MPI_Type_free(absolute, error)

  call MPI_Win_create(array, int(bytes, MPI_ADDRESS_KIND), 4, MPI_INFO_NULL, MPI_COMM_WORLD, window, error)
  call MPI_Win_get_attr(window, MPI_WIN_BASE, attribute, found, error)
  if (.not. found .or. attribute /= transfer(address, attribute)) error stop 6
  call MPI_Win_get_attr(window, MPI_WIN_SIZE, attribute, found, error)
  if (.not. found .or. attribute /= bytes) error stop 7
  call MPI_Win_get_attr(window, MPI_WIN_DISP_UNIT, attribute, found, error)
  if (.not. found .or. attribute /= 4) error stop 8
  call MPI_Win_get_attr(window, MPI_WIN_CREATE_FLAVOR, attribute, found, error)
  if (.not. found .or. attribute /= MPI_WIN_FLAVOR_CREATE) error stop 9
  call MPI_Win_free(window, error)
  call MPI_Finalize(error)
end program
