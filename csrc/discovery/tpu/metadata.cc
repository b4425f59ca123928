#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <future>
#include <thread>

#include "base/published.h"
#include "discovery/tpu/multislice.h"
#include "discovery/tpu/slice.h"

namespace pjrt_bridge::internal {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kPatience = std::chrono::seconds(2);
constexpr size_t kLongestReply = 16 << 20;

Published<std::pair<std::string, EnvironmentChanges>> last_answer;

// Sends `request` and reads until the server closes. Empty on any failure.
std::string Exchange(const addrinfo& server, const std::string& request,
                     Clock::time_point deadline) {
  int connection = socket(server.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (connection < 0) return "";
  timeval patience{kPatience.count(), 0};
  setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  std::string reply;
  ssize_t received = -1;
  if (connect(connection, server.ai_addr, server.ai_addrlen) == 0 &&
      send(connection, request.data(), request.size(), MSG_NOSIGNAL) > 0) {
    char chunk[4096];
    while (Clock::now() < deadline && reply.size() < kLongestReply &&
           (received = recv(connection, chunk, sizeof chunk, 0)) > 0) {
      reply.append(chunk, received);
    }
  }
  close(connection);
  return received == 0 ? reply : "";
}

// One instance attribute, by HTTP/1.0, whose replies are never chunked.
std::optional<std::string> Attribute(const std::string& address, const std::string& key,
                                     Clock::time_point deadline) {
  std::vector<std::string> parts = Split(address, ':');
  addrinfo hints = {}, *server = nullptr;
  hints.ai_family = AF_INET;
  hints.ai_socktype = SOCK_STREAM;
  if (getaddrinfo(parts[0].c_str(), parts.size() > 1 ? parts[1].c_str() : "80", &hints, &server)) {
    return std::nullopt;
  }
  std::string reply =
      Exchange(*server,
               StrCat("GET /computeMetadata/v1/instance/attributes/", key,
                      " HTTP/1.0\r\nHost: ", address, "\r\nMetadata-Flavor: Google\r\n\r\n"),
               deadline);
  freeaddrinfo(server);
  size_t body = reply.find("\r\n\r\n");
  if (body == reply.npos || reply.find(" 200") != reply.find(' ')) return std::nullopt;
  return reply.substr(body + 4);
}

Status NoAnswer(const std::string& address) {
  return NotFoundError(StrCat("The cloud metadata server at ", address,
                              " gave no TPU topology within ", kPatience.count(), " s."));
}

StatusOr<EnvironmentChanges> Ask(const std::string& address, Clock::time_point deadline,
                                 std::atomic<bool>& is_slice) {
  std::optional<std::string> tpu_env = Attribute(address, "tpu-env", deadline);
  if (!tpu_env) return NoAnswer(address);
  EnvironmentChanges variables;
  for (const char* key : {"WORKER_ID", "HOST_BOUNDS", "CHIPS_PER_HOST_BOUNDS", "TOPOLOGY"}) {
    std::string value = Trim(FieldOf(*tpu_env, key), "'\"");
    if (!value.empty()) variables[StrCat("TPU_", key)] = value;
  }
  for (const char* key : kMultisliceVariables) variables[key] = Trim(FieldOf(*tpu_env, key), "'\"");
  // These describe one process per host.
  for (auto [key, variable] : {std::pair("TPU_PROCESS_BOUNDS", "TPU_HOST_BOUNDS"),
                               {"TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_CHIPS_PER_HOST_BOUNDS"}}) {
    variables.emplace(variable, Trim(FieldOf(*tpu_env, key), "'\""));
  }
  std::optional<Bounds> host_bounds = Bounds::Parse(*variables["TPU_HOST_BOUNDS"]);
  if (host_bounds && host_bounds->size() == 1) return variables;

  is_slice = host_bounds.has_value();
  std::optional<std::string> endpoints = Attribute(address, "worker-network-endpoints", deadline);
  if (!endpoints) return NoAnswer(address);
  std::vector<std::string> hosts;  // An endpoint is "name:id:ip", or a bare name.
  for (const std::string& endpoint : SplitList(*endpoints)) {
    hosts.push_back(Split(endpoint, ':').back());
  }
  variables["TPU_WORKER_HOSTNAMES"] = Join(hosts);
  return variables;
}

}  // namespace

StatusOr<EnvironmentChanges> QuerySliceMetadata(const std::string& address) {
  if (auto* known = last_answer.Get(); known && known->first == address) return known->second;

  // Name resolution takes no deadline, so the query runs in a thread that can be left behind.
  Clock::time_point deadline = Clock::now() + kPatience;
  auto is_slice = std::make_shared<std::atomic<bool>>(false);
  std::packaged_task<StatusOr<EnvironmentChanges>()> query(
      [=] { return Ask(address, deadline, *is_slice); });
  auto pending = query.get_future();
  std::thread(std::move(query)).detach();
  StatusOr<EnvironmentChanges> answer =
      pending.wait_until(deadline) == std::future_status::ready ? pending.get() : NoAnswer(address);

  if (answer.ok()) last_answer.Set({address, *answer});
  if (answer.ok() || !*is_slice) return answer;
  return UnavailableError(
      "Cloud metadata says that this host is part of a TPU slice, but did not list the "
      "slice's hosts.",
      "Try again, or set TPU_WORKER_HOSTNAMES, TPU_WORKER_ID and TPU_HOST_BOUNDS.");
}

}  // namespace pjrt_bridge::internal
