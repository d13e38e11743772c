! Heat on a square plate with one hot edge, by Jacobi's method. Each PE has a band of columns, which
! its OpenMP threads share, and puts its outer columns to its neighbours with a signal.
!
!   oshfort -O2 -fopenmp jacobi.f90 -o jacobi
!   oshrun -n 4 --trace jacobi.pftrace ./jacobi [SIZE [ITERATIONS]]
program jacobi
  use shmem
  implicit none

  ! Variables that are saved are symmetric. `target` tells the compiler that others may write them.
  integer(c_int64_t), save, target :: arrived(2) = 0
  real(c_double), save, target :: own_change, change
  real(c_double), pointer, contiguous :: plate(:, :, :), all_sums(:), sums(:)
  integer :: n, iterations, me, pes, columns, step, now, next, j, status

  call shmem_init()
  me = shmem_my_pe()
  pes = shmem_n_pes()
  n = argument(1, 512)
  iterations = argument(2, 200)
  if (n < pes) error stop "jacobi: the size is less than the number of PEs"
  columns = columns_of(me)

  ! Two copies of the band, each with a border. All PEs allocate what the widest one needs.
  plate(0:n + 1, 0:columns_of(0) + 1, 0:1) => zeros(2_c_size_t * (n + 2) * (columns_of(0) + 2))
  sums => zeros(int(columns_of(0), c_size_t))
  all_sums => zeros(int(n, c_size_t))
  plate(0, :, :) = 1
  call shmem_barrier_all()

  now = 0
  do step = 1, iterations
    next = 1 - now
    own_change = sweep(plate(:, :, now), plate(:, :, next))
    ! Without the fence, this step's signals could overtake the last one's.
    call shmem_fence()
    ! A neighbour has finished with that border, since it has sent what this sweep used.
    if (me > 0) call send(1, me - 1, columns_of(me - 1) + 1, 2)
    if (me < pes - 1) call send(columns, me + 1, 0, 1)
    if (me > 0) call shmem_int64_wait_until(arrived(1), SHMEM_CMP_GE, int(step, c_int64_t))
    if (me < pes - 1) call shmem_int64_wait_until(arrived(2), SHMEM_CMP_GE, int(step, c_int64_t))
    now = next
  end do

  ! The columns are added up in one order, so any number of PEs and threads gives the same bits.
  sums(1:columns) = [(sum(plate(1:n, j, now)), j = 1, columns)]
  status = shmem_double_collect(SHMEM_TEAM_WORLD, all_sums, sums, int(columns, c_size_t))
  status = shmem_double_max_reduce(SHMEM_TEAM_WORLD, change, own_change, 1_c_size_t)
  if (me == 0) print '("sum", es24.16, ", last change", es24.16)', sum(all_sums), change
  call shmem_finalize()

contains

  integer function argument(position, otherwise)
    integer, intent(in) :: position, otherwise
    character(32) :: text
    integer :: failed
    argument = otherwise
    if (command_argument_count() < position) return
    call get_command_argument(position, text)
    read (text, *, iostat=failed) argument
    if (failed /= 0 .or. argument < 1) error stop "jacobi: give SIZE and ITERATIONS as numbers from 1 up"
  end function

  integer function columns_of(pe)
    integer, intent(in) :: pe
    columns_of = (n + pes - 1 - pe) / pes
  end function

  function zeros(count)
    integer(c_size_t), intent(in) :: count
    real(c_double), pointer, contiguous :: zeros(:)
    type(c_ptr) :: memory
    memory = shmem_calloc(count, c_sizeof(change))
    if (.not. c_associated(memory)) error stop "jacobi: the heap is full: raise SHMEM_SYMMETRIC_SIZE"
    call c_f_pointer(memory, zeros, [count])
  end function

  ! Gives the largest change of any point.
  real(c_double) function sweep(old, new) result(largest)
    real(c_double), intent(in) :: old(0:, 0:)
    real(c_double), intent(inout) :: new(0:, 0:)
    integer :: i, j
    largest = 0
    !$omp parallel do private(i) reduction(max: largest)
    do j = 1, columns
      do i = 1, n
        new(i, j) = ((old(i - 1, j) + old(i + 1, j)) + (old(i, j - 1) + old(i, j + 1))) / 4
        largest = max(largest, abs(new(i, j) - old(i, j)))
      end do
    end do
  end function

  subroutine send(column, pe, border, side)
    integer, intent(in) :: column, pe, border, side
    call shmem_double_put_signal(plate(1, border, next), plate(1, column, next), int(n, c_size_t), &
                                 arrived(side), int(step, c_int64_t), SHMEM_SIGNAL_SET, pe)
  end subroutine
end program
