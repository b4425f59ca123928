"""TPU discovery, meshes and clients, on described hosts and the fake plugin."""

import http.server
import os
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pjrt_bridge as pb
from support.hosts import srun
from support.running import answer
from support.tpu.plans import column, environments

SLICE = {"TPU_WORKER_HOSTNAMES": "a, b,c,d\n", "TPU_WORKER_ID": 2}


def tpu():
    return pb.discover()["tpu"]


@pytest.mark.parametrize(
    ("generation", "chips", "devices", "processes"),
    [("v2", 4, 8, 4), ("v3", 4, 8, 4), ("v4", 4, 4, 4), ("v5e", 8, 8, 8), ("v5e", 1, 1, 1),
     ("v5p", 4, 4, 4), ("v6e", 4, 4, 4), ("7x", 4, 8, 8)],
)  # fmt: skip
def test_generations(host, generation, chips, devices, processes):
    host.tpus(generation, chips)
    assert [chip.kind for chip in tpu().chips] == [f"TPU {generation}"] * chips
    assert (tpu().device_count, tpu().problem) == (devices, None)
    assert pb.resolve() == pb.Selection(
        "tpu", tuple(range(devices)), processes, devices // processes
    )


def test_a_chip_of_an_unknown_generation_is_listed_but_unusable(host):
    host.pci("0000:00:1f.0", vendor="0x1ae0", device="0x0083")
    assert tpu().chips == (pb.Chip("TPU with PCI id 0x0083", "0000:00:1f.0"),)
    assert (tpu().device_count, "unknown generation" in tpu().problem) == (0, True)


def test_a_short_count_says_why(host):
    host.tpus("v5e", 4)
    (host.root / "dev/vfio/10").unlink()
    assert (tpu().device_count, "/dev/vfio/10 is missing" in tpu().problem) == (3, True)
    (host.root / "dev/vfio/10").touch(0)
    assert (tpu().device_count, "no permission to open /dev/vfio/10" in tpu().problem) == (3, True)


@pytest.mark.parametrize(
    ("generation", "variable", "mask", "count"),
    [
        ("v5e", "TPU_VISIBLE_CHIPS", "1,1", 0),
        ("v5e", "TPU_VISIBLE_CHIPS", "4", 0),
        ("v5e", "TPU_VISIBLE_CHIPS", "x", 0),
        ("v5e", "TPU_VISIBLE_CHIPS", "-1", 0),
        ("v5e", "TPU_VISIBLE_CHIPS", "0,-1", 0),
        ("v5e", "TPU_VISIBLE_DEVICES", "3", 1),
        ("v5e", "TPU_VISIBLE_DEVICE_PATHS", "/dev/vfio/8", 1),
        ("v5e", "TPU_VISIBLE_DEVICE_PATHS", "/dev/vfio/7", 0),
        ("7x", "TPU_VISIBLE_CHIPS", "2,3,4,5", 0),
        ("7x", "TPU_VISIBLE_DEVICE_PATHS", "/dev/vfio/8", 2),
    ],
)
def test_a_mask_that_leaves_too_few_is_named(host, setenv, generation, variable, mask, count):
    host.tpus(generation, 4)
    setenv(**{variable: mask})
    assert (tpu().device_count, f"{variable}={mask}" in tpu().problem) == (count, True)


def test_workers_get_the_chips_behind_any_mask(host, setenv):
    host.tpus("v6e", 8)

    @settings(derandomize=True, database=None, deadline=None)
    @given(st.permutations(range(8)), st.integers(1, 8), st.sampled_from([",", " , "]), st.data())
    def check(order, visible, comma, data):
        setenv(TPU_VISIBLE_CHIPS=comma.join(map(str, order[:visible])) + comma)
        assert tpu().device_count == visible
        count = data.draw(st.sampled_from([n for n in (1, 2, 4, 8) if n <= visible]))
        chosen = data.draw(st.permutations(range(visible)))[:count]
        workers = environments(chosen)
        assert column(workers, "TPU_VISIBLE_CHIPS") == [str(order[index]) for index in chosen]
        addresses = [f"localhost:{port}" for port in column(workers, "TPU_PROCESS_PORT")]
        assert workers[0]["TPU_PROCESS_ADDRESSES"].split(",") == addresses
        assert len(set(addresses)) == count

    check()


