// Runs under TSan too. It uses the fake plugin, since TSan cannot see the real one's own locking.
#include <filesystem>
#include <future>

#include "testing.h"

namespace pjrt_bridge {

// Calls `work(index)` on `count` threads that start together.
template <typename Work>
auto Race(int count, Work work) {
  std::promise<void> start;
  std::shared_future<void> started = start.get_future();
  std::vector<std::future<decltype(work(0))>> threads;
  for (int index = 0; index < count; ++index) {
    threads.push_back(std::async(std::launch::async, [=] { return started.wait(), work(index); }));
  }
  start.set_value();
  std::vector<decltype(work(0))> results;
  for (auto& thread : threads) results.push_back(thread.get());
  return results;
}

BOOST_FIXTURE_TEST_SUITE(Concurrency, ShutsDown)

BOOST_AUTO_TEST_CASE(RacingThreadsGetOneClient) {
  auto clients = Race(32, [](int) { return Initialize(Cpu(FAKE_PLUGIN, "2")); });
  for (const auto& client : clients) BOOST_TEST(Must(client) == Must(clients[0]));
  BOOST_TEST(std::get<int64_t>(Must(CurrentDevice()).attributes().at("serial")) == 1);
}

BOOST_AUTO_TEST_CASE(CountsStaySoundWhileTheClientComesAndGoes) {
  setenv("PJRT_BRIDGE_CPU_PLUGIN", FAKE_PLUGIN, 1);
  setenv("CPU_NUM_DEVICES", "3", 1);
  auto sound = Race(8, [](int index) {
    bool right = true;
    for (int round = 0; round < 200; ++round) {
      if (index == 0) Shutdown();
      if (index == 1) (void)SetReplicationDevices({"CPU:2", "CPU:0"});  // May lose to Shutdown.
      if (index == 2) right &= (*Devices())[2].MemoryStats()->at("bytes_in_use") == 7;
      size_t names = ReplicationDevices()->size();
      right &= (names == 0 || names == 2) && *WorldSize() <= 2 && *DeviceType() == "CPU";
    }
    return right;
  });
  BOOST_TEST(sound == std::vector<bool>(8, true));
}

BOOST_AUTO_TEST_CASE(AcceleratorsCanBeRegisteredDuringDiscovery) {
  struct Numbered : Accelerator {
    int number;
    explicit Numbered(int number) : number(number) {}
    std::string name() const override { return "npu" + std::to_string(number); }
    StatusOr<Availability> Probe(const Host&) const override {
      return Availability{number, {}, {}, {}, {}};
    }
  };
  AcceleratorRegistry registry;
  auto counts = Race(8, [&](int index) {
    (void)registry.Register(std::make_shared<Numbered>(index));
    return Discover(Host({}, {}), registry).at("npu" + std::to_string(index)).device_count;
  });
  BOOST_TEST(counts == (std::vector<int>{0, 1, 2, 3, 4, 5, 6, 7}));
  BOOST_TEST(registry.Names().size() == 13u);
}

BOOST_AUTO_TEST_CASE(ThreadsMeetInADirectoryStore) {
  auto directory = std::filesystem::temp_directory_path() / ("store-" + std::to_string(getpid()));
  auto store = MakeDirectoryStore(directory);
  auto key = [](int index) { return std::string(300, '/') + '\0' + std::to_string(index % 8); };
  auto values = Race(8, [&](int index) {
    (void)store->Put(key(index), std::string(1 << 16, char(index)));
    return store->Get(key(index + 1), std::chrono::seconds(60));
  });
  for (int index = 0; index < 8; ++index) {
    BOOST_TEST((Must(values[index]) == std::string(1 << 16, char((index + 1) % 8))));
  }
  BOOST_TEST(Fails(store->Get("absent", std::chrono::milliseconds(5)).status(),
                   StatusCode::kDeadlineExceeded, "absent"));
  std::filesystem::remove_all(directory);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace pjrt_bridge
