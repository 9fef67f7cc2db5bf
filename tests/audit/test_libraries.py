"""A model is built, and its files are prepared, as its own library would do it."""

import argparse
import copy
import json
import re
from dataclasses import replace

import pytest
import safetensors.torch
import skimage.data
import timm
import torch
import torchvision
from PIL import Image
from torch import nn

import bench
from attacks.feature_maps.attack import FeatureMaps
from bench import InputError
from tests.audit.conftest import loaded
from tests.conftest import Photos

transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")
PICTURE = Image.fromarray(skimage.data.chelsea()[::5, ::5])
X = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def on_the_picture(audited):
    pixels = torch.tensor((audited.transform or audited.rescaled_transform)(PICTURE))
    assert pixels.min() >= 0 and pixels.max() <= 1 and pixels.shape == audited.target.input_shape
    return audited.target.model(pixels[None])


def assert_same(first, second):
    torch.testing.assert_close(first, second, atol=1e-4, rtol=1e-4)


def tuned(model):
    """A copy whose every weight has moved a little, and whose statistics have moved a lot."""
    model = copy.deepcopy(model).train()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.01 * parameter.abs().mean() * torch.randn_like(parameter)
        model(3 * X)
    return model.eval()


def small_resnet(**options):
    torch.manual_seed(0)
    return tuned(timm.create_model("test_resnet", zero_init_last=False, **options))


@pytest.fixture
def vit(tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.ViTConfig(image_size=16, patch_size=8, num_hidden_layers=2, **sizes)
    model = transformers.ViTForImageClassification(config).eval()
    model.save_pretrained(tmp_path / "base", max_shard_size="10KB")
    processor = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3, "size": 16}
    (tmp_path / "base/preprocessor_config.json").write_text(json.dumps(processor))
    return model, torch.rand(2, 3, 16, 16)


def test_a_sharded_hugging_face_folder(tmp_path, vit):
    model, x = vit
    target = loaded(tmp_path / "base", None).target
    torch.testing.assert_close(target.model(x), model((x - 0.5) / 0.25).logits)
    shards = sorted(tmp_path.glob("base/*.safetensors"))
    shards[1].unlink()
    with pytest.raises(InputError, match=f"{shards[1].name} does not exist"):
        loaded(tmp_path / "base", None)


def as_transformers(resnet18, folder):
    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
    config = transformers.ResNetConfig(num_labels=resnet18.num_classes, **sizes)
    model = transformers.ResNetForImageClassification(config)

    def shortcuts_last(state, word):
        return sorted(state, key=lambda name: word in name)

    own = resnet18.state_dict()
    names = shortcuts_last(model.state_dict(), "shortcut"), shortcuts_last(own, "downsample")
    model.load_state_dict({theirs: own[ours] for theirs, ours in zip(*names, strict=True)})
    model.save_pretrained(folder)
    return folder


@pytest.mark.slow
def test_the_same_weights_give_the_same_pictures_through_either_library(tmp_path, pretrained):
    victim = {"name": "finetune", "batch_norm": "frozen", "epochs": 3}
    trained = bench.train(Photos(), victim, 4, seed=5).victim
    model, base = (each[1].network for each in (trained.model, trained.base_model))
    folders = as_transformers(model, tmp_path / "tuned"), as_transformers(base, tmp_path / "base")
    found = []
    for weights, start in ((model.eval(), base.eval()), folders):
        target = loaded(weights, "3x64x64", base=start, mean=0.5, std=0.25).target
        torch.manual_seed(0)
        found.append(FeatureMaps(steps=4).reconstruct(replace(target, max_candidates=8)).candidates)
    assert len(found[0]) == 4
    torch.testing.assert_close(*found, atol=0.02, rtol=0)


