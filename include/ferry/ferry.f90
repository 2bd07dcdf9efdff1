! The streams and counters of ferry.h, for Fortran. Compile this file with your own, and link Ferry.
!
! A stream is an integer of kind c_intptr_t, as in CUDA Fortran and OpenACC. For a type(c_ptr), pass
! transfer(stream, FERRY_NO_STREAM).
module ferry
  use, intrinsic :: iso_c_binding, only: c_char, c_intptr_t, c_long_long, c_null_char
  implicit none
  private
  public :: FERRY_NO_STREAM, ferry_enqueue_on, ferry_follow_stream, ferry_counter

  integer(c_intptr_t), parameter :: FERRY_NO_STREAM = -1

  interface
    function ferry_enqueue_on(stream) result(before) bind(c, name='ferry_enqueue_on')
      import :: c_intptr_t
      integer(c_intptr_t), value :: stream
      integer(c_intptr_t) :: before
    end function

    function ferry_follow_stream(stream) result(before) bind(c, name='ferry_follow_stream')
      import :: c_intptr_t
      integer(c_intptr_t), value :: stream
      integer(c_intptr_t) :: before
    end function

    function counter_in_c(name) result(total) bind(c, name='ferry_counter')
      import :: c_char, c_long_long
      character(kind=c_char), intent(in) :: name(*)
      integer(c_long_long) :: total
    end function
  end interface

contains

  ! Blanks at the end of the name do not count.
  function ferry_counter(name) result(total)
    character(kind=c_char, len=*), intent(in) :: name
    integer(c_long_long) :: total
    total = counter_in_c(trim(name) // c_null_char)
  end function

end module
