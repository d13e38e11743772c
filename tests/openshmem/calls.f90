! Each kind of argument that the module passes. It needs 2 PEs.
program calls
  use shmem
  implicit none
  integer(c_int), save, target :: word = 0, words(2, 2) = 0
  integer(c_int64_t), save, target :: signal = 0
  integer(c_int) :: me, provided, values(4) = [1, 2, 3, 4], seen
  type(shmem_team_t) :: team
  type(shmem_ctx_t) :: context
  type(c_ptr) :: block
  character(SHMEM_MAX_NAME_LEN) :: name

  call expect(shmem_init_thread(SHMEM_THREAD_MULTIPLE, provided) == 0)
  call expect(provided == SHMEM_THREAD_MULTIPLE)
  call oxshmem_marker_push("calls" // c_null_char)
  me = shmem_my_pe()
  call shmem_info_get_name(name)
  call expect(name(:index(name, c_null_char) - 1) == SHMEM_VENDOR_STRING)
  call expect(shmem_team_split_strided(SHMEM_TEAM_WORLD, 1, -1, 2, config_mask=0_c_long, new_team=team) == 0)
  call expect(shmem_team_my_pe(team) == 1 - me)
  call expect(shmem_team_create_ctx(team, SHMEM_CTX_PRIVATE, context) == 0)
  call shmem_ctx_int_put(context, words, values, 4_c_size_t, me)
  call shmem_ctx_fence(context)
  call shmem_ctx_signal_set(context, signal, 5_c_int64_t, me)
  call expect(shmem_signal_wait_until(signal, SHMEM_CMP_NE, 0_c_int64_t) == 5)
  call expect(shmem_int_test_all_vector(words, 4_c_size_t, cmp=SHMEM_CMP_EQ, wanted=values) == 1)
  seen = shmem_int_atomic_fetch_add(word, 10 + me, 0)
  call shmem_barrier_all()
  call shmem_signal_op_add(signal, 1_c_int64_t, me)
  call shmem_quiet()
  call expect(shmem_int_g(word, 0) == 21)
  call expect(shmem_int_g(words(1, 2), 1) == 3)
  call expect(shmem_signal_fetch(signal) == 6)
  block = shmem_malloc(8_c_size_t)
  call expect(c_associated(block))
  call shmem_free(block)
  call oxshmem_marker_pop()
  call shmem_finalize()
  print "(a)", "passed"

contains

  subroutine expect(holds)
    logical, intent(in) :: holds
    if (.not. holds) error stop "an expectation is false"
  end subroutine
end program