def test_a_folders_own_code_never_runs(tmp_path, vit):
    (tmp_path / "base/own.py").write_text(f"open({str(tmp_path / 'sprung')!r}, 'w')")
    config = json.loads((tmp_path / "base/config.json").read_text())
    config |= {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "base/config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="own code is never run"):
        loaded(tmp_path / "base", None)
    assert not (tmp_path / "sprung").exists()


def test_a_peft_adapter_is_merged_into_its_base(tmp_path, vit):
    peft, (model, x) = pytest.importorskip("peft"), vit
    plain = model((x - 0.5) / 0.25).logits
    model.classifier = nn.Linear(16, 5)
    options = {"modules_to_save": ["classifier"], "init_lora_weights": False}
    adapted = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear", **options))
    for name, parameter in adapted.named_parameters():
        parameter.data *= 0.05 if "lora_B" in name else 1
    adapted.save_pretrained(tmp_path / "adapter")
    target = loaded(tmp_path / "adapter", None, base=str(tmp_path / "base")).target
    torch.testing.assert_close(target.model(x), adapted((x - 0.5) / 0.25).logits)
    assert target.model(x).shape != plain.shape and not target.base_model(x).any()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ConvNext", {"size": {"shortest_edge": 16}, "crop_pct": 0.7}),
        ("ViT", {"image_mean": 0.3, "image_std": 0.2}),
        ("ViT", {"do_rescale": False, "do_normalize": False}),
        ("ViT", {"rescale_factor": 1 / 127.5, "image_mean": [1, 1, 1], "image_std": [1, 2, 3]}),
        ("MobileViT", {"size": {"shortest_edge": 20}, "crop_size": {"height": 16, "width": 16}}),
    ],
)
def test_the_saved_processor_prepares_the_files(tmp_path, vit, kind, options):
    options = {"size": {"height": 16, "width": 16}} | options
    processor = getattr(transformers, f"{kind}ImageProcessor")(**options)
    processor.save_pretrained(tmp_path / "base")
    expected = vit[0](processor(PICTURE, return_tensors="pt").pixel_values.float()).logits
    audited = loaded(tmp_path / "base", None)
    assert_same(on_the_picture(audited), expected)
    red, _, blue = audited.transform(PICTURE).mean((1, 2))
    assert red > blue + 0.1  # the cat keeps its colours, whichever order the network reads


def test_a_trainers_checkpoint_finds_the_processor_above_it(tmp_path, vit):
    model, x = vit
    (run := tmp_path / "run").mkdir()
    model.save_pretrained(run / "checkpoint-50")
    (tmp_path / "base/preprocessor_config.json").rename(run / "preprocessor_config.json")
    assert_same(loaded(run, None).target.model(x), model((x - 0.5) / 0.25).logits)


@pytest.mark.parametrize("deep", [False, True])
def test_a_head_that_the_configuration_does_not_know(tmp_path, vit, deep):
    model, x = vit
    head = [nn.Linear(16, 9), nn.ReLU(), nn.Dropout(), nn.Linear(9, 5)]
    model.classifier = nn.Sequential(*head).eval() if deep else nn.Linear(16, 5)
    torch.save({f"net.{k}": v for k, v in model.state_dict().items()}, tmp_path / "w")
    target = loaded(tmp_path / "w", None, base=str(tmp_path / "base")).target
    assert_same(target.model(x), model((x - 0.5) / 0.25).logits)
    assert not target.base_model(x).any()


def lora(model, **options):
    config = peft.LoraConfig(r=2, init_lora_weights=False, **options)
    return peft.get_peft_model(copy.deepcopy(model), config).eval()


def test_an_adapter_brings_its_own_processor_and_must_bring_a_head(tmp_path, vit):
    model, _ = vit
    adapted = lora(model, target_modules=r".*(query|q_proj)")
    adapted.save_pretrained(tmp_path / "adapter")
    own = transformers.ViTImageProcessor(size={"height": 16, "width": 16}, image_std=[1, 2, 3])
    own.save_pretrained(tmp_path / "adapter")
    audited = loaded(tmp_path / "adapter", None, base=str(tmp_path / "base"))
    assert_same(on_the_picture(audited), adapted(**own(PICTURE, return_tensors="pt")).logits)
    model.vit.save_pretrained(tmp_path / "headless")
    with pytest.raises(InputError, match="head is missing.*modules_to_save"):
        loaded(tmp_path / "adapter", None, base=str(tmp_path / "headless"))


ATTENTION = r".*(query|q_proj)"


