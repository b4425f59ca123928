// Feeds the parsers seeded noise under the sanitizers. tests/python checks their answers in detail.
#include <filesystem>
#include <fstream>
#include <random>
#include <set>

#include "testing.h"

namespace pjrt_bridge {

using Variables = std::map<std::string, std::string>;

struct Noise {
  std::mt19937 random{20240229};

  std::string From(const std::vector<std::string>& pieces) {
    std::string text;
    for (int count = random() % 7; count > 0; --count) text += pieces[random() % pieces.size()];
    return text;
  }
};

struct DescribedHost : Noise {
  DescribedHost() {
    for (std::string index : {"0", "1", "2", "3"}) {
      Write("proc/driver/nvidia/gpus/0000:0" + index + ":00.0/information",
            "GPU UUID: GPU-a" + index + "\nDevice Minor: " + index);
      Write("dev/nvidia" + index, "");
      Write("sys/bus/pci/devices/0000:1" + index + ":00.0/vendor", "0x1ae0");
      Write("sys/bus/pci/devices/0000:1" + index + ":00.0/device", "0x0027");
      Write("dev/accel" + index, "");
    }
  }
  ~DescribedHost() { std::filesystem::remove_all(root); }

  void Write(const std::string& path, const std::string& text) {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text;
  }

  Host With(Variables variables) {
    variables["PJRT_BRIDGE_SYSROOT"] = root;
    return Host(variables, {});
  }

  std::filesystem::path root =
      std::filesystem::temp_directory_path() / ("described-" + std::to_string(getpid()));
};

BOOST_FIXTURE_TEST_CASE(AnyDevicesTextGivesASoundSelectionOrAnError, DescribedHost) {
  int accepted = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string text = From({"0", "1", "2", "99999999999", ",", ",", " ", "-", "[", "]", ":",
                             "tpu:", "cuda:", "all", "\n", "\xff"});
    StatusOr<Selection> selection = Resolve("auto", text, With({}));
    if (!selection.ok()) {
      BOOST_TEST(!selection.status().hint().empty(), text << ": " << selection.status());
      continue;
    }
    ++accepted;
    const std::vector<int>& devices = selection->devices;
    BOOST_TEST(std::set<int>(devices.begin(), devices.end()).size() == devices.size());
    BOOST_TEST(selection->process_count * selection->devices_per_process == int(devices.size()));
  }
  BOOST_TEST(accepted > 20);
}

BOOST_FIXTURE_TEST_CASE(AnyMaskLeavesAPossibleCountAndSaysWhyItIsShort, DescribedHost) {
  for (int round = 0; round < 500; ++round) {
    std::string mask =
        From({"0", "3", "7", ",", ",", " ", "-", "+", "GPU-", "GPU-a1", "MIG-", "/"});
    auto found = Discover(With({{"CUDA_VISIBLE_DEVICES", mask}, {"TPU_VISIBLE_CHIPS", mask}}));
    BOOST_TEST(found["cuda"].device_count <= 4);
    BOOST_TEST(found["tpu"].device_count <= 8);
    BOOST_TEST(found["cuda"].problem.has_value());  // At least, there is no plugin.
    if (found["tpu"].device_count < 8) {
      BOOST_TEST(found["tpu"].problem->find("TPU_VISIBLE_CHIPS") != std::string::npos);
    }
  }
}

BOOST_FIXTURE_TEST_CASE(AnyLauncherVariablesGiveAPlaceInRangeOrAnError, Noise) {
  const std::vector<std::vector<std::string>> launchers = {
      {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "GROUP_WORLD_SIZE"},
      {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
       "OMPI_COMM_WORLD_LOCAL_SIZE"},
      {"SLURM_STEP_ID", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_NODEID",
       "SLURM_STEP_NUM_NODES", "SLURM_STEP_TASKS_PER_NODE"}};
  const std::vector<std::string> values = {"",  "0",  "0",     "1",   "1",          "2",
                                           "4", "-1", "2(x2)", "2(x", "2147483647", "x"};
  int launched = 0;
  for (int round = 0; round < 60000; ++round) {
    Variables variables;
    for (const auto& name : launchers[round % 3])
      variables[name] = values[random() % values.size()];
    StatusOr<Placement> place = DetectPlacement(Host(variables, {}));
    if (!place.ok()) {
      BOOST_TEST((place.status().code() == StatusCode::kInvalidArgument));
      continue;
    }
    launched += place->launched();
    BOOST_TEST((place->process_index >= 0 && place->process_index < place->process_count));
    BOOST_TEST((place->local_process_index < place->local_process_count));
    BOOST_TEST((place->host_index >= 0 && place->host_index < place->host_count));
  }
  BOOST_TEST(launched > 100);
}

BOOST_AUTO_TEST_CASE(APrivateRegistryTakesNewHardware) {
  struct Npu : Accelerator {
    std::string name() const override { return "NPU"; }
    StatusOr<Availability> Probe(const Host&) const override {
      return Availability{3, {}, {}, {}, {}};
    }
  };
  AcceleratorRegistry registry;
  BOOST_TEST(registry.Register(std::make_shared<Npu>()).ok());
  Selection selection = Must(Resolve(" npu ", "all", Host({}, {}), registry));
  BOOST_TEST(selection.devices == (std::vector<int>{0, 1, 2}));
  BOOST_TEST(Fails(Resolve("npu").status(), StatusCode::kInvalidArgument, "cpu, cuda, tpu"));
}

}  // namespace pjrt_bridge
