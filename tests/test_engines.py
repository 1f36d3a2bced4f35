"""One contract for every back end that this machine has, and the choice between them."""

import gc
import importlib.util
import json
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import stand_in
from hypothesis import given
from hypothesis import strategies as st
from onnx import parser
from support import assert_refused, cli, photo

from restht_deploy.bundles import builtin
from restht_deploy.bundles.bundle import CAPTION_GRAPHS, Bundle, Port
from restht_deploy.cli.bench import bench
from restht_deploy.diagnostics import gpu_report, timings
from restht_deploy.engines import probes
from restht_deploy.engines.base import MAX_BATCH
from restht_deploy.engines.comparison import measurements
from restht_deploy.engines.gpu import Gpu
from restht_deploy.engines.graphs import save_without_uint8_shapes
from restht_deploy.engines.int8 import quantise_unsaturating
from restht_deploy.engines.onnx_runtime import OnnxBackend, OnnxEngine
from restht_deploy.engines.selection import BackendOptions, load_all, load_verified
from restht_deploy.engines.tensorrt_build import TensorRt
from restht_deploy.engines.verify import verdict
from restht_deploy.errors import BackendError
from restht_deploy.inference import runtime as inference
from restht_deploy.support.files import sha256

PHOTOS = ("chelsea", "coffee", "astronaut", "rocket")


# FP16 graphs are for GPUs, but a CPU can check their numbers.
ON_THIS_MACHINE = [*BackendOptions().candidates(), ("cpu", "fp16")]
ON_THE_STAND_IN = [
    ("stand-in", "tensorrt", "fp32", "replayed"),
    ("stand-in", "tensorrt", "fp32", "direct"),
    ("stand-in", "tensorrt_rtx", "fp16", "replayed"),
    ("stand-in", "cuda", "fp32", "replayed"),
]


@pytest.fixture(scope="class", params=ON_THIS_MACHINE + ON_THE_STAND_IN, ids=" ".join)
def loaded(request, cache):
    """A bundle, a back end and its engines."""
    if request.param in ON_THIS_MACHINE:
        try:
            backend = BackendOptions().make(*request.param)
        except BackendError as error:
            pytest.skip(str(error))
        bundle = builtin.open_bundle()
        yield bundle, backend, load_all(bundle, backend)
        return
    if not stand_in.is_available():
        pytest.skip("the extra tensorrt-rtx is not installed")
    _, kind, precision, mode = request.param
    bundle, flavour = request.getfixturevalue("light"), None if kind == "cuda" else kind
    with stand_in.gpu(flavour, index=1) as device, pytest.MonkeyPatch.context() as patches:
        patches.setenv("RESTHT_CACHE", str(bundle.folder / "cache"))
        patches.setattr(sys, "frozen", True, raising=False)  # saves starting a child process
        backend = BackendOptions(gpu=1).make("tensorrt" if flavour else "cuda", precision)
        backend = backend.with_replay(mode == "replayed")
        engines = load_all(bundle, backend)
        yield bundle, backend, engines
        assert bool(device.counts["replays"]) == backend.replays
        engines.clear()
        gc.collect()
        assert device.problems() == []


@pytest.fixture(scope="module")
def light(real, tmp_path_factory):
    """The built-in model with a frame encoder that costs nothing: one matrix, fitted to give the
    real features for the pictures of `real`."""
    bundle, folder = builtin.open_bundle(), tmp_path_factory.mktemp("light")
    pixels, features = real
    inverse = np.linalg.pinv(pixels[:, ::32, ::32].reshape(len(pixels), -1) / 255) / 255
    model = parser.parse_model(
        """<ir_version: 10, opset_import: ["": 20]> g (uint8[n, 224, 224, 3] pixels) => (
        float[n, 768] appearance, float[n, 6, 768] regions, float[n, 6, 4] boxes,
        float[n, 6, 8] top_things)
        <int64[2] starts = {0, 0}, int64[2] ends = {224, 224}, int64[2] axes = {1, 2},
         int64[2] steps = {32, 32}, int64[3] rows = {0, 6, -1}> {
            floats = Cast<to = 1>(pixels)
            sampled = Slice(floats, starts, ends, axes, steps)
            flat = Flatten(sampled)
            appearance = MatMul(flat, to_appearance)
            flat_regions = MatMul(flat, to_regions)
            regions = Reshape(flat_regions, rows)
            flat_boxes = MatMul(flat, to_boxes)
            boxes = Reshape(flat_boxes, rows)
            flat_things = MatMul(flat, to_top_things)
            top_things = Reshape(flat_things, rows) }"""
    )
    for name, values in features.items():
        weight = (inverse @ values.reshape(len(values), -1)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"to_{name}"))
    onnx.save(model, folder / "frame_encoder.onnx")
    for name in ("local_encoder.onnx", "decoder.onnx", "tokenizer.json"):
        (folder / name).symlink_to(bundle.folder / name)
    graphs = {name: bundle.manifest.graphs[name] for name in CAPTION_GRAPHS}
    own_hash = {"sha256": sha256(folder / "frame_encoder.onnx")}
    graphs["frame_encoder"] = graphs["frame_encoder"].model_copy(update=own_hash)
    yield Bundle(folder, bundle.manifest.model_copy(update={"graphs": graphs}))
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def real(cache):
    """Real pictures, and their features from the FP32 graph."""
    pixels = np.stack([photo(name)[8:232, 48:272] for name in PHOTOS])
    engine = OnnxBackend("fp32").load(builtin.open_bundle(), "frame_encoder")
    return pixels, engine.run({"pixels": pixels}, ["appearance", "regions", "boxes", "top_things"])


