#pragma once

// Marks what libpjrt_bridge exports. Everything else is hidden.
#define PJRT_BRIDGE_API [[gnu::visibility("default")]]
