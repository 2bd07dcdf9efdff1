! The module `ferry`: a message comes after the work on a stream that is followed, or enqueued on.
program streams
  use, intrinsic :: iso_c_binding
  use mpi_f08
  use ferry
  implicit none

  interface
    integer(c_int) function cudaMalloc(address, bytes) bind(c, name='cudaMalloc')
      import
      type(c_ptr) :: address
      integer(c_size_t), value :: bytes
    end function
    integer(c_int) function cudaStreamCreateWithFlags(stream, flags) bind(c, name='cudaStreamCreateWithFlags')
      import
      integer(c_intptr_t) :: stream
      integer(c_int), value :: flags
    end function
    integer(c_int) function cudaMemsetAsync(address, byte, bytes, stream) bind(c, name='cudaMemsetAsync')
      import
      type(c_ptr), value :: address
      integer(c_int), value :: byte
      integer(c_size_t), value :: bytes
      integer(c_intptr_t), value :: stream
    end function
  end interface

  integer, parameter :: n = 4 * 1024 * 1024, non_blocking = 1
  type(c_ptr) :: address
  integer(c_intptr_t) :: stream
  integer :: rank
  character(len=32) :: padded = 'pinned_bytes'

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  if (cudaMalloc(address, int(n, c_size_t)) /= 0) error stop 'cannot allocate GPU memory'
  if (cudaStreamCreateWithFlags(stream, non_blocking) /= 0) error stop 'cannot create a stream'

  if (ferry_enqueue_on(stream) /= FERRY_NO_STREAM) error stop 'a stream was enqueued on at first'
  call fill_and_swap(1)
  if (ferry_enqueue_on(FERRY_NO_STREAM) /= stream) error stop 'the stream was not enqueued on'

  if (ferry_follow_stream(stream) /= 0) error stop 'the default stream was not followed at first'
  call fill_and_swap(5)
  if (ferry_follow_stream(0_c_intptr_t) /= stream) error stop 'the stream was not followed'

  if (ferry_counter(padded) < 0) error stop 'a counter is missing'
  if (ferry_counter('pinned') /= -1) error stop 'a part of a name is a counter'
  call MPI_Finalize()

contains

  subroutine fill_and_swap(byte)
    integer, intent(in) :: byte
    integer(c_int8_t), pointer, contiguous :: on_gpu(:)
    integer(c_int8_t), allocatable :: on_host(:)
    call c_f_pointer(address, on_gpu, [n])
    allocate(on_host(n))
    if (cudaMemsetAsync(address, byte + rank, int(n, c_size_t), stream) /= 0) error stop 'cannot fill'
    call MPI_Sendrecv(on_gpu, n, MPI_BYTE, 1 - rank, 0, on_host, n, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &
                      MPI_STATUS_IGNORE)
    if (any(on_host /= byte + 1 - rank)) error stop 'the message did not wait for the stream'
  end subroutine

end program