def start_state(loaded, real, batch, fetch=()):
    bundle, _, engines = loaded
    shapes = {
        name: port.shape for name, port in bundle.manifest.graphs["local_encoder"].inputs.items()
    }
    outputs = engines["local_encoder"].run(probes.windows(batch, shapes, real[1]), fetch)
    return {name: outputs[name] for name in bundle.manifest.state_names}


def step(loaded, state, tokens, parents):
    inputs = {"tokens": np.int32(tokens), "parents": np.int32(parents), **state}
    outputs = loaded[2]["decoder"].run(inputs, ["logits", "top_tokens", "top_logprobs"])
    return outputs, {name: outputs[f"next_{name}"] for name in state}


class TestContract:
    """A class, so that a stand-in is gone before the tests after it."""

    def test_it_passes_its_own_check(self, loaded):
        rows = verdict(*loaded)
        assert {row.graph for row in rows} == {*loaded[2], "sentences"}
        assert [row.problem for row in rows if not row.passed] == []

    def test_real_frames_agree_with_fp32_alone_and_in_a_batch(self, loaded, real):
        pixels, expected = real
        engine, least = loaded[2]["frame_encoder"], 0.985 if "int8" in loaded[1].name else 0.999
        alone = [
            engine.run({"pixels": frame[None]}, ["appearance"])["appearance"] for frame in pixels
        ]
        together = engine.run({"pixels": pixels}, ["appearance"])["appearance"]
        for features in (np.concatenate(alone), together):
            assert probes.cosines(features, expected["appearance"]).mean() > least

    def test_only_what_is_fetched_comes_back_and_it_stays_intact(self, loaded, real):
        outputs, state = step(loaded, start_state(loaded, real, 1), [3], [0])
        assert not any(isinstance(value, np.ndarray) for value in state.values())
        assert outputs["top_tokens"][0, 0] == outputs["logits"].argmax()
        kept = outputs["logits"].copy()
        for token in (5, 6, 7):
            state = step(loaded, state, [token], [0])[1]
        assert (outputs["logits"] == kept).all()

    def test_beams_fan_out_and_change_places_on_the_device(self, loaded, real):
        state = step(loaded, start_state(loaded, real, 1), [2], [0])[1]
        state = step(loaded, state, range(10, 10 + MAX_BATCH), [0] * MAX_BATCH)[1]
        crowded = step(loaded, state, [40, 40], [9, 1])[0]["logits"]
        for row, token in enumerate((19, 11)):
            state = start_state(loaded, real, 1)
            for word in (2, token, 40):
                outputs, state = step(loaded, state, [word], [0])
            errors = np.abs(crowded - outputs["logits"]).mean(1)
            assert errors[row] < 0.3 * errors[1 - row]

    def test_a_state_lasts_through_one_more_run_and_may_come_from_the_host(self, loaded, real):
        names = loaded[0].manifest.state_names
        state = step(loaded, start_state(loaded, real, 1), [2], [0])[1]
        first, again = (step(loaded, state, [10], [0])[0]["logits"] for _ in range(2))
        state = step(loaded, start_state(loaded, real, 1, names), [2], [0])[1]
        assert (first == again).all() and (
            first == step(loaded, state, [10], [0])[0]["logits"]
        ).all()

    def test_batches_and_threads_say_what_single_clips_do(self, loaded, real, monkeypatch, capfd):
        monkeypatch.setattr(inference, "load_verified", lambda *_: loaded[1:])
        runtime = inference.Runtime(loaded[0], BackendOptions())
        clips = [{name: rows[index, None] for name, rows in real[1].items()} for index in range(2)]
        together = runtime.search(clips, runtime.style, 4)
        with ThreadPoolExecutor(2) as pool:
            alone = list(pool.map(lambda clip: runtime.search([clip], runtime.style, 4)[0], clips))
        for (score, caption), (own_score, own) in zip(
            *([found[0] for found in side] for side in (together, alone)), strict=True
        ):
            assert (caption.text, score) == (own.text, pytest.approx(own_score, abs=0.01))
        assert "cat" in together[0][0][1].text
        assert capfd.readouterr() == ("", "")

    def test_a_wrong_shape_is_an_error(self, loaded, real):
        state = start_state(loaded, real, 1, ["picture"])
        with pytest.raises(BackendError):
            step(loaded, state | {"picture": state["picture"][:, :-1]}, [2], [0])


