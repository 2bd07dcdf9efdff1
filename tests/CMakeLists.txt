find_package(GTest 1.12 REQUIRED)
if(NOT FERRY_SANITIZE)
  add_compile_options(-Og)
endif()

if(NOT FERRY_SANITIZE STREQUAL thread)
  add_executable(unit_tests unit/config_test.cpp unit/layout_test.cpp unit/report_test.cpp unit/settings_test.cpp unit/support_test.cpp)
  target_link_libraries(unit_tests PRIVATE ferry_layout ferry_report GTest::gtest_main)
  target_compile_definitions(unit_tests PRIVATE FERRY_SETTINGS_PAGE="${PROJECT_SOURCE_DIR}/docs/settings.md"
    FERRY_SAMPLE_CONFIG="${CMAKE_CURRENT_SOURCE_DIR}/tune/format-1.conf")
  target_include_directories(unit_tests PRIVATE "${PROJECT_SOURCE_DIR}/tools")
  add_test(NAME unit COMMAND unit_tests)
  set_tests_properties(unit PROPERTIES LABELS sanitize)
endif()

# Low thresholds and the smallest pools reach every route, and every limit, with short messages.
set(small FERRY_EAGER_LIMIT=1k FERRY_IPC_THRESHOLD=4k FERRY_IPC_THRESHOLD_SAME_GPU=16k
  FERRY_PINNED_THRESHOLD=8k FERRY_COLLECTIVE_THRESHOLD=1k FERRY_CHUNK_SIZE=4k FERRY_PINNED_POOL=1m FERRY_DEVICE_POOL=1m)

# Registers the tests that FILTER picks, once for each rank count. The time-out turns a hang into a
# failure. SANITIZE also runs them in the sanitizer build. ALONE is for those that need an idle machine.
function(ferry_mpi_test abi name)
  cmake_parse_arguments(PARSE_ARGV 2 test "SANITIZE;ALONE" "FILTER" "RANKS;SETTINGS;FLAGS")
  foreach(ranks IN LISTS test_RANKS)
    set(full_name ${abi}.${name}.${ranks})
    add_test(NAME ${full_name} COMMAND "${PROJECT_SOURCE_DIR}/tests/harness/job"
      "${PROJECT_SOURCE_DIR}/scripts/launch" "${PROJECT_BINARY_DIR}" ${abi} ${ranks}
      $<TARGET_FILE:mpi_tests-${abi}> --gtest_filter=${test_FILTER} ${test_FLAGS})
    set_tests_properties(${full_name} PROPERTIES
      ENVIRONMENT "${test_SETTINGS}" TIMEOUT 300 PROCESSORS ${ranks} RUN_SERIAL ${test_ALONE} SKIP_RETURN_CODE 77)
    if(test_SANITIZE)
      set_property(TEST ${full_name} APPEND PROPERTY LABELS sanitize)
    endif()
    if(test_ALONE)
      set_property(TEST ${full_name} APPEND PROPERTY LABELS alone)
    endif()
  endforeach()
endfunction()

# A library in fakes/ that stands in for something that the simulator lacks.
function(ferry_fake target source)
  add_library(${target} SHARED fakes/${source})
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET default)
  target_link_libraries(${target} PRIVATE ${ARGN})
endfunction()

