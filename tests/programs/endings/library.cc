// Leaves a file by each of the ways that native code has to act at the exit.
#include <cstdio>
#include <cstdlib>
#include <fstream>

static std::ofstream stream;

__attribute__((destructor)) static void Unload() { std::ofstream("destructor") << "data"; }

extern "C" void Begin() {
  stream.open("static");
  stream << "data";
  std::fputs("data", std::fopen("stdio", "w"));
  std::atexit([] { std::printf("C exit handler"); });
}
