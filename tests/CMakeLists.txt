find_package(Boost CONFIG REQUIRED COMPONENTS unit_test_framework)

add_library(fake_plugin MODULE fake_plugin/fake_plugin.cc)
target_include_directories(fake_plugin SYSTEM PRIVATE ${PJRT_INCLUDE_DIR})

# A program a topic, since each process has one runtime.
foreach(topic status discovery runtime concurrency exchange)
  add_executable(${topic}_test cpp/${topic}_test.cc)
  target_link_libraries(${topic}_test PRIVATE core Boost::unit_test_framework Threads::Threads)
  target_compile_definitions(${topic}_test PRIVATE
    BOOST_TEST_MODULE=${topic}
    FAKE_PLUGIN="$<TARGET_FILE:fake_plugin>"
    CPU_PLUGIN="${PJRT_INCLUDE_DIR}/../xla_cpu_pjrt.so")
  add_dependencies(${topic}_test fake_plugin)
  add_test(NAME ${topic} COMMAND ${topic}_test --catch_system_errors=no)
endforeach()

get_filename_component(cpu_plugins "${PJRT_INCLUDE_DIR}/../.." ABSOLUTE)
add_test(NAME plain_install COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/embed/plain_install.sh
  ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR}
  "${PJRT_BRIDGE_SANITIZE}" ${cpu_plugins})

get_directory_property(tests TESTS)
set_tests_properties(${tests} PROPERTIES TIMEOUT 300 ENVIRONMENT
  "LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/cpp/plugin_leaks.txt")