@pytest.mark.parametrize(
    ("generation", "chips", "devices", "per_process", "processes", "per_process_chips", "masks"),
    [
        ("v4", 4, "auto", None, "2,2,1", "1,1,1", ["0", "1", "2", "3"]),
        ("v5e", 8, "auto", None, "2,4,1", "1,1,1", [*"01234567"]),
        ("v3", 4, "auto", None, "2,2,1", "1,1,1", ["0", "1", "2", "3"]),
        ("v3", 4, [4, 5], None, "1,1,1", "1,1,1", ["2"]),
        ("v4", 4, [2, 3], None, "1,2,1", "1,1,1", ["2", "3"]),
        ("v4", 4, "auto", 2, "2,1,1", "1,2,1", ["0,1", "2,3"]),
        ("v4", 4, "auto", 4, "1,1,1", "2,2,1", ["0,1,2,3"]),
        ("v6e", 8, "auto", 4, "1,2,1", "2,2,1", ["0,1,2,3", "4,5,6,7"]),
        ("7x", 4, "auto", None, "2,2,1,2", "1,1,1,1", [*"01234567"]),
        ("7x", 4, 2, None, "1,1,1,2", "1,1,1,1", ["0", "1"]),
        ("7x", 4, "auto", 4, "2,1,1", "1,2,1", ["0,1", "2,3"]),
    ],
)
def test_meshes(host, generation, chips, devices, per_process, processes, per_process_chips, masks):
    host.tpus(generation, chips)
    workers = environments(devices, per_process)
    assert column(workers, "TPU_VISIBLE_CHIPS") == masks
    assert column(workers, "CLOUD_TPU_TASK_ID") == [str(n) for n in range(len(masks))]
    assert set(column(workers, "TPU_PROCESS_BOUNDS")) == {processes}
    assert set(column(workers, "TPU_CHIPS_PER_PROCESS_BOUNDS")) == {per_process_chips}


@pytest.mark.parametrize(
    ("generation", "devices", "per_process", "possible"),
    [("v4", 3, None, "1, 2, 4"), ("v3", 1, None, "2, 4, 8"), ("v3", [1, 2], None, "together"),
     ("v3", "auto", 1, "2, 4, 8"), ("7x", [1, 2], None, "together"), ("v4", 4, 3, "1, 2, 4")],
)  # fmt: skip
def test_an_impossible_subset_lists_the_possible(host, generation, devices, per_process, possible):
    host.tpus(generation, 4)
    with pytest.raises(pb.InvalidArgumentError) as caught:
        environments(devices, per_process)
    assert possible in caught.value.hint


@pytest.mark.parametrize("generation", ["v3", "7x"])
def test_workers_run_a_replica_per_device(host, setenv, generation):
    host.tpus(generation, 4)
    share = 2 if generation == "v3" else 1
    setenv(FAKE_PLUGIN_DEVICES=share, TPU_VISIBLE_DEVICES="0,1,2,3", CLOUD_TPU_TASK_ID=9)

    def report(rank):
        chip = pb.device().attributes["TPU_VISIBLE_CHIPS"]
        return (
            pb.world_size(),
            pb.process_index(),
            chip,
            pb.device().id,
            os.environ["TPU_VISIBLE_DEVICES"] == chip,
        )

    assert pb.spawn(report) == [(8, n // share, str(n // share), n % share, True) for n in range(8)]


@pytest.mark.parametrize("shape", [{"TPU_HOST_BOUNDS": "1,1,4"}, {"TPU_TOPOLOGY": "2x2x4"}])
def test_the_hosts_of_a_slice_form_one_world(host, setenv, shape):
    host.tpus("v4", 4)
    setenv(**SLICE, **shape)
    workers = pb.spawn(lambda rank: {**os.environ, "rank": rank, "world": pb.world_size()})
    assert column(workers, "rank") == [8, 9, 10, 11]
    assert column(workers, "CLOUD_TPU_TASK_ID") == ["8", "9", "10", "11"]
    assert column(workers, "TPU_PROCESS_PORT") == ["8476", "8477", "8478", "8479"]
    expected = {
        "world": 16, "TPU_PROCESS_BOUNDS": "2,2,4", "MASTER_ADDR": "a", "MASTER_PORT": "29500",
        "TPU_PROCESS_ADDRESSES": ",".join(f"{h}:{p}" for h in "abcd" for p in range(8476, 8480)),
    }  # fmt: skip
    assert workers[3].items() >= expected.items()
    assert column(environments(2), "WORLD_SIZE") == ["2", "2"]


def test_the_hosts_of_a_slice_agree_on_ports_whatever_their_masks(host, setenv):
    host.tpus("v4", 4)
    setenv(**SLICE, TPU_HOST_BOUNDS="1,1,4", TPU_VISIBLE_CHIPS="3,1,2,0")
    assert column(environments(), "TPU_PROCESS_PORT") == ["8476", "8477", "8478", "8479"]


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        (SLICE, "TPU_HOST_BOUNDS"),
        (SLICE | {"TPU_HOST_BOUNDS": "1,1,4", "TPU_WORKER_ID": 4}, "TPU_WORKER_ID"),
        ({"TPU_HOST_BOUNDS": "1,1,4"}, "TPU_WORKER_HOSTNAMES"),
        ({"TPU_ACCELERATOR_TYPE": "v4-32"}, "TPU_WORKER_HOSTNAMES"),
    ],
)
def test_half_a_slice_is_an_error(host, setenv, variables, named):
    host.tpus("v4", 4)
    setenv(**variables)
    with pytest.raises(pb.InvalidArgumentError, match=named):
        environments()


