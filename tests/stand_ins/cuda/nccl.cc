// The calls of NCCL that torch's backend makes for a group whose collectives move no data. It is
// preloaded over the real library, and logs "nccl-init", "nccl-destroy" and "nccl-abort" with the
// rank. With STAND_IN_NCCL_BLOCKS, the last two never return, as when a peer does not call them.
#include <cstring>

#include "machine.h"

namespace {

struct UniqueId {
  char bytes[128];
};

// A communicator is its rank.
int End(const char* event, const int* communicator) {
  Log(event, *communicator);
  while (Setting("STAND_IN_NCCL_BLOCKS", 0)) pause();
  return 0;
}

}  // namespace

extern "C" {

int ncclGetUniqueId(UniqueId* id) {
  std::memset(id, 1, sizeof *id);
  return 0;
}

int ncclCommInitRankConfig(int** communicator, int, UniqueId, int rank) {
  Log("nccl-init", rank);
  *communicator = new int(rank);
  return 0;
}

int ncclCommGetAsyncError(int*, int* error) { return *error = 0; }
int ncclGroupStart() { return 0; }
int ncclGroupEnd() { return 0; }
int ncclAllReduce() { return 0; }
int ncclCommFinalize() { return 0; }
int ncclCommDestroy(int* communicator) { return End("nccl-destroy", communicator); }
int ncclCommAbort(int* communicator) { return End("nccl-abort", communicator); }
}
