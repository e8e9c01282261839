import functools
import gzip
import hashlib
import http.server
import json
import os
import signal
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import numpy as np
import pooch
import pytest
import torch
from pytest import approx

import flowsim as fs
from flowsim.networks.zoo import datasets
from tests.interface.test_command import flowsim, strict_json
from tests.sweeps.test_sweeps import wait_until

RNG = np.random.default_rng(0)
IMAGES, LABELS = (
    RNG.integers(256, size=(16, 28, 28), dtype=np.uint8),
    np.arange(16, dtype=np.uint8) % 10,
)
RECORDS = np.column_stack([LABELS, RNG.integers(256, size=(16, 3072), dtype=np.uint8)])


def idx(values):
    return (
        bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes() + values.tobytes()
    )


@pytest.fixture
def folder(tmp_path):
    (batches := tmp_path / "data" / "cifar-10-batches-bin").mkdir(parents=True)
    (batches.parent / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(IMAGES)))
    (batches.parent / "train-labels.idx1-ubyte").write_bytes(idx(LABELS))
    RECORDS[:10].tofile(batches / "data_batch_1.bin")
    RECORDS[10:].tofile(batches / "data_batch_4.bin")
    return batches.parent


def test_reading(folder):
    images, labels = fs.dataset("mnist", folder)
    assert ((255 * images[:, 0]).round().tolist(), labels.tolist()) == (
        IMAGES.tolist(),
        LABELS.tolist(),
    )
    images, labels = fs.dataset("cifar-10", folder)
    assert (images.shape, labels.tolist()) == ((16, 3, 32, 32), LABELS.tolist())
    assert 255 * images[12, 2, 1, 5] == approx(RECORDS[12, 1 + 2 * 1024 + 32 + 5])
    assert [len(fs.dataset(test=test)[1]) for test in (False, True)] == [1500, 297]


@pytest.mark.parametrize(
    "damage", [lambda raw: raw[:-3], lambda raw: b"", lambda raw: b"\x63" + raw[1:]]
)
@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("mnist", "train-images-idx3-ubyte.gz"),
        ("mnist", "train-labels.idx1-ubyte"),
        ("cifar-10", "cifar-10-batches-bin/data_batch_4.bin"),
    ],
)
def test_a_damaged_file_is_named(folder, name, file, damage):
    (folder / file).write_bytes(damage((folder / file).read_bytes()))
    with pytest.raises(ValueError, match=file):
        fs.dataset(name, folder)


@pytest.mark.skipif("FLOWSIM_TEST_DATA" not in os.environ, reason="needs the real data sets")
def test_the_real_files():
    root = Path(os.environ["FLOWSIM_TEST_DATA"])
    images, labels = fs.dataset("mnist", root / "mnist")
    assert (images.shape, labels[:5].tolist()) == ((60_000, 1, 28, 28), [5, 0, 4, 1, 9])
    assert images.mean() == approx(0.1307, abs=1e-4)
    images, labels = fs.dataset("cifar-10", root)
    assert labels[:5].tolist() == [6, 9, 9, 4, 1]
    assert images.mean((0, 2, 3)).tolist() == approx([0.4914, 0.4822, 0.4465], abs=3e-3)


