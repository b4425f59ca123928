# In a directory of its own, the core's objects outlive a change of Python in one build tree.

# The core is only ever shared: a static copy would give a process two runtimes.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS base/*.cc discovery/*.cc job/*.cc pjrt/*.cc runtime/*.cc)
add_library(core SHARED ${core_sources})
add_library(pjrt_bridge::core ALIAS core)
set_target_properties(core PROPERTIES
  OUTPUT_NAME pjrt_bridge
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LINK_DEPENDS ${PROJECT_SOURCE_DIR}/csrc/exports.map)
target_compile_features(core PUBLIC cxx_std_17)
target_include_directories(core
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/csrc/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE .)
target_include_directories(core SYSTEM PRIVATE ${PJRT_INCLUDE_DIR})
target_precompile_headers(core PRIVATE
  <algorithm> <atomic> <filesystem> <functional> <map> <memory> <optional> <string> <variant> <vector>)
target_link_libraries(core PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# GCC 8, which is RHEL 8's, keeps std::filesystem in a library of its own.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 9.1)
  target_link_libraries(core PRIVATE stdc++fs)
endif()
target_link_options(core PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/csrc/exports.map LINKER:-Bsymbolic-functions)

install(TARGETS core EXPORT core LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} NAMELINK_SKIP)
