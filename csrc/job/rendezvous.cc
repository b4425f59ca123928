#include "job/rendezvous.h"

#include <netinet/in.h>
#include <unistd.h>

#include "base/text.h"
#include "job/outer_launcher.h"

namespace pjrt_bridge::internal {
namespace {

StatusOr<std::string> Address(const Host& host, const Placement& outer,
                              const std::string& first_host) {
  if (auto inherited = host.Variable("MASTER_ADDR")) return *inherited;
  if (outer.host_count == 1) return first_host.empty() ? Loopback() : first_host;
  return LauncherOf(outer).FirstHost(host);
}

}  // namespace

std::string Loopback() {
  sockaddr_in address = {};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  bool bound = bind(probe, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0;
  bool lacks_ipv4 = probe < 0 || (!bound && errno == EADDRNOTAVAIL);
  if (probe >= 0) close(probe);
  return lacks_ipv4 ? "::1" : "127.0.0.1";
}

StatusOr<EnvironmentChanges> SharedRendezvous(const Host& host, const Placement& outer,
                                              const std::string& first_host) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(std::string address, Address(host, outer, first_host));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(int port, host.Variable("MASTER_PORT")
                                             ? IntegerVariable(host, "MASTER_PORT", 1, 65535)
                                             : LauncherOf(outer).Port(host));
  return EnvironmentChanges{{"MASTER_ADDR", address}, {"MASTER_PORT", StrCat(port)}};
}

}  // namespace pjrt_bridge::internal