def trained_adapter(folder, kind=peft.LoraConfig, **options):
    base = transformers.AutoModelForImageClassification.from_pretrained(folder)
    config = kind(**{"target_modules": ATTENTION, "modules_to_save": ["classifier"]} | options)
    adapted = peft.get_peft_model(base, config).eval()
    for parameter in adapted.parameters():
        parameter.data += 0.03 * torch.randn_like(parameter) if parameter.requires_grad else 0
    return adapted


def assert_tuned_from(audited, adapted, base, x):
    assert_same(audited.target.model(x), adapted(x).logits)
    found, given = audited.target.base_model.network.vit.state_dict(), base.vit.state_dict()
    torch.testing.assert_close(found, given, atol=0, rtol=0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"init_lora_weights": "pissa"},
        {"init_lora_weights": "olora"},
        {"bias": "all"},
        {"use_dora": True, "lora_alpha": 3},
    ],
)
def test_an_adapter_live_saved_or_in_a_checkpoint_changes_the_true_base(tmp_path, vit, options):
    (model, x), plain = vit, {"mean": 0, "std": 1}
    adapted = trained_adapter(tmp_path / "base", r=2, **options)
    adapted.save_pretrained(tmp_path / "adapter")
    whole = {f"net.{key}": tensor for key, tensor in adapted.state_dict().items()}
    torch.save({"model": whole, "lora": adapted.peft_config["default"].to_dict()}, tmp_path / "w")
    for source in (adapted, tmp_path / "adapter", tmp_path / "w"):
        assert_tuned_from(loaded(source, None, **plain), adapted, model, x)


@pytest.mark.parametrize("start", [True, "pissa"])
def test_an_adapter_that_was_put_into_a_live_model(tmp_path, vit, start):
    model, x = vit
    adapted = transformers.AutoModelForImageClassification.from_pretrained(tmp_path / "base")
    options = {"target_modules": ATTENTION, "modules_to_save": ["classifier"]}
    adapted.add_adapter(peft.LoraConfig(r=2, init_lora_weights=start, **options))
    for parameter in adapted.parameters():
        parameter.data += 0.03 * torch.randn_like(parameter) if parameter.requires_grad else 0
    assert_tuned_from(loaded(adapted, None, mean=0, std=1), adapted, model, x)


def test_a_live_adapter_whose_base_is_gone_needs_it_given(tmp_path, vit):
    model, x = vit
    adapted = trained_adapter(tmp_path / "base", r=2, init_lora_weights="pissa")
    adapted.config.name_or_path = ""
    with pytest.raises(InputError, match="PiSSA.*--base"):
        loaded(adapted, None)
    assert_tuned_from(loaded(adapted, None, base=model, mean=0, std=1), adapted, model, x)


def test_a_whole_peft_model_needs_its_settings_or_its_code(tmp_path, vit):
    model, x = vit
    adapted = trained_adapter(tmp_path / "base", r=2, lora_alpha=7)
    torch.save({"model": adapted.state_dict()}, tmp_path / "w")
    options = {"base": str(tmp_path / "base"), "mean": 0, "std": 1}
    with pytest.raises(InputError, match="adapter_config.json beside it.*merge_and_unload"):
        loaded(tmp_path / "w", None, **options)
    adapted.peft_config["default"].save_pretrained(tmp_path)
    assert_tuned_from(loaded(tmp_path / "w", None, **options), adapted, model, x)
    (tmp_path / "net.py").write_text(
        "import peft, transformers\n"
        f"base = transformers.AutoModelForImageClassification.from_pretrained('{tmp_path}/base')\n"
        f"config = peft.PeftConfig.from_pretrained('{tmp_path}')\n"
        "def make(): return peft.get_peft_model(base, config)"
    )
    built = loaded(tmp_path / "w", None, model=f"{tmp_path}/net.py:make", mean=0, std=1)
    assert_tuned_from(built, adapted, model, x)


