#include "pjrt/compiler_faults.h"

#include <array>
#include <cmath>

#include "base/text.h"

namespace pjrt_bridge::internal {
namespace {

// An option replaces the flag of the same name, so the flag's passes are repeated.
std::string PassesWithFolding(std::string_view xla_flags) {
  constexpr std::string_view kFlag = "--xla_disable_hlo_passes=";
  std::string passes = "constant_folding";
  for (size_t at = 0; (at = xla_flags.find(kFlag, at)) != xla_flags.npos;) {
    at += kFlag.size();
    std::string_view value = xla_flags.substr(at, xla_flags.find_first_of(" \t\r\n", at) - at);
    passes += StrCat(",", Trim(value, "\"'"));
  }
  return passes;
}

}  // namespace

const std::string_view kFaultProbe = R"(module @pjrt_bridge_probe {
func.func @main(%pair: tensor<2xf32>) -> (tensor<2x3xi32>, tensor<2xf32>) {
  %table = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %columns = stablehlo.constant dense<[[2], [0], [1]]> : tensor<3x1xi32>
  %taken = "stablehlo.gather"(%table, %columns) {slice_sizes = array<i64: 2, 1>,
    dimension_numbers = #stablehlo.gather<offset_dims = [0], collapsed_slice_dims = [1],
      start_index_map = [1], index_vector_dim = 1>}
    : (tensor<2x3xi32>, tensor<3x1xi32>) -> tensor<2x3xi32>
  %tens = stablehlo.constant dense<10> : tensor<2x3xi32>
  %sum = stablehlo.add %taken, %tens : tensor<2x3xi32>
  %swapped = stablehlo.reverse %pair, dims = [0] : tensor<2xf32>
  %larger = stablehlo.maximum %pair, %swapped : tensor<2xf32>
  return %sum, %larger : tensor<2x3xi32>, tensor<2xf32>
}})";

StatusOr<CompilerFaults> FindFaults(const Client& client, const Executable& probe) {
  constexpr std::array<int32_t, 6> kRightSum = {13, 11, 12, 16, 14, 15};
  std::array<int32_t, 6> sum;
  std::array<float, 2> pair = {NAN, 1}, larger;
  Shape shape = {ElementType::kFloat32, {2}};
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Buffer input,
                               client.Put(pair.data(), sizeof pair, shape, client.devices()[0]));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(auto results, probe.Run({{&input}}));
  PJRT_BRIDGE_RETURN_IF_ERROR(results[0][0].CopyToHost(sum.data(), sizeof sum));
  PJRT_BRIDGE_RETURN_IF_ERROR(results[0][1].CopyToHost(larger.data(), sizeof larger));
  return CompilerFaults{sum != kRightSum, !std::isnan(larger[0]) || !std::isnan(larger[1])};
}

Options Workarounds(const CompilerFaults& faults, std::string_view xla_flags) {
  constexpr char kFastMinMax[] = "xla_cpu_enable_fast_min_max";
  auto is_set = [&](const char* flag) { return xla_flags.find(flag) != xla_flags.npos; };
  Options options;
  // XLA aborts if it is told both which passes to run and which to leave out.
  if (faults.folds_wrongly && !is_set("xla_enable_hlo_passes_only")) {
    options["xla_disable_hlo_passes"] = PassesWithFolding(xla_flags);
  }
  if (faults.drops_nans && !is_set(kFastMinMax)) options[kFastMinMax] = false;
  return options;
}

}  // namespace pjrt_bridge::internal
