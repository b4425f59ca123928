# Sets PJRT_INCLUDE_DIR to the directory of pjrt_c_api.h, unless the caller has named one.
set(PJRT_INCLUDE_DIR "$ENV{PJRT_INCLUDE_DIR}" CACHE PATH "The directory that holds pjrt_c_api.h")

if(NOT PJRT_INCLUDE_DIR)
  find_package(Python COMPONENTS Interpreter)
  if(Python_FOUND)
    execute_process(
      COMMAND "${Python_EXECUTABLE}" -c
              "import xla_plugins.xla_cpu_pjrt as p; print(p.__path__[0] + '/include', end='')"
      OUTPUT_VARIABLE PJRT_INCLUDE_DIR ERROR_QUIET)
  endif()
endif()

if(NOT EXISTS "${PJRT_INCLUDE_DIR}/pjrt_c_api.h")
  message(FATAL_ERROR "Cannot find pjrt_c_api.h. Run `pip install xla-cpu-pjrt`, or pass "
                      "-DPJRT_INCLUDE_DIR=<the directory that holds it>.")
endif()
