! Sums GPU memory in place, and makes a window of it. It returns 0 if the window has the right size.
integer(c_int) function sum_ints(ints, n) bind(c)
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
  integer(c_int), value :: n
  integer(c_int) :: ints(n)
  integer(MPI_ADDRESS_KIND) :: bytes, attribute
  type(MPI_Win) :: window
  logical :: found

  call MPI_Allreduce(MPI_IN_PLACE, ints, n, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
  bytes = 4 * n
  call MPI_Win_create(ints, bytes, 4, MPI_INFO_NULL, MPI_COMM_WORLD, window)
  call MPI_Win_get_attr(window, MPI_WIN_SIZE, attribute, found)
  call MPI_Win_free(window)
  sum_ints = merge(0, 1, found .and. attribute == bytes)
end function