@pytest.mark.parametrize(
    ("generation", "chips", "presets", "bounds"),
    [
        (
            "v3",
            4,
            {"TPU_PROCESS_ADDRESSES": "local", "TPU_WORKER_HOSTNAMES": "WARNING: not set, so"},
            "2,2,1",
        ),
        (
            "v5e",
            1,
            {"TPU_CHIPS_PER_HOST_BOUNDS": "2,2,1", "TPU_ACCELERATOR_TYPE": "v5e-1"},
            "1,1,1",
        ),
        (
            "v5e",
            8,
            {"TPU_CHIPS_PER_HOST_BOUNDS": "4,2,1", "TPU_ACCELERATOR_TYPE": "v5litepod-8"},
            "4,2,1",
        ),
    ],
    ids=["kaggle", "colab", "override"],
)
def test_preset_variables(host, setenv, generation, chips, presets, bounds):
    host.tpus(generation, chips)
    setenv(**presets)
    worker = environments()[0]
    assert worker["TPU_PROCESS_BOUNDS"] == bounds
    assert worker["TPU_PROCESS_ADDRESSES"] == ",".join(
        f"localhost:{8476 + n}" for n in range(chips)
    )


@pytest.fixture
def metadata(host, monkeypatch):
    """A mock server on loopback. A key that it has no text for gets no answer at all."""
    released = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            key = self.path.removeprefix("/computeMetadata/v1/instance/attributes/")
            server.asked.append((key, self.headers["Metadata-Flavor"]))
            if key not in server.texts:
                released.wait(60)
                return
            self.send_response(200)
            self.end_headers()
            self.wfile.write(server.texts[key].encode())

    host.tpus("v4", 4)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked = []
        server.texts = {
            "tpu-env": "WORKER_ID: '1'\nHOST_BOUNDS: '1,1,2'\nCHIPS_PER_HOST_BOUNDS: '2,2,1'\n",
            "worker-network-endpoints": "w0:7:host-a,host-b",
        }
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("GCE_METADATA_HOST", f"127.0.0.1:{server.server_port}")
        monkeypatch.delenv("TPU_SKIP_MDS_QUERY")
        yield server
        released.set()
        server.shutdown()


def test_metadata_is_asked_once(metadata):
    assert pb.spawn(lambda rank: rank) == [4, 5, 6, 7]
    assert environments()[0]["TPU_PROCESS_ADDRESSES"].startswith("host-a:8476,")
    assert metadata.asked == [("tpu-env", "Google"), ("worker-network-endpoints", "Google")]


def test_metadata_is_asked_only_by_a_launch_that_needs_it(metadata, setenv):
    pb.discover(), pb.resolve(), environments(2), pb.spawn(abs, accelerator="cpu")
    setenv(TPU_WORKER_HOSTNAMES="localhost")
    environments()
    setenv(TPU_WORKER_HOSTNAMES="", TPU_HOST_BOUNDS="1,1,1")
    environments()
    setenv(TPU_HOST_BOUNDS="", TPU_SKIP_MDS_QUERY="0")
    environments()
    assert metadata.asked == []


