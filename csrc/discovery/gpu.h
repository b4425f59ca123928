#pragma once

#include "base/published.h"
#include "pjrt_bridge/accelerator.h"

// What all vendors' GPUs have in common: XLA's one GPU client, and a driver that reads its mask
// only when it wakes.
namespace pjrt_bridge::internal {

inline constexpr char kCudaMask[] = "CUDA_VISIBLE_DEVICES";
inline constexpr char kHipMask[] = "HIP_VISIBLE_DEVICES";
inline constexpr char kZeMask[] = "ZE_AFFINITY_MASK";

// Whether a mask is one of the two usual ways to ask for no GPU: empty, or -1.
bool HidesAllOnPurpose(const std::optional<std::string>& mask);

// Such as CUDA_VISIBLE_DEVICES=0,1.
std::string Assignment(const std::string& variable, const std::string& value);

// Every worker sees all the selected GPUs in order, so that cuda:LOCAL_RANK is its own. `visible`
// names the caller's GPUs as a mask would, and a subset is written to each of `masks`.
WorkerLayout LayOutGpuWorkers(const Selection& selection, const std::vector<std::string>& visible,
                              const std::vector<std::string>& masks);

ClientSetup GpuClientSetup(const std::string& platform_name, const ClientRequest& request);

// Labels the next visible device with the index that the vendor's tools give its GPU.
void AddGpuLabel(const std::string& accelerator, const std::string& index, const Chip& chip,
                 AcceleratorProfile& profile);

// `failure` with its likely cause if this process is a forked child; nothing if it is not.
std::optional<Status> BlameFork(const Status& failure, const std::string& runtime);

// The error for when `masks` say that `device` is GPU `wanted`, but the driver has GPU `taken`
// there.
Status MaskCameTooLate(const std::string& masks, int device, const std::string& wanted,
                       const std::string& taken);

// Which GPUs a driver took when it woke, for a driver that cannot be asked. Lock-free.
class MaskMemory {
 public:
  // The driver is asleep, and is about to be woken under a mask that leaves `visible`.
  void Expect(const std::vector<std::string>& visible) { expected_.Set(visible); }

  // The driver is awake. If another library woke it, it is taken to have read `fallback`.
  // FailedPrecondition if it has another GPU than `visible` at one of `devices`.
  Status Check(const std::string& masks, const std::vector<std::string>& fallback,
               const std::vector<std::string>& visible, const std::vector<int>& devices) const;

  // Expect() or Check(), for a driver whose only sign of being awake is an open node. `masks` is
  // empty if there is none.
  Status Agree(bool is_awake, const std::string& masks, const std::vector<std::string>& fallback,
               const std::vector<std::string>& visible, const std::vector<int>& devices);

 private:
  Published<std::vector<std::string>> expected_;
};

// Whether a plugin failed to load because a library that it links is not installed.
bool LacksLibrary(const Status& failure);

// Adds to the facts whether the installed torch is built for the profile's `torch_runtime`.
void NoteTorchBuild(const Host& host, const std::string& hardware, AcceleratorProfile& profile);

// One vendor's GPUs. A subclass overrides PluginOn().
class GpuAccelerator : public Accelerator {
 public:
  StatusOr<PluginSearch> plugin() const final { return PluginOn(Host::Current()); }
  StatusOr<PluginSearch> PluginOn(const Host& host) const override = 0;
  TaskTraits UnderTasks(const Host& host) const final;

 protected:
  // `collectives` is the vendor's library of them.
  explicit GpuAccelerator(std::string collectives) : collectives_(std::move(collectives)) {}

 private:
  std::string collectives_;
};

}  // namespace pjrt_bridge::internal