def test_a_base_in_bfloat16_does_not_round_the_change_away(tmp_path, vit):
    model, x = vit
    model.bfloat16().save_pretrained(tmp_path / "half")
    changed = copy.deepcopy(model.float())
    for parameter in changed.parameters():
        parameter.data *= 1.001
    torch.save(changed.state_dict(), tmp_path / "w")
    audited = loaded(tmp_path / "w", None, base=str(tmp_path / "half")).target.model.network
    torch.testing.assert_close(audited.state_dict(), changed.state_dict(), atol=0, rtol=0)
    adapted = lora(model.bfloat16(), target_modules=ATTENTION)
    found = loaded(adapted, None, mean=0, std=1).target.model.network
    expected = adapted.float().merge_and_unload()
    torch.testing.assert_close(found.state_dict(), expected.state_dict())


def test_a_bases_text_tower_does_not_count(tmp_path, monkeypatch):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2}
    towers = {"vision_config": sizes | {"image_size": 32, "patch_size": 8}, "text_config": sizes}
    transformers.CLIPModel(transformers.CLIPConfig(**towers)).save_pretrained(tmp_path / "base")
    model = transformers.CLIPForImageClassification.from_pretrained(tmp_path / "base")
    model.save_pretrained(tmp_path / "tuned")
    monkeypatch.setattr("bench.models.checkpoints.reading.MAX_AUDIT_PARAMETERS", 10_000)
    target = loaded(tmp_path / "tuned", None, base=str(tmp_path / "base")).target
    assert_same(target.model(X), model(X).logits)


def as_transformers_4_named(key):
    key = key.replace("vit.layers.", "vit.encoder.layer.").replace("q_proj", "attention.query")
    key = key.replace("k_proj", "attention.key").replace("v_proj", "attention.value")
    key = key.replace("o_proj", "output.dense").replace("mlp.fc1", "intermediate.dense")
    return key.replace("mlp.fc2", "output.dense")


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (peft.LoraConfig, {"r": 2, "bias": "all"}),
        (peft.IA3Config, {"feedforward_modules": r".*(intermediate.dense|fc1)"}),
        (peft.LoHaConfig, {"r": 2}),
        (peft.LoKrConfig, {"r": 2}),
    ],
)
def test_an_adapter_that_transformers_4_saved(tmp_path, vit, kind, options):
    model, x = vit
    layers = r".*(query|q_proj|intermediate.dense|fc1)"
    adapted = trained_adapter(tmp_path / "base", kind, target_modules=layers, **options)
    adapted.save_pretrained(folder := tmp_path / "adapter")
    state = safetensors.torch.load((folder / "adapter_model.safetensors").read_bytes())
    state = {as_transformers_4_named(key): tensor for key, tensor in state.items()}
    safetensors.torch.save_file(state, folder / "adapter_model.safetensors")
    settings = json.loads((folder / "adapter_config.json").read_text())
    settings["target_modules"] = ["query", "intermediate.dense"]
    if "feedforward_modules" in settings:
        settings["feedforward_modules"] = ["intermediate.dense"]
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    assert_tuned_from(loaded(folder, None, mean=0, std=1), adapted, model, x)


def test_keys_that_transformers_has_renamed(tmp_path, vit):
    model, x = vit
    state = {f"0.{as_transformers_4_named(k)}": v for k, v in model.state_dict().items()}
    torch.save(state, tmp_path / "w")
    build = f"transformers.AutoModelForImageClassification.from_pretrained('{tmp_path}/base')"
    source = f"import torch, transformers\ndef make(): return torch.nn.Sequential({build})"
    (tmp_path / "net.py").write_text(source)
    target = loaded(tmp_path / "w", None, model=f"{tmp_path}/net.py:make").target
    assert_same(target.model(x), model((x - 0.5) / 0.25).logits)