file(GLOB mpi_test_sources CONFIGURE_DEPENDS harness/*.cpp mpi/*.cpp driver/*.cpp)
set(messages "Routes.*:Sends.*:Requests.*:Matching.*:Errors.*:GpuState.*:Streams.*:BusyStream.*")
set(harmless "Progress.*:HostTraffic.*:UserCode.*")
set(types "Datatypes.*:RandomTypes.*:Tiles.*")
set(collectives "Collectives.*:Arithmetic.*:Teamwork.*")
set(order "Communicators.*:Overtaking.*:HostCollectives.*:Ordering.*")
set(windows "Windows.*:WindowProgress.*:Atomics.*")

foreach(abi IN LISTS FERRY_ABIS)
  # The simulator lends the linker the driver's soname and symbols. It is not on the run-time path.
  add_executable(mpi_tests-${abi} ${mpi_test_sources})
  target_include_directories(mpi_tests-${abi} PRIVATE .)
  if(FERRY_SANITIZE MATCHES undefined) # it is the library that is under test, and this builds sooner
    target_compile_options(mpi_tests-${abi} PRIVATE -fno-sanitize=undefined)
  endif()
  target_link_libraries(mpi_tests-${abi} PRIVATE
    ferry-${abi} ferry_support ferry_mpi_${abi} ferry_cudart GTest::gtest
    "-L$<TARGET_FILE_DIR:ferry_simulator>" -l:libcuda.so.1)
  target_link_options(mpi_tests-${abi} PRIVATE LINKER:--no-as-needed)
  add_dependencies(mpi_tests-${abi} ferry_simulator)

  ferry_mpi_test(${abi} messages FILTER ${messages} RANKS 1 2 SETTINGS ${small} SANITIZE)
  ferry_mpi_test(${abi} messages FILTER ${messages} RANKS 3 4 SETTINGS ${small} FLAGS --spread)
  ferry_mpi_test(${abi} defaults FILTER ${messages}:${types}:${collectives} RANKS 2)
  ferry_mpi_test(${abi} types FILTER ${types} RANKS 1 2 SETTINGS ${small} SANITIZE)
  ferry_mpi_test(${abi} types FILTER ${types} RANKS 3 SETTINGS ${small} FLAGS --spread)
  ferry_mpi_test(${abi} collectives FILTER ${collectives} RANKS 1 2 SETTINGS ${small} SANITIZE)
  ferry_mpi_test(${abi} collectives FILTER ${collectives} RANKS 3 SETTINGS ${small})
  ferry_mpi_test(${abi} collectives FILTER ${collectives} RANKS 4 SETTINGS ${small} FLAGS --spread)
  ferry_mpi_test(${abi} collectives-by-node FILTER ${collectives} RANKS 3 SETTINGS ${small} FERRY_RANKS_PER_NODE=2)
  ferry_mpi_test(${abi} collectives-by-node-async FILTER ${collectives}:${order} RANKS 4
    SETTINGS ${small} FERRY_RANKS_PER_NODE=2 FERRY_ASYNC_PROGRESS=on)
  ferry_mpi_test(${abi} collectives-by-node FILTER ${collectives} RANKS 2 SETTINGS ${small} FERRY_RANKS_PER_NODE=1 SANITIZE)
  ferry_mpi_test(${abi} collectives-no-helper FILTER Collectives.*:Arithmetic.* RANKS 2 SETTINGS FERRY_HELPER_THREAD=off)
  ferry_mpi_test(${abi} windows FILTER ${windows} RANKS 1)
  ferry_mpi_test(${abi} windows FILTER ${windows} RANKS 2 SETTINGS ${small} SANITIZE)
  ferry_mpi_test(${abi} windows FILTER ${windows} RANKS 3 SETTINGS ${small} FERRY_RANKS_PER_NODE=2 FLAGS --spread)
  ferry_mpi_test(${abi} windows-polled FILTER WindowProgress.*:Windows.EveryKind*:Windows.AnExclusive* RANKS 2
    SETTINGS ${small} FERRY_RANKS_PER_NODE=1)
  ferry_mpi_test(${abi} windows-no-helper FILTER ${windows} RANKS 2 SETTINGS FERRY_HELPER_THREAD=off)
  ferry_mpi_test(${abi} threads FILTER Threads.*:Matching.* RANKS 2 SETTINGS ${small} FLAGS --threads --exact-sizes SANITIZE)
  ferry_mpi_test(${abi} files FILTER Files.* RANKS 1 SANITIZE)
  ferry_mpi_test(${abi} files FILTER SharedFiles.* RANKS 2 SANITIZE)
  ferry_mpi_test(${abi} bounds FILTER Bounds.*:WindowBounds.* RANKS 2 SETTINGS ${small} SANITIZE)
  ferry_mpi_test(${abi} bounds-nodes FILTER Bounds.*:WindowBounds.* RANKS 2 SETTINGS ${small} FERRY_RANKS_PER_NODE=1 SANITIZE)
  ferry_mpi_test(${abi} alone FILTER Alone.*:Mappings.* RANKS 2 FLAGS --exact-sizes ALONE)
  ferry_mpi_test(${abi} concurrent-idle FILTER Alone.* RANKS 2 SETTINGS FERRY_SIM_MPS=on FLAGS --exact-sizes)
  foreach(routes shared none)
    ferry_mpi_test(${abi} routes-${routes} FILTER ${messages}:${types} RANKS 2 SETTINGS ${small} FERRY_ROUTES=${routes})
  endforeach()
  ferry_mpi_test(${abi} nodes FILTER ${messages} RANKS 3 SETTINGS ${small} FERRY_RANKS_PER_NODE=2)
  ferry_mpi_test(${abi} nodes FILTER ${messages}:${types} RANKS 2 SETTINGS ${small} FERRY_RANKS_PER_NODE=1 SANITIZE)
  ferry_mpi_test(${abi} no-helper FILTER ${messages} RANKS 2 SETTINGS ${small} FERRY_HELPER_THREAD=off)
  ferry_mpi_test(${abi} file-chunks FILTER FileChunks.* RANKS 1 SETTINGS ${small} SANITIZE)
  ferry_mpi_test(${abi} file-chunks FILTER SharedFileChunks.* RANKS 2 3 SETTINGS ${small})
  ferry_mpi_test(${abi} window-chunks FILTER WindowChunks.* RANKS 2 SETTINGS ${small} SANITIZE)
  ferry_mpi_test(${abi} order FILTER ${order}:Reductions.* RANKS 2 SETTINGS ${small} SANITIZE)
  ferry_mpi_test(${abi} order FILTER ${order}:Reductions.* RANKS 3 SETTINGS ${small})
  ferry_mpi_test(${abi} order-by-node FILTER ${order} RANKS 3 SETTINGS ${small} FERRY_RANKS_PER_NODE=2)
  ferry_mpi_test(${abi} progress FILTER ${harmless}:Idle.* RANKS 2 SETTINGS ${small} SANITIZE)
  ferry_mpi_test(${abi} progress-nodes FILTER ${harmless} RANKS 2 SETTINGS ${small} FERRY_RANKS_PER_NODE=1)
  ferry_mpi_test(${abi} async FILTER ${harmless}:Sends.*:Requests.*:Windows.* RANKS 2
    SETTINGS ${small} FERRY_RANKS_PER_NODE=1 FERRY_ASYNC_PROGRESS=on SANITIZE)
  # Run these under MPS too. The simulator is slow, so only a long wait makes its routes certain.
  set(patient FERRY_SIM_MPS=on FERRY_KERNEL_WAIT=5s)
  ferry_mpi_test(${abi} concurrent FILTER Concurrent.*:RandomSteps.*:${messages}:${types} RANKS 2 SETTINGS ${small} ${patient} SANITIZE)
  ferry_mpi_test(${abi} concurrent-gpus FILTER Concurrent.*:${collectives}:${order}:${harmless} RANKS 2
    SETTINGS ${small} FERRY_SIM_DEVICES=2 FERRY_KERNEL_WAIT=5s FLAGS --spread)
  ferry_mpi_test(${abi} impatient FILTER Concurrent.*:Impatient.*:RandomSteps.*:${messages} RANKS 2 3
    SETTINGS ${small} FERRY_SIM_MPS=on FERRY_WAIT_LIMIT=2s ALONE) # they fill the GPU
  ferry_mpi_test(${abi} concurrent-threads FILTER Threads.*:Matching.*:RandomSteps.* RANKS 2 SETTINGS ${small} FERRY_SIM_MPS=on
    FERRY_KERNEL_WAIT=2ms FLAGS --threads SANITIZE)
  set(enqueued "Enqueued.*:Graphs.*:BesideCapture.*:RandomMix.*:MpixStreams.*")
  set(bounded ${small} FERRY_WAIT_LIMIT=4s)
  ferry_mpi_test(${abi} enqueued FILTER ${enqueued} RANKS 2 SETTINGS ${bounded} SANITIZE)
  if(abi STREQUAL openmpi) # MPICH buffers no send of a rank to itself
    ferry_mpi_test(${abi} enqueued FILTER ${enqueued} RANKS 1 SETTINGS ${bounded})
  endif()
  ferry_mpi_test(${abi} enqueued-concurrent FILTER ${enqueued} RANKS 2 SETTINGS ${bounded} FERRY_SIM_MPS=on FLAGS --threads SANITIZE)
  ferry_mpi_test(${abi} enqueued-gpus FILTER ${enqueued} RANKS 3 SETTINGS ${bounded} FERRY_SIM_DEVICES=3 FLAGS --spread)
  ferry_mpi_test(${abi} enqueued-nodes FILTER ${enqueued} RANKS 3 SETTINGS ${bounded} FERRY_RANKS_PER_NODE=2 FERRY_ASYNC_PROGRESS=on)
  ferry_mpi_test(${abi} enqueued-unthreaded FILTER RandomMix.*:Uncapturable.*:BesideCapture.* RANKS 2 SETTINGS ${bounded} FERRY_RANKS_PER_NODE=1)
  foreach(level funneled serialized multiple)
    ferry_mpi_test(${abi} level-${level} FILTER HostTraffic.*:UserCode.*:Matching.* RANKS 2
      SETTINGS ${small} TEST_THREAD_LEVEL=${level})
  endforeach()
  ferry_mpi_test(${abi} reductions FILTER Reductions.* RANKS 3 SETTINGS ${small} FERRY_RANKS_PER_NODE=1)
  ferry_mpi_test(${abi} reductions-by-node FILTER Reductions.* RANKS 5 SETTINGS ${small} FERRY_RANKS_PER_NODE=2)
  if(FERRY_SANITIZE)
    continue()
  endif()

  ferry_mpi_test(${abi} host-memory FILTER HostMemory.*:NoMemory.* RANKS 2 SETTINGS ${small})
  ferry_mpi_test(${abi} host-memory-no-helper FILTER HostMemory.Allreduce:HostMemory.Bcast:NoMemory.ANonblocking* RANKS 2
    SETTINGS ${small} FERRY_HELPER_THREAD=off)
  ferry_mpi_test(${abi} large-chunks FILTER Routes.MessagesOfManyChunks:Errors.*:Datatypes.* RANKS 2 SETTINGS FERRY_RANKS_PER_NODE=1)
  foreach(per_node 0 1)
    ferry_mpi_test(${abi} flood-${per_node} FILTER Flood.* RANKS 2 SETTINGS ${small} FERRY_RANKS_PER_NODE=${per_node} ALONE)
  endforeach()
  ferry_fake(fake_aware_${abi} aware_mpi.cpp ferry_mpi_headers_${abi} ferry_cuda_headers ${CMAKE_DL_LIBS})
  set(aware FERRY_SIM_DEVICES=2 FERRY_NATIVE=on LD_PRELOAD=$<TARGET_FILE:fake_aware_${abi}>)
  ferry_mpi_test(${abi} native-reset FILTER GpuState.TheGpuMayBeReset RANKS 2
    SETTINGS ${small} ${aware} FERRY_RANKS_PER_NODE=1 FLAGS --aware-mpi)
  set(natively ${messages}:${types}:${collectives}-GpuState.TheGpuMayBeReset)
  ferry_mpi_test(${abi} native FILTER ${natively} RANKS 2 SETTINGS ${small} ${aware} FERRY_RANKS_PER_NODE=1 FLAGS --aware-mpi)
  ferry_mpi_test(${abi} blocking-natively FILTER NativeBlocking.* RANKS 3
    SETTINGS ${small} ${aware} FERRY_SIM_MPS=on FERRY_RANKS_PER_NODE=2 FLAGS --aware-mpi)
  ferry_mpi_test(${abi} failing-natively FILTER NativeFailure.* RANKS 3
    SETTINGS ${small} ${aware} FERRY_RANKS_PER_NODE=2 FERRY_SIM_FAIL=cuStreamQuery FLAGS --aware-mpi --only-rank-0-fails)
  # A slab of the smallest pool can take the place of a freed buffer that the peer still has mapped, and lose `ipc`.
  ferry_mpi_test(${abi} native FILTER ${natively} RANKS 3
    SETTINGS ${small} FERRY_DEVICE_POOL=8m ${aware} FERRY_RANKS_PER_NODE=2 FLAGS --aware-mpi)

  ferry_fake(fake_profiler_${abi} profiler.cpp ferry_mpi_${abi})
  foreach(program lifetime mixed reported uneven)
    add_executable(${program}-${abi} command/${program}.cpp)
    target_link_libraries(${program}-${abi} PRIVATE ferry_mpi_${abi} ferry_cudart ${CMAKE_DL_LIBS})
  endforeach()
  foreach(script command cluster coverage)
    add_test(NAME ${abi}.${script} COMMAND Python3::Interpreter -B
      "${CMAKE_CURRENT_SOURCE_DIR}/command/${script}_test.py" "${PROJECT_BINARY_DIR}" ${abi})
    set_tests_properties(${abi}.${script} PROPERTIES TIMEOUT 600 PROCESSORS 2 SKIP_RETURN_CODE 77 ENVIRONMENT
      "CUDART=${FERRY_CUDART};MPIFORT=${FERRY_${abi}_FORTRAN}")
  endforeach()
endforeach()

include(differential.cmake)

# These do not depend on the MPI.
list(GET FERRY_ABIS 0 abi)
if(NOT FERRY_SANITIZE)
  add_test(NAME ${abi}.tile-send COMMAND "${PROJECT_SOURCE_DIR}/scripts/launch" "${PROJECT_BINARY_DIR}" ${abi} 4 $<TARGET_FILE:tile-send>)
  set_tests_properties(${abi}.tile-send PROPERTIES TIMEOUT 100 PROCESSORS 4)
  ferry_fake(fake_closed_proc closed_proc.cpp)
  ferry_mpi_test(${abi} closed-proc FILTER Routes.Every* RANKS 2 SETTINGS ${small} LD_PRELOAD=$<TARGET_FILE:fake_closed_proc>)
  ferry_fake(uct_cuda_fake ucx.cpp)
  foreach(cause Misses Reset)
    ferry_mpi_test(${abi} ucx-cache-${cause} FILTER UcxCache.*${cause}* RANKS 2 SETTINGS FERRY_SIM_DEVICES=2 FERRY_NATIVE=on
      FERRY_RANKS_PER_NODE=1 LD_PRELOAD=$<TARGET_FILE:fake_aware_${abi}>:$<TARGET_FILE:uct_cuda_fake>)
  endforeach()
  ferry_fake(fake_nvtx nvtx.cpp ferry_cuda_headers)
  add_test(NAME ${abi}.report COMMAND Python3::Interpreter -B
    "${CMAKE_CURRENT_SOURCE_DIR}/command/report_test.py" "${PROJECT_BINARY_DIR}" ${abi})
  set_tests_properties(${abi}.report PROPERTIES TIMEOUT 300 PROCESSORS 2 SKIP_RETURN_CODE 77)
endif()
foreach(stream none per-thread)
  ferry_mpi_test(${abi} stream-${stream} FILTER Streams.TheSetting* RANKS 2 SETTINGS ${small} FERRY_STREAM=${stream})
endforeach()
ferry_mpi_test(${abi} time-sliced FILTER TimeSliced.*:RandomSteps.* RANKS 2)
ferry_mpi_test(${abi} mailboxes FILTER Mailboxes.* RANKS 8 SETTINGS ${patient})
ferry_mpi_test(${abi} no-peer-access FILTER NoPeerAccess.* RANKS 2 SETTINGS ${small} FERRY_SIM_DEVICES=2 FERRY_SIM_PEER_ACCESS=off FLAGS --spread)
ferry_mpi_test(${abi} sharing FILTER Sharing.* RANKS 2 SANITIZE)
ferry_mpi_test(${abi} sharing-gpus FILTER Sharing.*:TwoGpus.* RANKS 2 SETTINGS FERRY_SIM_DEVICES=2 FLAGS --spread)
ferry_mpi_test(${abi} full-gpu FILTER FullGpu.* RANKS 2 SETTINGS ${small} SANITIZE)
ferry_mpi_test(${abi} driver FILTER Driver.* RANKS 2 FLAGS --exact-sizes ALONE SANITIZE)
ferry_mpi_test(${abi} driver-waits FILTER DriverWaits.* RANKS 2 SETTINGS ${small} FLAGS --threads)
ferry_mpi_test(${abi} soak FILTER Soak.* RANKS 4 SETTINGS ${small} FLAGS --threads --exact-sizes ALONE)
foreach(setting ROUTES=ipc ROUTES=shared ROUTES=none RANKS_PER_NODE=1)
  ferry_mpi_test(${abi} huge-${setting} FILTER Huge.* RANKS 2 SETTINGS FERRY_${setting})
endforeach()
foreach(call cuStreamCreateWithPriority cuIpcGetMemHandle cuIpcOpenMemHandle cuMemAlloc cuMemHostRegister cuModuleLoadData cuStreamWriteValue64)
  ferry_mpi_test(${abi} without-${call} FILTER Fallback.*:Collectives.MoveD*:Collectives.Reduce:Windows.PutAndGetGo*:Atomics.AStrided* RANKS 2 SETTINGS ${small} FERRY_SIM_FAIL=${call} SANITIZE)
endforeach()
ferry_mpi_test(${abi} without-cuIpcCloseMemHandle FILTER Unmapping.* RANKS 2 SETTINGS ${small} FERRY_SIM_FAIL=cuIpcCloseMemHandle SANITIZE)

if(openmpi IN_LIST FERRY_ABIS)
  if(NOT FERRY_SANITIZE) # MPICH spins as it waits, and so is too slow for these on a few cores
    ferry_mpi_test(openmpi many-ranks FILTER Collectives.Reduce:Collectives.BetweenTwoGroups:Routes.Every* RANKS 16
      SETTINGS ${small} FERRY_RANKS_PER_NODE=4 FERRY_SIM_DEVICES=4 FLAGS --spread)
  endif()
  ferry_mpi_test(openmpi windows-all-served FILTER ${windows} RANKS 2 SETTINGS ${small} OMPI_MCA_osc=sm)
  # It refuses MPI_THREAD_MULTIPLE, and its own MPI_Get_accumulate corrupts the heap, given a strided target.
  ferry_mpi_test(openmpi windows-pt2pt FILTER ${windows}-Atomics.EveryWay* RANKS 2 SETTINGS ${small} FERRY_RANKS_PER_NODE=1
    OMPI_MCA_osc=^rdma,ucx,sm TEST_THREAD_LEVEL=single)
endif()

ferry_mpi_test(${abi} nccl FILTER Nccl.* RANKS 2 FLAGS --nccl)
ferry_mpi_test(${abi} nccl-nodes FILTER Nccl.RunsOn*:Nccl.IsCap* RANKS 2 SETTINGS FERRY_RANKS_PER_NODE=1 FLAGS --nccl)
ferry_fake(fake_no_memfd no_memfd.cpp)
ferry_fake(fake_nccl nccl.cpp ferry_mpi_${abi} ferry_cudart)
set_target_properties(fake_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2 LIBRARY_OUTPUT_DIRECTORY fake)
set(with_fake_nccl FERRY_SIM_DEVICES=2 "LD_LIBRARY_PATH=${CMAKE_CURRENT_BINARY_DIR}/fake:$ENV{LD_LIBRARY_PATH}")
# It calls the host MPI on the thread that Ferry keeps for NCCL.
ferry_mpi_test(${abi} fake-nccl FILTER Nccl.*:FakeNccl.* RANKS 2 3 SETTINGS ${with_fake_nccl} FERRY_NCCL=on FLAGS --threads SANITIZE)
ferry_mpi_test(${abi} fake-nccl-nodes FILTER Nccl.RunsOn*:Nccl.IsCap* RANKS 2
  SETTINGS ${with_fake_nccl} FERRY_NCCL=on FERRY_RANKS_PER_NODE=1 FLAGS --threads)
ferry_mpi_test(${abi} auto-nccl FILTER AutoNccl.* RANKS 2 3 SETTINGS ${with_fake_nccl} FERRY_NCCL=auto FLAGS --threads --spread)
include(foreign.cmake)
if(NOT FERRY_SANITIZE)
  add_subdirectory(hip)
endif()
