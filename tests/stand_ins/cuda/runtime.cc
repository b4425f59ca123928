// libcudart.so.13 and libcudnn.so.9. The real runtime needs tables that the driver's header omits.
#include <cuda.h>

extern "C" {

void** __cudaRegisterFatBinary(void*) { return new void*(); }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterFunction() {}
void __cudaRegisterVar() {}

int cudaGetDeviceCount(int* count) {
  CUresult started = cuInit(0);
  return started == CUDA_SUCCESS ? cuDeviceGetCount(count) : started;
}

int cudaRuntimeGetVersion(int* version) {
  *version = 13000;
  return 0;
}

int cudaPeekAtLastError() { return 0; }

int cudnnCreate(void** handle) {
  *handle = new char;
  return 0;
}

int cudnnDestroy() { return 0; }

// The properties are the major version, the minor version and the patch level.
int cudnnGetProperty(int property, int* value) {
  *value = property == 0 ? 9 : 99;
  return 0;
}
}
