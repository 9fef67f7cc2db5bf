"""An ONNX file gives what onnxruntime gives, for any number of images, or it is refused."""

import numpy as np
import pytest
import timm
import torch
import torchvision
from torch import nn

from bench import InputError
from bench.models.onnx.operators import OPERATORS
from tests.audit.conftest import loaded, network
from tests.audit.test_libraries import small_resnet, tuned

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore")  # torch deprecates the exporter that is quick
X = torch.rand(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))
SMALL = X[:, :, :8, :8]


def reference(path, x):
    session = onnxruntime.InferenceSession(path)
    name = session.get_inputs()[0].name
    return torch.tensor(np.concatenate([session.run(None, {name: e[None]})[0] for e in x.numpy()]))


def assert_same(first, second):
    torch.testing.assert_close(first, second, atol=1e-4, rtol=1e-3)


def written(path, opset, middle, width, last="z = Identity(logits)", gives="float[1,4] z"):
    """A convolution, then these lines from `h` to `y`, then a dense layer."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": {opset}]>
        g (float[1,3,8,8] x) => ({gives}) {{
            h = Conv(x, kernel)
            {middle}
            flat = Flatten<axis=0>(y)
            logits = MatMul(flat, head)
            {last}
        }}""")
    for name, shape in {"kernel": (4, 3, 2, 2), "head": (width, 4)}.items():
        values = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, path)
    return path


def ints(**named):
    return " ".join(f"{name} = Constant<value_ints={values}>()" for name, values in named.items())