@pytest.mark.slow
def test_silent_metadata_means_one_host_and_a_warning(metadata):
    metadata.texts.clear()
    with pytest.warns(RuntimeWarning, match="within 2 s"):
        assert pb.spawn(lambda rank: pb.world_size()) == [4] * 4


@pytest.mark.slow
def test_metadata_that_names_no_hosts_of_a_slice_is_an_error(metadata):
    del metadata.texts["worker-network-endpoints"]
    with pytest.raises(pb.UnavailableError, match="part of a TPU slice"):
        environments()


def test_metadata_tells_what_the_environment_does_not_of_other_slices(metadata, setenv):
    metadata.texts["tpu-env"] += (
        "MEGASCALE_NUM_SLICES: '3'\nMEGASCALE_SLICE_ID: '2'\n"
        "MEGASCALE_COORDINATOR_ADDRESS: '10.0.0.7:9000'\n"
    )
    names = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MEGASCALE_PORT")
    assert [*map(environments()[1].get, names)] == ["21", "24", "10.0.0.7", "9002"]
    setenv(MEGASCALE_SLICE_ID=1)
    assert environments()[1]["RANK"] == "13"
    setenv(MEGASCALE_NUM_SLICES=1)
    assert column(environments(), "WORLD_SIZE") == ["8"] * 4
    assert environments()[0]["SKIP_MEGASCALE_PJRT_CLIENT"]


def test_a_busy_chip_names_its_holder(host):
    host.tpus("v5e", 4).holder(4242, "/dev/vfio/9", "python", "train.py", "--token=s3cret")
    for use in (pb.init, lambda: pb.spawn(abs)):
        with pytest.raises(pb.UnavailableError, match=r"process 4242 \(python train.py\)"):
            use()
    assert pb.spawn(abs, devices=[0, 1]) == [0, 1]  # /dev/vfio/10 and /dev/vfio/11.


def test_spawn_refuses_a_tpu_that_its_caller_holds(host):
    host.tpus("v4", 1)
    pb.init()
    with pytest.raises(pb.FailedPreconditionError, match=r"shutdown\(\)"):
        pb.spawn(abs)
    pb.shutdown()
    with (
        (host.root / "dev/accel0").open(),
        pytest.raises(pb.FailedPreconditionError, match="Restart"),
    ):
        pb.spawn(abs)
    assert pb.spawn(abs) == [0]


def test_init_on_a_subset_tells_the_plugin_once_and_leaves_no_trace(host):
    host.tpus("v4", 4)
    code = """
        told = pb.init("tpu", [2, 3]).devices()[0].attributes
        pb.shutdown()
        try:
            pb.init("tpu", [0, 1])
        except pb.FailedPreconditionError as error:
            told["hint"] = error.hint
        pb.init("tpu", [2, 3])
        print((told, pb.discover()["tpu"].device_count))
    """
    told, count = answer(code, env={"FAKE_PLUGIN_DEVICES": "2"})
    assert (told["TPU_VISIBLE_CHIPS"], told["TPU_CHIPS_PER_PROCESS_BOUNDS"]) == ("2,3", "1,2,1")
    assert ("Restart" in told["hint"], count) == (True, 4)


@pytest.mark.parametrize("call", ["own(0)", "pb.spawn(own)[0]"])
def test_a_task_of_another_launcher_takes_its_place_in_the_mesh(host, call):
    host.tpus("v4", 4)
    code = f"""
        def own(rank):
            told = pb.device().attributes
            return told["TPU_VISIBLE_CHIPS"], told["TPU_PROCESS_BOUNDS"]
        print({call})
    """
    assert answer(code, env=srun(2, [4])) == ("2", "2,2,1")


def test_a_joined_v3_task_runs_both_its_replicas(host):
    host.tpus("v3", 4)
    code = (
        "print([pb.spawn(lambda n: (n, pb.world_size()), accelerator=a) for a in ('tpu', 'cpu')])"
    )
    assert answer(code, env=srun(1, [4])) == [[(2, 8), (3, 8)], [(1, 4)]]
