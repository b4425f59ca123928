// An exchange keeps the GIL except while it blocks, so a store written in Python is called
// directly.
#include "pjrt_bridge/exchange.h"

#include "bindings/bind.h"
#include "job/exchange/departures.h"
#include "runtime/exchange_support.h"

namespace pjrt_bridge::python {
namespace {

constexpr internal::Patience::Seconds kLongWait{0.25};

struct Session {
  std::shared_ptr<internal::Relays> relays = internal::MakeRelays();
};

// One call into the core. An exception from a signal handler or from the store ends the call, and
// is raised again unchanged once the core has tidied up.
class Attempt : public KeyValueStore {
 public:
  Attempt(py::handle store, double timeout)
      : store_(store),
        context_{internal::Patience(internal::Patience::Seconds(timeout),
                                    [this](const auto& block) { return Block(block); }),
                 store.is_none() ? nullptr : this} {}

  internal::CallContext& context() { return context_; }

  void Finish(const Status& status) const {
    if (raised_) throw *raised_;
    if (status.ok()) return;
    SetError(status);
    py::error_already_set error;
    if (context_.peer_failed) error.value().attr("_peer_failed") = true;
    throw error;
  }

  Status Put(const std::string& key, const std::string& value) override {
    return Guarded<Status>([&] {
      store_.attr("put")(py::bytes(key), py::bytes(value));
      return OkStatus();
    });
  }

  StatusOr<std::optional<std::string>> TryGet(const std::string& key) override {
    return Guarded<StatusOr<std::optional<std::string>>>(
        [&] { return store_.attr("try_get")(py::bytes(key)).cast<std::optional<std::string>>(); });
  }

 private:
  bool Block(const std::function<void()>& block) {
    WithoutGil(std::cref(block));
    if (PyErr_CheckSignals() != 0) raised_.emplace();
    if (!raised_ && !is_long_ && context_.patience.waited() > kLongWait) {
      is_long_ = true;
      try {
        for (py::handle hook : py::module_::import("pjrt_bridge.native").attr("_on_long_wait"))
          hook();
      } catch (py::error_already_set& error) {
        raised_ = error;
      }
    }
    return !raised_;
  }

  template <typename Result, typename Work>
  Result Guarded(Work work) {
    try {
      return work();
    } catch (py::error_already_set& error) {
      if (error.matches(py::module_::import("pjrt_bridge._errors").attr("UnavailableError"))) {
        return UnavailableError(py::str(error.value().attr("message")),
                                py::str(error.value().attr("hint")));
      }
      if (!raised_) raised_ = error;
      return Status(StatusCode::kCancelled, "The store raised an exception.");
    } catch (const py::cast_error&) {
      return InvalidArgumentError("The store's try_get must return bytes or None.");
    }
  }

  py::handle store_;
  internal::CallContext context_;
  std::optional<py::error_already_set> raised_;
  bool is_long_ = false;
};

// If the call counts for the other ranks, `values` is filled even if this then raises. A barrier
// gives one empty value. With no `value`, the call is given up.
void Exchange(int kind, int source, std::optional<std::string_view> value, double timeout,
              py::handle store, const Session* session, int line, py::list values) {
  Attempt attempt(store, timeout);
  if (session != nullptr) attempt.context().relays = session->relays;
  attempt.context().line = line;
  attempt.context().is_given_up = !value;
  StatusOr<internal::Values> all = internal::Exchange(internal::ExchangeCall::Kind(kind), source,
                                                      value.value_or(""), attempt.context());
  if (all.ok()) {
    // Copying a long value may run out of memory, so first show the caller that the call counted.
    values.append(py::bytes());
    for (size_t ordinal = 0; ordinal < all->size(); ++ordinal) {
      if (ordinal > 0) values.append(py::none());
      values[ordinal] = py::bytes(std::exchange((*all)[ordinal], {}));
    }
  }
  attempt.Finish(all.status());
}

py::list ExchangeWaits() {
  py::list waits;
  for (const internal::ExchangeWait& wait : internal::ExchangeWaits()) {
    waits.append(py::make_tuple(wait.rank, wait.what, wait.round, wait.seconds, wait.absent));
  }
  return waits;
}

py::str AgreeOnPrefix(const std::string& what, int rank, int count, py::handle store,
                      double timeout) {
  Attempt attempt(store, timeout);
  StatusOr<std::string> prefix = internal::AgreeOnPrefix(what, rank, count, attempt.context());
  attempt.Finish(prefix.status());
  return ToText(*prefix);
}

}  // namespace

void BindExchange(py::module_& module) {
  py::class_<Session>(module, "_Session");
  module.def("_new_session", [] { return Session(); });
  module.attr("_MAX_EXCHANGE_BYTES") = kMaxExchangeBytes;
  module.def("_exchange", Exchange, "kind"_a, "source"_a, "value"_a, "timeout"_a, "store"_a,
             "session"_a, "line"_a, "values"_a);
  module.def("_note_result_lost", internal::NoteResultLost);
  module.attr("_on_long_wait") = py::list();
  module.def("_exchange_waits", ExchangeWaits);
  module.def("_agree_on_prefix", AgreeOnPrefix, "what"_a, "rank"_a, "count"_a, "store"_a,
             "timeout"_a);
  module.def("_refuse_length", [](size_t size) { Raise(internal::TooLongError(size)); }, "size"_a);
  module.def("_member", [] {
    internal::Member self = Unwrap(internal::CurrentMember());
    return std::tuple(self.ordinal, self.position, self.count);
  });
  module.def("_needs_store", [] { return Unwrap(internal::NeedsStore()); });
  module.def("_exchange_by_process", internal::ExchangeByProcess, "on"_a = true);
  module.def("_note_return", internal::NoteReturn);
  module.def(
      "_note_returned",
      [](py::handle directory, int ordinal) {
        internal::NoteReturned(FromText(directory, "directory"), ordinal);
      },
      "directory"_a, "ordinal"_a);
  module.def(
      "_restart_exchanges",
      [](py::handle directory, int count) {
        internal::RestartExchanges(FromText(directory, "directory"), count);
      },
      "directory"_a, "count"_a);
  module.def(
      "_note_exit",
      [](py::handle directory, int process_index, int exit_code) {
        internal::NoteExited(FromText(directory, "directory"), process_index, exit_code);
      },
      "directory"_a, "process_index"_a, "exit_code"_a);
}

}  // namespace pjrt_bridge::python
