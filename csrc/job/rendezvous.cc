#include "job/rendezvous.h"

#include "base/text.h"
#include "job/outer_launcher.h"

namespace pjrt_bridge::internal {
namespace {

StatusOr<std::string> Address(const Host& host, const Placement& outer,
                              const std::string& first_host) {
  if (auto inherited = host.Variable("MASTER_ADDR")) return *inherited;
  if (outer.host_count == 1) return first_host.empty() ? "127.0.0.1" : first_host;
  return LauncherOf(outer).FirstHost(host);
}

}  // namespace

StatusOr<EnvironmentChanges> SharedRendezvous(const Host& host, const Placement& outer,
                                              const std::string& first_host) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(std::string address, Address(host, outer, first_host));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(int port, host.Variable("MASTER_PORT")
                                             ? IntegerVariable(host, "MASTER_PORT", 1, 65535)
                                             : LauncherOf(outer).Port(host));
  return EnvironmentChanges{{"MASTER_ADDR", address}, {"MASTER_PORT", StrCat(port)}};
}

}  // namespace pjrt_bridge::internal