def test_downloads_are_checked_and_cached(folder, tmp_path, monkeypatch):
    (folder / "train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(LABELS)))
    with tarfile.open(folder / "cifar-10-binary.tar.gz", "w:gz") as archive:
        archive.add(folder / "cifar-10-batches-bin", "cifar-10-batches-bin")
    sums = {
        file.name: f"md5:{hashlib.md5(file.read_bytes()).hexdigest()}"
        for file in folder.glob("*.gz")
    }
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        wrong = datasets.Source(url, dict.fromkeys(sums, "md5:" + 32 * "0"))
        monkeypatch.setattr(datasets, "SOURCES", {"mnist": wrong})
        with pytest.raises(ValueError, match="intact"):
            fs.dataset("mnist")
        monkeypatch.setattr(
            datasets, "SOURCES", dict.fromkeys(["mnist", "cifar-10"], datasets.Source(url, sums))
        )
        for name in datasets.SOURCES:
            assert torch.equal(fs.dataset(name)[0], fs.dataset(name, folder)[0])
        server.shutdown()
    assert fs.dataset("cifar-10")[1].tolist() == LABELS.tolist()


@pytest.mark.parametrize(
    ("name", "shape", "size"),
    [
        ("mlp", (1, 8, 8), 64 * 32 + 32 + 330),
        ("mnist-cnn", (1, 28, 28), 320 + 26 * 26 * 32 * 128 + 128 + 1290),
        ("cifar-cnn", (3, 32, 32), 62_006),
    ],
)
def test_the_sizes_of_the_models(name, shape, size):
    state, model = torch.get_rng_state(), fs.model(name, shape)
    assert sum(parameter.numel() for parameter in model.parameters()) == size
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    "flags",
    [
        "--model cifar-cnn --data cifar-10",
        "--model vit --param depth=1 --data mnist",
        "--model mnist-cnn --data mnist",
        "--model cgan --flow minimax --data mnist",
    ],
)
def test_each_model_trains_from_the_command(folder, flags):
    rough = "--solver euler --step-size 1e-5 --no-confirm --times 0,2e-5 --json"
    result = strict_json(flowsim(f"train {flags} --folder {folder} {rough}"))
    assert (result["status"], result["samples"], result["total_evaluations"]) == ("horizon", 16, 2)
    assert (
        result["loss"][1] != result["loss"][0]
        if "cgan" in flags
        else result["loss"][1] < result["loss"][0]
    )


def test_a_training_scenario_equals_the_flags_and_the_library(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)
    (scenario := tmp_path / "net.toml").write_text(
        'action = "train"\nflow = "gradient"\nmodel = { name = "mlp", hidden = [] }\n'
        'data = { name = "mnist", folder = "data" }\ntimes = [0, 1]\nweight_decay = 0.1\n'
    )
    ran = strict_json(flowsim(f"run {scenario} --json"))["net"]
    flags = "--flow gradient --hidden '' --data mnist --folder . --times 0,1 --weight-decay 0.1"
    assert ran == strict_json(flowsim(f"train {flags} --json --plot loss.png"))
    assert "--folder FOLDER" in flowsim("show results/net/net.npz --rerun").stderr
    assert ran == strict_json(flowsim("show results/net/net.npz --rerun --folder . --json"))
    assert ran == strict_json(flowsim(f"run {scenario} --json"))["net"]
    assert strict_json(flowsim("show results/net/net.npz --verify --json"))["mu"] == 0.1
    model, loss = fs.model("mlp", (1, 28, 28), hidden=[]), torch.nn.functional.cross_entropy
    direct = fs.train(
        fs.flow("gradient"), model, loss, fs.dataset("mnist", "."), times=[0, 1], weight_decay=0.1
    )
    assert (ran["loss"], ran["metrics"]["training accuracy"][1]) == (direct.loss.tolist(), 1)
    assert flowsim(f"train {flags} --max-evaluations 5").exit_code == 6


TRAIN = ["-m", "flowsim", "train", "--p", "3", "--q", "1.5", "--weight-decay", "1e-3", "--json"]


def output_of(*arguments):
    return json.loads(
        subprocess.run([sys.executable, *arguments], capture_output=True, check=True).stdout
    )


@pytest.mark.slow
@pytest.mark.parametrize("more", [[], ["--batch-size", "50", "--batch-time", "0.25"]])
def test_two_processes_give_the_result_of_one(more):
    arguments = [*TRAIN, "--samples", "101", "--times", "0:1:3", "--dtype", "float64", *more]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        two = output_of(*torchrun, "-m", "--", *arguments[1:])
    assert (two["status"], two["loss"]) == (
        "horizon",
        approx(output_of(*arguments)["loss"], rel=1e-4),
    )


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_result(tmp_path):
    arguments, file = [*TRAIN, "--times", "0:20:11", "--rtol", "1e-4"], tmp_path / "run.npz"
    with subprocess.Popen([sys.executable, *arguments, "--save", file]) as process:
        wait_until(file.exists)
        process.send_signal(signal.SIGKILL)
    assert fs.load(file).status == "interrupted"
    assert output_of(*arguments, "--save", file) == output_of(*arguments)
