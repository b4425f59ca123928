#include "discovery/jax_platform.h"

#include <unistd.h>

namespace pjrt_bridge::internal {
namespace {

constexpr char kPlatforms[] = "JAX_PLATFORMS";

// JAX silently passes over "cuda" in its list unless it sees one of these nodes. It looks at the
// real root, whatever host is described.
bool JaxSeesNvidia() {
  return access("/dev/nvidiactl", F_OK) == 0 || access("/dev/dxg", F_OK) == 0;
}

}  // namespace

void KeepJaxOn(const Accelerator& accelerator, const Host& host, EnvironmentChanges& environment) {
  if (environment.count(kPlatforms) || host.Variable(kPlatforms)) return;
  std::string platform = accelerator.Profile(host).jax_platform;
  if (platform.empty()) return;
  environment[kPlatforms] = platform + ",cpu";  // JAX's callbacks need the CPU.
  if (platform == "cuda" && !JaxSeesNvidia()) environment["JAX_PLATFORM_NAME"] = platform;
}

}  // namespace pjrt_bridge::internal
