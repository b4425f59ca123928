// A program that links the core and embeds Python. Its argument is Python code to run.
#include <Python.h>
#include <pjrt_bridge/runtime.h>

#include <iostream>

int main(int, char** argv) {
  pjrt_bridge::InitOptions options;
  options.accelerator = "cpu";
  options.devices = "3";
  if (!pjrt_bridge::Initialize(options).ok()) return 1;
  Py_Initialize();
  if (PyRun_SimpleString(argv[1]) != 0 || Py_FinalizeEx() != 0) return 1;
  std::cout << "C++ sees world size " << *pjrt_bridge::WorldSize() << "\n";
}
