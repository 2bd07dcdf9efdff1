! MPI's special constants with GPU memory, through the binding that MPIF_H or USE_MPI picks.
program bindings
  use, intrinsic :: iso_c_binding
#ifdef USE_MPI
  use mpi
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
  integer(MPI_ADDRESS_KIND) :: place(1)
  type(c_ptr) :: address
  integer :: rank, request, absolute, count, error, status(MPI_STATUS_SIZE)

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
  call MPI_Finalize(error)
end program