def test_whole_sentences_show_a_fault_that_no_single_graph_does(light):
    class Amnesiac(OnnxEngine):
        """It is right for as many steps as the decoder's own probe takes."""

        def run(self, inputs, fetch):
            outputs = super().run(inputs, [*fetch, "next_position"])
            if outputs["next_position"].max() > first_position + len(probes.steps(1, 1)):
                outputs["top_tokens"] += 1
            return outputs

    engines = load_all(light, OnnxBackend("fp32"))
    window = probes.windows(1, {"appearance": (4, 768), "regions": (1, 6, 768)}, None)
    window["boxes"] = np.zeros((1, 1, 6, 4), np.float32)
    first_position = engines["local_encoder"].run(window, ["position"])["position"].item()
    engines["decoder"] = Amnesiac(light.graph_file("decoder"))
    gaps = {(row.graph, row.batch): row.word_gap for row in measurements(light, engines)}
    assert gaps["decoder", 1] == gaps["decoder", 3] == 0 and gaps["sentences", 3] > 0.5


def test_bench_on_a_gpu_prints_a_table_to_paste(light, monkeypatch, capsys):
    if not stand_in.is_available():
        pytest.skip("the extra tensorrt-rtx is not installed")
    light.manifest.write(light.folder)
    monkeypatch.setenv("RESTHT_CACHE", str(light.folder / "cache"))
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    monkeypatch.setattr(timings, "_PICTURE_COUNT", 4)
    monkeypatch.setattr(gpu_report, "_WARM_UP_S", 0)
    monkeypatch.setattr(gpu_report, "_ROUNDS", 1)
    with stand_in.gpu(index=1):
        bench(model=light.folder, precision="fp32", style="msrvtt", gpu=1)
    printed = capsys.readouterr().out
    assert re.search(r"^\| cuda fp32 \| [\d.]+ \| [\d.]+ \|  \|$", printed, re.M)
    assert "tensorrt fp32 was not timed" in printed and "needs the checkpoint" in printed
    results = {"cuda fp16": gpu_report.Speed(5, 300), gpu_report.PYTORCH: gpu_report.Speed(20, 100)}
    with stand_in.gpu():
        assert "| cuda fp16 | 5.0 | 300.0 | 3.00 |" in gpu_report.markdown(results, "", 0)


def test_a_back_end_with_wrong_numbers_is_passed_over_and_the_verdict_kept(
    tiny, monkeypatch, caplog
):
    runs = []

    class WrongAboveBatchOne(OnnxEngine):
        def run(self, inputs, fetch):
            outputs = super().run(inputs, fetch)
            runs.append(1)
            if "logits" in fetch:
                outputs["logits"][1:] *= -1
            return outputs

    class Faulty(OnnxBackend):
        name, identity = "cuda fp16", ("faulty",)

        def load(self, bundle, graph):
            return WrongAboveBatchOne(bundle.graph_file(graph))

    make = BackendOptions.make
    monkeypatch.setattr(
        BackendOptions, "make", lambda c, d, p: make(c, d, p) if d == "cpu" else Faulty(p)
    )
    assert load_verified(tiny[1], BackendOptions())[0].name == "cpu int8"
    assert "decoder at batch 3" in caplog.text
    runs.clear()
    with pytest.raises(BackendError, match="decoder at batch 3"):
        load_verified(tiny[1], BackendOptions("cuda"))
    assert not runs


