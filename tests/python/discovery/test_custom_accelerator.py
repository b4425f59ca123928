"""Each test has a process of its own, since a registration lasts."""

import pytest

from support.running import answer

NPU = """
        class Npu(pb.Accelerator):
            name = "Npu"
            def __init__(self, plugin):
                self.path = plugin
            def probe(self):
                return pb.Availability(4, [pb.Chip("NPU 9000", str(n)) for n in range(4)])
            def plugin(self):
                return self.path
            def worker_environment(self, selection, local_process_index):
                return {"NPU_CARD": str(selection.devices[local_process_index])}
            def client_options(self, devices):
                return {"visible_devices": list(devices)}
"""


def test_added_hardware_is_discovered_and_launched_on(fake_plugin):
    code = f"""{NPU}
        def work(rank):
            sent = pb.device().attributes["visible_devices"]
            return pb.replication_devices()[rank], os.environ["NPU_CARD"], sent
        pb.register_accelerator(Npu(sys.argv[1]))
        found = pb.discover()["npu"]
        print((found.device_count, found.plugin, pb.spawn(work, devices="npu:3, NPU:1")))
    """
    assert answer(code, fake_plugin) == (4, fake_plugin, [("NPU:0", "3", [3]), ("NPU:1", "1", [1])])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("Npu.name = 'gpu'", "none of gpu"),
        ("Npu.name = 'my npu'", "underscores"),
        ("del Npu.name", "accelerator's name"),
        ("Npu.probe = lambda self: 1 / 0", "Npu.probe raised ZeroDivisionError"),
        ("Npu.probe = lambda self: 4", "wrong type"),
        ("Npu.worker_environment = lambda *args: {'A': 1}", "the value of A"),
        ("Npu = str", "subclass of pjrt_bridge.Accelerator"),
    ],
)
def test_a_faulty_accelerator_is_an_error(change, words):
    code = f"""{NPU}
        {change}
        try:
            pb.register_accelerator(Npu(None))
            pb.spawn(abs, accelerator="npu")
        except pb.Error as error:
            print((str(error), pb.discover()["cpu"].problem))
    """
    text, cpu_problem = answer(code)
    assert (words in text, cpu_problem) == (True, None), text
