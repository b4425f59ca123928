#include <sys/wait.h>

#include <filesystem>
#include <fstream>

#include "testing.h"

namespace pjrt_bridge {

constexpr char kDouble[] = R"(
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = stablehlo.add %x, %x : tensor<3xf32>
  return %y : tensor<3xf32>
})";
const Shape kVector{ElementType::kFloat32, {3}};
const float kValues[3] = {1, 2, 3};

BOOST_FIXTURE_TEST_SUITE(Runtime, ShutsDown)

BOOST_AUTO_TEST_CASE(ObjectsOutliveShutdown) {
  auto client = Must(Initialize(Cpu(CPU_PLUGIN, "2")));
  Device device = client->devices()[1];
  Executable executable = Must(client->Compile(kDouble, {device}));
  Buffer input = Must(client->Put(kValues, sizeof kValues, kVector, device));
  client.reset();
  Shutdown();
  BOOST_TEST(!IsInitialized());

  std::vector<float> doubled(3);
  Buffer output = std::move(Must(executable.Run({{&input}}))[0][0]);
  BOOST_TEST(output.CopyToHost(doubled.data(), sizeof kValues).ok());
  BOOST_TEST(doubled == (std::vector<float>{2, 4, 6}));
}

BOOST_AUTO_TEST_CASE(MisuseIsAnError) {
  constexpr auto kInvalid = StatusCode::kInvalidArgument;
  auto client = Must(Initialize(Cpu(CPU_PLUGIN, "1")));
  Device device = Must(CurrentDevice());
  BOOST_TEST(Fails(client->Put(kValues, 8, kVector, device).status(), kInvalid, "8 bytes"));
  BOOST_TEST(Fails(client->Put(nullptr, 12, kVector, device).status(), kInvalid, "0 bytes"));
  Buffer buffer = Must(client->Put(kValues, sizeof kValues, kVector, device));
  float small[2];
  BOOST_TEST(Fails(buffer.CopyToHost(small, sizeof small), kInvalid, "12 bytes"));

  Executable executable = Must(client->Compile(kDouble, {device}));
  Buffer moved = std::move(buffer);
  BOOST_TEST(Fails(executable.Run({{&buffer}}).status(), kInvalid, "moved"));
  BOOST_TEST(Fails(executable.Run({{nullptr}}).status(), kInvalid, "null"));
  BOOST_TEST(Fails(executable.Run({}).status(), kInvalid, "1 device"));
  for (size_t size = 0; size < sizeof kDouble - 2; size += 7) {
    BOOST_TEST(!client->Compile({kDouble, size}, {device}).ok());
  }
}

BOOST_AUTO_TEST_CASE(ACachedProgramFromAFileDonatesOnlyWhatHasNoView) {
  constexpr auto kRefused = StatusCode::kFailedPrecondition;
  std::string directory = std::filesystem::temp_directory_path() / "serving-XXXXXX";
  BOOST_REQUIRE(mkdtemp(directory.data()) != nullptr);
  std::string program = kDouble;
  std::ofstream(directory + "/double.mlir")
      << program.insert(program.find(')'), " {tf.aliasing_output = 0 : i32}");
  InitOptions options = Cpu(CPU_PLUGIN, "1");
  options.cache_dir = directory + "/cache";
  auto client = Must(Initialize(options));
  CompileOptions donating;
  donating.donate = true;
  Must(client->Compile(program, client->devices(), donating));
  BOOST_TEST(!std::filesystem::is_empty(options.cache_dir));
  Executable executable =
      Must(client->CompileFile(directory + "/double.mlir", client->devices(), donating));
  std::filesystem::remove_all(directory);
  BOOST_TEST((Must(executable.inputs()) == std::vector{kVector}));
  BOOST_TEST((Must(executable.outputs()) == std::vector{kVector}));

  Buffer input = Must(client->Put(kValues, sizeof kValues, kVector, client->devices()[0]));
  std::shared_ptr<const void> view = Must(input.View());
  BOOST_TEST(Fails(executable.Run({{&input}}).status(), kRefused, "live view"));
  view.reset();
  view = Must(Must(executable.Run({{&input}}))[0][0].View());
  BOOST_TEST(static_cast<const float*>(view.get())[2] == 6);
  BOOST_TEST(Fails(input.BlockUntilReady(), kRefused, "used it up"));
}

BOOST_AUTO_TEST_CASE(ADifferentSecondInitNamesTheFirst) {
  std::string site = std::string(__FILE__) + ":" + std::to_string(__LINE__ + 1);
  auto client = Must(Initialize(Cpu(FAKE_PLUGIN, "2")));
  BOOST_TEST(Must(Initialize()) == client);
  BOOST_TEST(
      Fails(Initialize(Cpu(FAKE_PLUGIN, "3")).status(), StatusCode::kFailedPrecondition, site));
}

BOOST_AUTO_TEST_CASE(ReplicationFollowsWhatIsSet) {
  Must(Initialize(Cpu(FAKE_PLUGIN, "4")));
  BOOST_TEST(Must(ReplicationDeviceCount()) == 0);
  BOOST_TEST(SetReplicationDevices({"CPU:3", "cpu:1"}).ok());
  BOOST_TEST(Must(WorldSize()) == 2);
  BOOST_TEST(Must(ReplicationDevices()) == (std::vector<std::string>{"CPU:3", "CPU:1"}));
  Shutdown();
  BOOST_TEST(Must(WorldSize()) == 1);
}

BOOST_AUTO_TEST_CASE(AFunctionThatThePluginLacksIsUnimplemented) {
  auto client = Must(Initialize(Cpu(FAKE_PLUGIN, "1")));
  BOOST_TEST(Fails(client->Compile(kDouble, client->devices()).status(), StatusCode::kUnimplemented,
                   "PJRT_Client_Compile"));
}

int RunnableThreads() {
  int count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string status;
    std::getline(std::ifstream(task.path() / "stat"), status);
    count += status.find(") S ") == std::string::npos;
  }
  return count;
}

BOOST_AUTO_TEST_CASE(AForkedChildIsRefusedAndStillCounts) {
  auto client = Must(Initialize(Cpu(CPU_PLUGIN, "1")));
  std::optional buffer = Must(client->Put(kValues, sizeof kValues, kVector, client->devices()[0]));
  // The plugin's threads allocate as they start, and ASan's locks do not survive a fork.
  for (int tries = 0; tries < 1000 && RunnableThreads() > 1; ++tries) usleep(10'000);
  pid_t child = fork();
  if (child == 0) {
    alarm(60);
    float out[3];
    constexpr auto kRefused = StatusCode::kFailedPrecondition;
    bool right = Fails(buffer->CopyToHost(out, sizeof out), kRefused, "forked") &&
                 Fails(Initialize().status(), kRefused, "spawn") && *WorldSize() == 1;
    buffer.reset();
    client.reset();
    Shutdown();
    _exit(right ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  BOOST_TEST(status == 0);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace pjrt_bridge