@pytest.mark.parametrize("backend", ["cuda", "tensorrt"])
def test_a_back_end_that_cannot_run_is_an_error(backend, film, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert_refused(cli("srt", film, "-o", "-", "--backend", backend), backend, "cannot run")


def test_onnxruntime_does_not_fall_back_to_the_cpu_unseen(tiny, monkeypatch):
    monkeypatch.setattr(Gpu, "make_current", lambda _: None)
    with pytest.raises(BackendError, match="onnxruntime"):
        OnnxBackend("fp32", gpu=Gpu(99, "absent", (9, 0), 13000)).load(tiny[1], "decoder")


def test_verify_and_doctor_report(tiny):
    verified = cli("verify", "--model", tiny[1].folder)
    assert verified.returncode == 0 and "cpu int8" in verified.stdout
    assert "onnxruntime" in cli("doctor").stdout


@pytest.fixture
def tensorrt():
    if not importlib.util.find_spec("tensorrt_rtx") and not importlib.util.find_spec("tensorrt"):
        pytest.skip("TensorRT is not installed")
    return TensorRt()


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_the_built_in_model_compiles(tensorrt, tmp_path, precision):
    result = cli("build", "-o", tmp_path, "--precision", precision)
    assert result.returncode == 0, result.stderr
    for graph, described in builtin.open_bundle().manifest.graphs.items():
        facts = json.loads((tmp_path / f"{graph}.engine.json").read_text())
        assert (facts["onnx_sha256"], facts["precision"]) == (described.sha256, precision)
        assert (tmp_path / f"{graph}.engine").stat().st_size > 10**7
    shutil.rmtree(tmp_path)


def test_each_architecture_compiles_and_a_stale_engine_is_not_used(tensorrt, tiny, monkeypatch):
    first = [tensorrt.engine_file(tiny[1], graph, "fp16") for graph in tiny[1].manifest.graphs]
    assert all(file.stat().st_size for file in first)
    assert tensorrt.engine_file(tiny[1], "decoder", "fp16") in first
    monkeypatch.setattr(tensorrt.api, "__version__", "99")
    assert tensorrt.engine_file(tiny[1], "decoder", "fp16") not in first


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("(float[n, 6] x) => (int64[2, m] y) { y = NonZero(x) }", "NonZero"),
        (
            "(float[n, 6] x) => (float[1, 2, 3] y) <int64[3] s = {1, 2, 3}> { y = Reshape(x, s) }",
            "baked in",
        ),
        ("(float[1, 6] x) => (float[1, 6] y) { y = Relu(x) }", "baked in"),
    ],
)
def test_graphs_that_cannot_serve_fail_clearly(tensorrt, tmp_path, graph, message):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> g {graph}')
    onnx.save(model, tmp_path / "odd.onnx")
    with pytest.raises(BackendError, match=message):
        tensorrt.build(tmp_path / "odd.onnx", {"x": Port(dtype="float32", shape=(6,))})


def test_tensorrt_is_given_no_shape_of_uint8(tmp_path):
    model = parser.parse_model(
        '<ir_version: 10, opset_import: ["": 20]> g (uint8[n, 2] x) => (int64[2] y) {y = Shape(x)}'
    )
    onnx.save(model, tmp_path / "a.onnx")
    save_without_uint8_shapes(tmp_path / "a.onnx", tmp_path / "b.onnx")
    nodes = onnx.load(tmp_path / "b.onnx").graph.node
    assert [node.op_type for node in nodes if "x" in node.input] == ["Cast"]
    outputs = OnnxEngine(tmp_path / "b.onnx").run({"x": np.zeros((3, 2), np.uint8)}, ["y"])
    assert outputs["y"].tolist() == [3, 2]


@given(st.integers(0, 10**6), st.integers(1, 64))
def test_int8_weights_cannot_saturate_a_cpu_without_vnni(seed, inputs):
    weight = np.random.default_rng(seed).standard_t(3, (5, inputs)).astype(np.float32)
    rows, scales = quantise_unsaturating(weight)
    pairs = np.pad(rows.astype(int), ((0, 0), (0, inputs % 2))).reshape(5, -1, 2)
    assert 255 * np.abs(pairs.sum(-1)).max() < 2**15
    assert (np.abs(rows * scales[:, None] - weight) <= 0.501 * scales[:, None]).all()