def test_timms_own_transform_and_builder_options(tmp_path):
    options = {"img_size": 32, "global_pool": "avg", "num_classes": 3}
    model = timm.create_model("test_vit", **options).eval()
    data = {"input_size": (3, 32, 32), "crop_pct": 0.6, "crop_mode": "squash", "mean": (0.1,) * 3}
    transform = timm.data.create_transform(**timm.data.resolve_data_config(data, model=model))
    (tmp_path / "hub").mkdir()
    safetensors.torch.save_file(model.state_dict(), tmp_path / "hub/model.safetensors")
    config = {"architecture": "test_vit", "global_pool": "avg", "pretrained_cfg": data}
    (tmp_path / "hub/config.json").write_text(json.dumps(config))
    arguments = argparse.Namespace(model="test_vit", gp="avg", **data)
    torch.save({"state_dict": model.state_dict(), "args": arguments}, tmp_path / "last.pth.tar")
    for source in ("hub", "last.pth.tar"):
        audited = loaded(tmp_path / source, None)
        assert_same(on_the_picture(audited), model(transform(PICTURE)[None]))
    torch.save(model.state_dict(), tmp_path / "w")
    bare = loaded(tmp_path / "w", None, model="timm:test_vit", mean=0, std=1)
    assert_same(bare.target.model(X), model(X))


@pytest.mark.parametrize(
    ("name", "written", "shown"),
    [
        ("vit_tiny_r_s16_p8_224", {"depth": 1}, {"img_size": 64}),
        ("naflexvit_base_patch16_gap", {"depth": 1, "embed_dim": 24}, {}),
        ("test_resnet", {}, {"in_chans": 1, "global_pool": "catavgmax"}),
    ],
)
def test_the_options_of_timms_builder_are_found(tmp_path, name, written, shown):
    model = timm.create_model(name, num_classes=3, **written, **shown).eval()
    torch.save(model.state_dict(), tmp_path / "w")
    options = ", ".join(f"{key}={value}" for key, value in written.items())
    target = loaded(tmp_path / "w", None, model=f"timm:{name}({options})", mean=0, std=1).target
    x = torch.rand(1, *target.input_shape)
    assert_same(target.model(x), model(x))


def test_timm_converts_older_keys_and_drops_none(tmp_path):
    spec = "timm:convnext_atto(depths=(1, 1, 1, 1))"
    model = tuned(timm.create_model("convnext_atto", depths=(1, 1, 1, 1), num_classes=3))
    older = {r"^stem": "downsample_layers.0", r"stages.(\d).downsample": r"downsample_layers.\1"}
    older |= {r"blocks\.": "", "conv_dw": "dwconv", "mlp.fc": "pwconv", r"head\.(?=norm)": ""}
    state = model.state_dict()
    for new, old in (older | {"head.fc": "head"}).items():
        state = {re.sub(new, old, key): tensor for key, tensor in state.items()}
    torch.save(state, tmp_path / "w")
    target = loaded(tmp_path / "w", "3x32x32", model=spec, mean=0, std=1).target
    assert_same(target.model(X), model(X))
    torch.save(state | {"projectors.0.weight": torch.ones(5, 7)}, tmp_path / "w")
    with pytest.raises(InputError, match="does not use .projectors"):
        loaded(tmp_path / "w", "3x32x32", model=spec)


def test_a_vit_tuned_at_another_size_starts_from_resampled_positions(tmp_path, vit):
    base = timm.create_model("test_vit", img_size=64)
    start = timm.create_model("test_vit", img_size=32)
    start.load_state_dict(
        timm.models.vision_transformer.checkpoint_filter_fn(base.state_dict(), start)
    )
    torch.save(tuned(start).state_dict(), tmp_path / "w")
    found = loaded(tmp_path / "w", None, model="timm:test_vit", base=base).target.base_model
    assert_same(found.network.pos_embed, start.pos_embed)

    embeddings = vit[0].vit.embeddings
    positions = embeddings.interpolate_pos_encoding(torch.zeros(1, 17, 16), 32, 32).detach()
    state = vit[0].state_dict() | {"vit.embeddings.position_embeddings": positions}
    torch.save(state, tmp_path / "w")
    target = loaded(tmp_path / "w", None, base=str(tmp_path / "base")).target
    assert target.input_shape == (3, 32, 32)
    assert_same(target.base_model.network.vit.embeddings.position_embeddings, positions)


