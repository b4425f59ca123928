// The machine that the stand-ins pretend to drive. Its GPUs are those of hosts.py's `gpus()`.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

inline int Setting(const char* variable, int fallback) {
  const char* text = std::getenv(variable);
  return text == nullptr ? fallback : std::atoi(text);
}

inline int GpuCount() { return Setting("STAND_IN_GPUS", 4); }
// The driver's major version, such as 580, and the newest CUDA that it runs, such as 13000.
inline int DriverRelease() { return Setting("STAND_IN_RELEASE", 580); }
inline int NewestCuda() { return DriverRelease() >= 580 ? 13000 : 12040; }

// Appends "PID EVENT GPU" to the file STAND_IN_LOG.
inline void Log(const char* event, int gpu) {
  const char* path = std::getenv("STAND_IN_LOG");
  if (path == nullptr) return;
  int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
  dprintf(file, "%d %s %d\n", getpid(), event, gpu);
  close(file);
}

inline void WriteBusId(int gpu, char* text, size_t size) {
  std::snprintf(text, size, "0000:%02X:00.0", gpu);
}