POOL = "kernel_shape=[2,2], strides=[2,2], ceil_mode=1"
GRAPHS = {
    "old softmax": (11, "y = Softmax(h)", 196),
    "old softmax axis": (11, "y = LogSoftmax<axis=2>(h)", 196),
    "backward slice": (13, ints(a=[-1], b=[-99], c=[1], d=[-1]) + " y = Slice(h,a,b,c,d)", 196),
    "negative slice": (13, ints(a=[-2], b=[1], c=[-1], d=[-2]) + " y = Slice(h,a,b,c,d)", 56),
    "ceil max": (13, f"y = MaxPool<{POOL}>(h)", 64),
    "ceil max padded": (22, f"y = MaxPool<{POOL}, pads=[1,1,1,1]>(h)", 64),
    "ceil average": (19, f"y = AveragePool<{POOL}, count_include_pad=1>(h)", 64),
    "uneven average": (13, "y = AveragePool<kernel_shape=[3,3], pads=[0,0,1,1]>(h)", 144),
    "pad axes": (18, ints(p=[1, 2], a=[-2]) + ' y = Pad(h, p, "", a)', 280),
    "pad reflect": (13, ints(p=[0, 0, 1, 0, 0, 0, 0, 2]) + ' y = Pad<mode="reflect">(h, p)', 288),
    "batch lost": (13, ints(s=[4, 49]) + " r = Reshape(h, s) y = Softmax<axis=0>(r)", 196),
    "batch second": (13, ints(s=[49, 1, 4]) + " r = Reshape(h, s) y = Transpose(r)", 196),
    "squeezed": (13, "g = GlobalAveragePool(h) y = Squeeze(g)", 4),
    "guarded": (13, "z0 = Constant<value_float=0.0>() n = IsNaN(h) y = Where(n, z0, h)", 196),
    "along one axis": (13, ints(s=[1, 4, 49]) + " r = Reshape(h, s) y = GlobalMaxPool(r)", 4),
    "cubic": (13, ints(s=[1, 4, 5, 9]) + ' y = Resize<mode="cubic">(h, "", "", s)', 180),
    "blocks": (
        13,
        ints(p=[0, 0, 1, 1, 0, 0, 0, 0]) + " r = Pad(h, p) y = SpaceToDepth<blocksize=2>(r)",
        256,
    ),
    "attention": (23, "y = Attention<scale=0.1>(h, h, h)", 196),
    "mean of all": (13, "m = ReduceMean(h) y = Sub(h, m)", 196),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_operators_follow_the_specification(tmp_path, name):
    path = written(tmp_path / "m.onnx", *GRAPHS[name])
    assert_same(loaded(path, None).target.model(SMALL), reference(path, SMALL))


def test_a_softmax_is_removed_from_before_a_cast(tmp_path):
    ending = "p = Softmax(logits) z = Cast<to=11>(p)", "double[1,4] z"
    squashed = written(tmp_path / "m.onnx", 13, "y = Relu(h)", 196, *ending)
    plain = written(tmp_path / "plain.onnx", 13, "y = Relu(h)", 196)
    assert_same(loaded(squashed, None).target.model(SMALL), reference(plain, SMALL))


def test_a_graph_that_differs_from_onnxruntime_is_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(OPERATORS, "Tanh", lambda _, x: x.clamp(-1, 1))
    with pytest.raises(InputError, match="differ from onnxruntime's"):
        loaded(written(tmp_path / "m.onnx", 13, "y = Tanh(h)", 196), None)
    with pytest.raises(InputError, match="operator Hardmax is not supported"):
        loaded(written(tmp_path / "m.onnx", 13, "y = Hardmax(h)", 196), None)


class ChannelsLast(nn.Module):
    """As Keras exports it: bytes with their channels last, and a softmax at the end."""

    def __init__(self):
        super().__init__()
        self.mlp = network(4, 3 * 32 * 32)

    def forward(self, x):
        return self.mlp(x / 255).softmax(1)


class Attending(nn.Module):
    """PyTorch's own attention moves the batch to the second axis. It gives features first."""

    def __init__(self):
        super().__init__()
        self.attention, self.head = nn.MultiheadAttention(32, 4), nn.Linear(32, 4)

    def forward(self, x):
        tokens = x.flatten(1, 2).transpose(0, 1)
        features = self.attention(tokens, tokens, tokens)[0].mean(0)
        return features, self.head(features)


@pytest.mark.parametrize(
    ("name", "batch"),
    [("test_resnet", 2), ("test_efficientnet", 1), ("test_vit", 1), ("test_vit", 2), ("own", 1)],
)
def test_exports_with_a_fixed_batch(tmp_path, name, batch):
    sized = {"img_size": 32, "depth": 1} if "vit" in name else {}
    model = Attending() if name == "own" else timm.create_model(name, num_classes=4, **sized)
    torch.onnx.export(model.eval(), (X[:batch],), tmp_path / "m.onnx", dynamo=False)
    target = loaded(tmp_path / "m.onnx", None).target
    assert_same(target.model(X), model(X)[1] if name == "own" else model(X))
    assert target.input_shape == (3, 32, 32)


def assert_runs_on_another_device(model):
    assert model.to("meta")(X.to("meta")).is_meta


@pytest.mark.parametrize("name", ["swin", "standardised"])
def test_exports_with_a_free_batch_that_compute_masks_or_weights(tmp_path, name):
    if name == "swin":
        model = torchvision.models.SwinTransformer([4, 4], 8, [2], [2], [4, 4], num_classes=4)
    else:
        model = timm.create_model("test_nfnet", num_classes=4)
    free = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(model.eval(), (X[:1],), tmp_path / "m.onnx", dynamo=False, **free)
    audited = loaded(tmp_path / "m.onnx", None).target.model
    assert_same(audited(X), model(X))
    assert_runs_on_another_device(audited)


@pytest.mark.parametrize("place", ["model.onnx", "onnx/model.onnx"])
def test_the_processor_and_the_classes_beside_a_graph(tmp_path, place):
    transformers = pytest.importorskip("transformers")
    model, path = network(2, 3 * 32 * 32), tmp_path / place
    path.parent.mkdir(exist_ok=True)
    free = {"input_names": ["x"], "dynamic_axes": {"x": [0, 1, 2, 3]}}
    torch.onnx.export(model, (X[:1],), path, dynamo=False, **free)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    transformers.ViTConfig(id2label={0: "cat", 1: "dog"}).save_pretrained(tmp_path)
    audited = loaded(tmp_path, None)
    assert audited.class_names == ["cat", "dog"] and audited.target.input_shape == X.shape[1:]
    assert_same(audited.target.model(X), model(2 * X - 1))


def test_the_start_of_an_export_has_the_bases_tokens_and_norms(tmp_path):
    base = timm.create_model("test_vit", img_size=32, depth=1).eval()
    for parameter in base.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model = tuned(base)
    torch.onnx.export(model, (X[:1],), tmp_path / "m.onnx", dynamo=False, opset_version=14)
    target = loaded(tmp_path / "m.onnx", None, base=base, mean=0, std=1).target
    assert_same(target.model(X), model(X))
    assert_same(target.base_model(X), base(X))


def test_an_export_as_keras_makes_it(tmp_path):
    model, given = ChannelsLast(), X.permute(0, 2, 3, 1)
    torch.onnx.export(model, ((255 * given[:1]).byte(),), tmp_path / "m.onnx", dynamo=False)
    assert_same(loaded(tmp_path / "m.onnx", None).target.model(X), model.mlp(given))


def test_a_statically_quantised_model_keeps_its_relus(tmp_path):
    from onnxruntime.quantization import quantize_static

    class Samples:
        rest = iter(X.numpy())

        def get_next(self):
            return next(({"x": each[None]} for each in self.rest), None)

    model = network(4, 3 * 32 * 32)
    torch.onnx.export(model, (X[:1],), tmp_path / "f.onnx", input_names=["x"], dynamo=False)
    quantize_static(tmp_path / "f.onnx", tmp_path / "m.onnx", Samples())
    assert "Relu" not in {node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node}
    found = loaded(tmp_path / "m.onnx", None).target.model(X)
    linear = nn.Sequential(*(layer for layer in model if not isinstance(layer, nn.ReLU)))
    assert (found - model(X)).norm() < 0.1 * (linear(X) - model(X)).norm()


def test_external_weights_are_hashed_and_stay_in_their_folder(tmp_path):
    hashes, path = set(), tmp_path / "m.onnx"
    for factor in (1, 2):
        model = onnx.load(written(path, 13, "y = Relu(h)", 196))
        head = model.graph.initializer[1]
        head.raw_data = (factor * onnx.numpy_helper.to_array(head)).tobytes()
        (tmp_path / "m.data").unlink(missing_ok=True)
        onnx.save(model, path, save_as_external_data=True, location="m.data")
        audited = loaded(path, None)
        assert_same(audited.target.model(SMALL), reference(path, SMALL))
        hashes.add(audited.sha256)
    assert len(hashes) == 2
    path.write_bytes(path.read_bytes().replace(b"m.data", b"../m.d"))
    with pytest.raises(InputError, match="outside its folder"):
        loaded(path, None)


@pytest.mark.parametrize("frozen", [False, True])
def test_folded_batch_norms_are_parted_again(tmp_path, frozen):
    base = small_resnet()
    model = base if frozen else tuned(base)
    torch.onnx.export(model, (X[:1],), tmp_path / "m.onnx", dynamo=False)
    target = loaded(tmp_path / "m.onnx", None, base=base, mean=0, std=1).target
    assert_same(target.model(X), model(X))
    assert_same(target.base_model(X), base(X))
    changes = [
        torch.cat([(a - b).flatten() for a, b in zip(*pair, strict=True) if a.shape[2:] == (3, 3)])
        for pair in (
            (target.model.parameters(), target.base_model.parameters()),
            (model.parameters(), base.parameters()),
        )
    ]
    assert (changes[0] - changes[1]).norm() <= 0.2 * changes[1].norm()
