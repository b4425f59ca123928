// Usage: tpu_topology LIBTPU PROGRAM TOPOLOGY...
// Prints each topology's number of devices, then compiles PROGRAM for the last. Needs no chip.
#include <pjrt_bridge/plugin.h>
#include <pjrt_c_api.h>

#include <cstring>
#include <iostream>

#define CALL(Function, args)                                                             \
  args.struct_size = Function##_Args_STRUCT_SIZE;                                        \
  if (PJRT_Error* error = api->Function(&args)) {                                        \
    PJRT_Error_Message_Args text{PJRT_Error_Message_Args_STRUCT_SIZE, {}, error, {}, 0}; \
    api->PJRT_Error_Message(&text);                                                      \
    std::cerr << std::string(text.message, text.message_size) << "\n";                   \
    return 1;                                                                            \
  }

int main(int argc, char** argv) {
  auto plugin = pjrt_bridge::Plugin::Load(argv[1]);
  if (!plugin.ok()) {
    std::cerr << plugin.status() << "\n";
    return 1;
  }
  const PJRT_Api* api = (*plugin)->api();
  PJRT_TopologyDescription_Create_Args create = {};
  for (int index = 3; index < argc; ++index) {
    create.topology_name = argv[index];
    create.topology_name_size = std::strlen(argv[index]);
    CALL(PJRT_TopologyDescription_Create, create);
    PJRT_TopologyDescription_GetDeviceDescriptions_Args devices = {};
    devices.topology = create.topology;
    CALL(PJRT_TopologyDescription_GetDeviceDescriptions, devices);
    std::cout << "devices " << argv[index] << " " << devices.num_descriptions << std::endl;
  }

  PJRT_Program program{PJRT_Program_STRUCT_SIZE, nullptr, argv[2], std::strlen(argv[2]), "mlir", 4};
  const char one_replica[] = "\x1a\x0f\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x20\x01\x28\x01";
  PJRT_Compile_Args compile = {};
  compile.topology = create.topology;
  compile.program = &program;
  compile.compile_options = one_replica;
  compile.compile_options_size = sizeof one_replica - 1;
  CALL(PJRT_Compile, compile);
  std::cout << "compiled" << std::endl;
}
