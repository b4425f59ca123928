// Passes the caller's signals to each running launch, as one byte on its control socket. Python's
// own handlers would not do: only the main thread may set them, and they wait for the GIL.
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "bindings/bind.h"

namespace pjrt_bridge::python {
namespace {

constexpr int kRelayed[] = {SIGTERM, SIGUSR1, SIGUSR2, SIGTSTP, SIGINT};
constexpr int kMaxLaunches = 1024;

// Changed only under the GIL.
std::atomic<int> sockets[kMaxLaunches];  // A descriptor plus 1, or 0.
int launch_count = 0;
struct sigaction previous[NSIG];
bool is_installed[NSIG], was_replaced[NSIG];
std::atomic<pid_t> owner{0};
// Python's handler of SIGTERM when the first of the running launches was asked for. If SIGTERM
// comes, that handler runs after the workers have ended. One that was set since runs at once.
PyObject* first_term_handler = nullptr;
std::atomic<bool> has_new_term_handler{false};

std::atomic<int> senders{0};
std::atomic<bool> term_deferred{false};

void Send(int socket, char number) { send(socket, &number, 1, MSG_NOSIGNAL | MSG_DONTWAIT); }

void Broadcast(int number) {
  ++senders;
  for (std::atomic<int>& slot : sockets) {
    if (int entry = slot) Send(entry - 1, number);
  }
  --senders;
}

// Whether the relay calls the program's own handler when the signal comes.
bool IsChained(int number) {
  auto handler = previous[number].sa_handler;
  return handler != SIG_DFL && handler != SIG_IGN && (number != SIGTERM || has_new_term_handler);
}

void Relay(int number, siginfo_t* info, void* context) {
  int saved_errno = errno;
  const struct sigaction& before = previous[number];
  if (getpid() != owner) {  // A child that the caller forked during a launch.
    sigaction(number, &before, nullptr);
    raise(number);
  } else if (number == SIGTSTP) {
    Broadcast(SIGSTOP);
    raise(SIGSTOP);
    Broadcast(SIGCONT);
  } else {
    bool is_chained = IsChained(number);
    if (number == SIGTERM && !is_chained && before.sa_handler != SIG_IGN) term_deferred = true;
    Broadcast(number);
    if (is_chained) {
      before.sa_flags& SA_SIGINFO ? before.sa_sigaction(number, info, context)
                                  : before.sa_handler(number);
    }
  }
  errno = saved_errno;
}

// Puts the relay in front of `before`, which is the signal's present action.
void Install(int number, const struct sigaction& before) {
  previous[number] = before;
  is_installed[number] = false;
  // A program that handles or ignores Ctrl-Z does not mean to stop.
  if (number == SIGTSTP && before.sa_handler != SIG_DFL) return;
  // If the program has no handler of SIGINT, Ctrl-C must still end it, or still be ignored.
  if (number == SIGINT && !IsChained(number)) return;
  struct sigaction action = {};
  action.sa_sigaction = Relay;
  // A handler in Python runs only once the signal has broken into the main thread's wait.
  action.sa_flags = SA_SIGINFO | (IsChained(number) ? before.sa_flags : SA_RESTART);
  is_installed[number] = sigaction(number, &action, nullptr) == 0;
}

void InstallHandlers() {
  for (int number : kRelayed) {
    struct sigaction before;
    sigaction(number, nullptr, &before);
    if (before.sa_sigaction == Relay) continue;  // A library saved it, and has put it back.
    // A handler that has replaced ours may call it in turn, so ours must not call that one.
    bool may_call_ours = was_replaced[number] && before.sa_handler != previous[number].sa_handler;
    if (number != SIGINT || !may_call_ours) Install(number, before);
  }
}

// Calls `set`, which is Python's own function, and puts the relay back in front of the handler.
// This is not written in Python, where another thread could take the GIL between the two steps.
py::object SetHandler(py::function set, py::object signal, py::object handler) {
  py::object replaced = set(signal, handler);
  int number = py::int_(signal);
  bool is_relayed = std::count(std::begin(kRelayed), std::end(kRelayed), number);
  if (is_relayed && launch_count > 0 && owner == getpid()) {
    if (number == SIGTERM) has_new_term_handler = handler.ptr() != first_term_handler;
    struct sigaction present;
    sigaction(number, nullptr, &present);
    if (present.sa_sigaction != Relay) Install(number, present);
  }
  return replaced;
}

// Leaves alone a handler that native code set during the launch.
void RestoreHandlers() {
  for (int number : kRelayed) {
    struct sigaction present;
    sigaction(number, nullptr, &present);
    if (present.sa_sigaction == Relay) sigaction(number, &previous[number], nullptr);
    was_replaced[number] |= is_installed[number] && present.sa_sigaction != Relay;
    is_installed[number] = false;
  }
}

void Start(int socket, py::object term_handler_when_asked, py::object term_handler) {
  if (owner.exchange(getpid()) != getpid()) {  // Forget the launches of the process we forked from.
    RestoreHandlers();
    for (std::atomic<int>& slot : sockets) slot = 0;
    launch_count = senders = 0;
    term_deferred = false;
  }
  auto free_slot = std::find(std::begin(sockets), std::end(sockets), 0);
  if (free_slot == std::end(sockets)) {
    Raise(
        Status(StatusCode::kResourceExhausted, "A process can run at most 1024 launches at once."));
  }
  *free_slot = socket + 1;
  py::object stale;  // Dropped last, since that may run any Python code.
  if (launch_count++ == 0) {
    has_new_term_handler = !term_handler.is(term_handler_when_asked);
    stale = py::reinterpret_steal<py::object>(first_term_handler);
    first_term_handler = term_handler_when_asked.release().ptr();
    InstallHandlers();
  }
  if (term_deferred) Send(socket, SIGTERM);
}

// After the last launch, a deferred SIGTERM takes the effect that it would have had.
void Stop(int socket) {
  auto slot = std::find(std::begin(sockets), std::end(sockets), socket + 1);
  if (slot == std::end(sockets)) return;
  *slot = 0;
  while (senders > 0) sched_yield();  // A handler may be about to use the descriptor.
  if (--launch_count > 0) return;
  RestoreHandlers();
  if (term_deferred.exchange(false)) kill(getpid(), SIGTERM);
}

}  // namespace

void BindSignalRelay(py::module_& module) {
  module.def("_start_signal_relay", Start, "socket"_a, "term_handler_when_asked"_a,
             "term_handler"_a);
  module.def("_set_signal_handler", SetHandler, "set"_a, "signal"_a, "handler"_a);
  module.def("_stop_signal_relay", Stop, "socket"_a);
}

}  // namespace pjrt_bridge::python
