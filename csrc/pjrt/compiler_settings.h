#pragma once

#include <string>

// What steers a plugin's compiler from outside the PJRT calls.
namespace pjrt_bridge::internal {

// The flags in XLA_FLAGS, or in the file that it names, when the plugin's settings were first
// noted. XLA reads them once.
std::string FirstXlaFlags(const std::string& plugin);

// Notes the plugin file's size and time and the compilers' variables, and returns every state of
// them that this process has noted: a plugin reads each once, and does not say when. Call it before
// the plugin may read them, and never in a forked child.
std::string NoteCompilerSettings(const std::string& plugin);

}  // namespace pjrt_bridge::internal
