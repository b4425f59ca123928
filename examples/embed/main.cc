// Discovers the host, makes a client, sums across its devices, and handles an error.
#include <pjrt_bridge/runtime.h>

#include <iostream>

namespace pb = pjrt_bridge;

constexpr char kAllReduce[] = R"(
func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %sum = "stablehlo.all_reduce"(%x) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %c = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %c : tensor<f32>
  }) {replica_groups = dense<> : tensor<0x0xi64>} : (tensor<f32>) -> tensor<f32>
  return %sum : tensor<f32>
})";

// Puts 1, 2, 3 and so on, one on each device, and returns their sum.
pb::StatusOr<float> SumAcrossDevices(const pb::Client& client) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(pb::Executable program,
                               client.Compile(kAllReduce, client.devices()));
  std::vector<pb::Buffer> inputs;
  for (const pb::Device& device : client.devices()) {
    float value = inputs.size() + 1;
    PJRT_BRIDGE_ASSIGN_OR_RETURN(
        pb::Buffer input,
        client.Put(&value, sizeof value, {pb::ElementType::kFloat32, {}}, device));
    inputs.push_back(std::move(input));
  }
  std::vector<std::vector<const pb::Buffer*>> arguments;
  for (const pb::Buffer& input : inputs) arguments.push_back({&input});
  PJRT_BRIDGE_ASSIGN_OR_RETURN(auto results, program.Run(arguments));
  float sum = 0;
  PJRT_BRIDGE_RETURN_IF_ERROR(results[0][0].CopyToHost(&sum, sizeof sum));
  return sum;
}

pb::Status Run() {
  for (const auto& [name, found] : pb::Discover()) {
    std::cout << name << ": " << found.device_count << " devices\n";
  }

  pb::InitOptions options;
  options.accelerator = "cpu";
  options.devices = "4";
  PJRT_BRIDGE_ASSIGN_OR_RETURN(auto client, pb::Initialize(options));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(float sum, SumAcrossDevices(*client));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(int rank, pb::GlobalOrdinal());
  std::cout << "rank " << rank << " of " << *pb::WorldSize() << ": sum " << sum << "\n";

  // An error is a value, and the program goes on.
  options.devices = "2";
  std::cout << "as expected, " << pb::Initialize(options).status() << "\n";
  return pb::OkStatus();
}

int main() {
  pb::Status status = Run();
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
