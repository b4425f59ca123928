#include "pjrt/readiness.h"

#include "pjrt/state.h"

namespace pjrt_bridge::internal {
namespace {

// Belongs to the plugin from the moment that it accepts the callback.
struct Watch {
  ~Watch() {
    PJRT_ARGS(PJRT_Event_Destroy, destroy);
    destroy.event = event;
    (void)PJRT_CALL(api, PJRT_Event_Destroy, destroy);
  }

  const PJRT_Api* api;
  PJRT_Event* event;
  std::promise<void> ready = {};
};

void OnReady(PJRT_Error* error, void* argument) {
  std::unique_ptr<Watch> watch(static_cast<Watch*>(argument));
  (void)TakeError(watch->api, error);
  watch->ready.set_value();
}

}  // namespace

std::future<void> WhenReady(const Buffer& buffer) {
  const PJRT_Api* api = buffer.device().state().client->api();
  PJRT_ARGS(PJRT_Buffer_ReadyEvent, get);
  get.buffer = buffer.raw();
  if (!PJRT_CALL(api, PJRT_Buffer_ReadyEvent, get).ok()) return {};
  std::unique_ptr<Watch> watch(new Watch{api, get.event});
  std::future<void> ready = watch->ready.get_future();
  PJRT_ARGS(PJRT_Event_OnReady, on_ready);
  on_ready.event = get.event;
  on_ready.callback = OnReady;
  on_ready.user_arg = watch.get();
  if (!PJRT_CALL(api, PJRT_Event_OnReady, on_ready).ok()) return {};
  watch.release();
  return ready;
}

}  // namespace pjrt_bridge::internal
