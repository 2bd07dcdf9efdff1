! Passes GPU arrays round a ring and sums them, from Fortran. The device memory reaches MPI through
! C interoperability, as it does from CUDA Fortran or an OpenACC host_data region.
program ring
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none

  interface
    integer(c_int) function cudaMalloc(address, bytes) bind(c, name='cudaMalloc')
      import
      type(c_ptr) :: address
      integer(c_size_t), value :: bytes
    end function
    integer(c_int) function cudaMemcpy(to, from, bytes, direction) bind(c, name='cudaMemcpy')
      import
      type(*) :: to(*), from(*)
      integer(c_size_t), value :: bytes
      integer(c_int), value :: direction
    end function
  end interface

  integer, parameter :: n = 100000, any_direction = 4
  integer(c_size_t), parameter :: bytes = 8 * n
  real(c_double), pointer, contiguous, asynchronous :: mine(:), theirs(:)
  real(c_double), allocatable :: on_host(:)
  type(MPI_Request) :: requests(2)
  integer :: rank, ranks

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  mine => on_gpu()
  theirs => on_gpu()
  allocate(on_host(n), source=real(rank + 1, c_double))
  if (cudaMemcpy(mine, on_host, bytes, any_direction) /= 0) error stop 'cannot copy to the GPU'

  call MPI_Irecv(theirs, n, MPI_DOUBLE_PRECISION, modulo(rank - 1, ranks), 0, MPI_COMM_WORLD, requests(1))
  call MPI_Isend(mine, n, MPI_DOUBLE_PRECISION, modulo(rank + 1, ranks), 0, MPI_COMM_WORLD, requests(2))
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
  call MPI_Allreduce(MPI_IN_PLACE, theirs, n, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD)

  if (cudaMemcpy(on_host, theirs, bytes, any_direction) /= 0) error stop 'cannot copy from the GPU'
  if (any(nint(on_host) /= ranks * (ranks + 1) / 2)) error stop 'the sum is wrong'
  if (rank == 0) print '(a)', 'The sum is right.'
  call MPI_Finalize()

contains

  function on_gpu() result(array)
    real(c_double), pointer, contiguous :: array(:)
    type(c_ptr) :: address
    if (cudaMalloc(address, bytes) /= 0) error stop 'cannot allocate GPU memory'
    call c_f_pointer(address, array, [n])
  end function

end program
