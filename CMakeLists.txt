cmake_minimum_required(VERSION 3.18...4.1)
project(pjrt_bridge VERSION 0.1.0 LANGUAGES CXX)

option(PJRT_BRIDGE_TESTS "Build the C++ tests" OFF)
option(PJRT_BRIDGE_WERROR "Treat warnings as errors" OFF)
set(PJRT_BRIDGE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
add_compile_options(-Wall -Wextra $<$<BOOL:${PJRT_BRIDGE_WERROR}>:-Werror>)
add_compile_definitions(PJRT_BRIDGE_VERSION="${PROJECT_VERSION}")
if(PJRT_BRIDGE_SANITIZE)
  add_compile_options(-fsanitize=${PJRT_BRIDGE_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${PJRT_BRIDGE_SANITIZE})
endif()

if(SKBUILD)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  set(CMAKE_INSTALL_LIBDIR lib) # The module's rpath and --cmake-dir rely on it.
endif()
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
include(cmake/PjrtHeader.cmake)
find_package(Threads REQUIRED)

# The core is only ever shared: a static copy would give a process two runtimes.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS
     csrc/base/*.cc csrc/discovery/*.cc csrc/job/*.cc csrc/pjrt/*.cc csrc/runtime/*.cc)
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
  PRIVATE csrc)
target_include_directories(core SYSTEM PRIVATE ${PJRT_INCLUDE_DIR})
target_precompile_headers(core PRIVATE
  <algorithm> <atomic> <filesystem> <functional> <map> <memory> <optional> <string> <variant> <vector>)
target_link_libraries(core PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(core PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/csrc/exports.map LINKER:-Bsymbolic-functions)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/pjrt_bridge)
install(TARGETS core EXPORT core LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} NAMELINK_SKIP)
install(DIRECTORY csrc/include/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT core NAMESPACE pjrt_bridge:: FILE pjrt_bridgeConfig.cmake DESTINATION ${package_directory})
write_basic_package_version_file(pjrt_bridgeConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/pjrt_bridgeConfigVersion.cmake DESTINATION ${package_directory})

if(SKBUILD)
  find_package(pybind11 CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS csrc/bindings/*.cc)
  pybind11_add_module(native NO_EXTRAS ${binding_sources})
  target_include_directories(native PRIVATE csrc)
  target_precompile_headers(native PRIVATE <pybind11/pybind11.h> <pybind11/stl.h>)
  target_link_libraries(native PRIVATE core)
  target_link_options(native PRIVATE
    LINKER:--version-script=${PROJECT_SOURCE_DIR}/csrc/bindings/exports.map)
  set_target_properties(native PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
  install(TARGETS native LIBRARY DESTINATION .)
endif()

if(PJRT_BRIDGE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