def test_another_pooling_or_fastais_head_is_refused_for_what_it_is(tmp_path):
    wrapper = Wrapper(small_resnet())
    torch.save(wrapper.state_dict() | {"pool.p": torch.tensor([3.0])}, tmp_path / "w")
    with pytest.raises(InputError, match=r"does not use \(pool.p\)"):
        loaded(tmp_path / "w", "3x32x32", model="timm:test_resnet")
    width = 2 * wrapper.backbone.num_features
    head = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(width), nn.Linear(width, 4))
    trunk = nn.Sequential(*list(wrapper.backbone.children())[:-2])
    torch.save(nn.Sequential(trunk, head).state_dict(), tmp_path / "w")
    with pytest.raises(InputError, match="except for its head.*fastai.*torch.onnx.export"):
        loaded(tmp_path / "w", "3x32x32", model="timm:test_resnet")


def test_options_in_the_name_of_an_architecture(tmp_path):
    model = small_resnet(output_stride=16)
    torch.save(model.state_dict(), tmp_path / "w")
    spec = "timm:test_resnet(output_stride=16)"
    audited = loaded(tmp_path / "w", "3x32x32", model=spec, mean=0, std=1)
    assert_same(audited.target.model(X), model(X))
    assert audited.transform is None and audited.rescaled_transform(PICTURE).shape == (3, 32, 32)
    with pytest.raises(InputError, match="option=value"):
        loaded(tmp_path / "w", "3x32x32", model="timm:test_resnet(a=print(1))")


def test_torchvisions_own_transform_and_builder_options(tmp_path):
    options = {"transform_input": True, "aux_logits": False, "init_weights": False}
    model = torchvision.models.googlenet(num_classes=3, **options).eval()
    torch.save(model.state_dict(), tmp_path / "w")
    usual = torchvision.models.GoogLeNet_Weights.DEFAULT.transforms(crop_size=28, resize_size=32)
    audited = loaded(tmp_path / "w", "3x28x28", model="torchvision:googlenet")
    assert audited.target.model.network.transform_input
    assert_same(on_the_picture(audited), model(usual(PICTURE)[None]))


class Wrapper(nn.Module):
    def __init__(self, backbone):
        super().__init__()
        self.backbone, self.head = backbone, nn.Linear(backbone.num_features, 4)
        backbone.reset_classifier(0)

    def forward(self, x):
        return self.head(self.backbone(x))


def with_a_deep_head(model):
    width = model.num_features
    model.fc = nn.Sequential(nn.Dropout(), nn.Linear(width, 7), nn.ReLU(), nn.Linear(7, 4))
    return model


def as_a_trunk(model):
    *layers, head = model.children()
    return nn.Sequential(nn.Sequential(*layers), nn.Linear(head.in_features, 4))


@pytest.mark.parametrize("change", [Wrapper, with_a_deep_head, as_a_trunk])
def test_a_base_under_other_names_or_another_head(tmp_path, change):
    base = small_resnet()
    model = tuned(change(copy.deepcopy(base)))
    safetensors.torch.save_file(model.state_dict(), tmp_path / "w")
    for source, spec in ((tmp_path / "w", "timm:test_resnet"), (model, None)):
        target = loaded(source, "3x32x32", model=spec, base=base, mean=0, std=1).target
        assert_same(target.model(X), model(X))
        found, given = (list(each.parameters()) for each in (target.base_model, base))
        assert all(map(torch.equal, found, given[:-2])) and not found[-1].any()


def test_a_token_of_zeros_does_not_make_its_neighbours_new():
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    base = transformers.Dinov2ForImageClassification(
        transformers.Dinov2Config(image_size=28, **sizes)
    )
    target = loaded(tuned(base), "3x32x32", base=base).target
    assert_same(target.base_model(X), base.eval()(X).logits)


class Scaling(nn.Module):
    def __init__(self, model, white):
        super().__init__()
        self.model, self.white = model, white

    def forward(self, x):
        return self.model((x / self.white - 0.4) / 0.3)


@pytest.mark.parametrize("white", [1, 255])
def test_a_model_that_scales_its_own_input_is_not_normalised_twice(white):
    base = small_resnet()
    for given in (base, None):
        target = loaded(Scaling(base, white), "3x32x32", base=given).target
        assert_same(target.model(X), base((X - 0.4) / 0.3))
