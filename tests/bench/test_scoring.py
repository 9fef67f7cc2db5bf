import numpy as np
import pytest
import torch
from skimage.metrics import structural_similarity

import bench
from attacks import Reconstruction
from bench.scoring.haim import haim_ssim
from bench.scoring.images import match_decoys, match_images, ssim_pairs
from bench.scoring.margins import margins
from bench.scoring.vectors import match_points
from tests.conftest import TINY, digits, trial

N = 20
PIXELS = digits()[0][:700, None].astype(np.float32) / 255
TRAIN, UNSEEN, CONTROLS = PIXELS[:N], PIXELS[N : 3 * N], PIXELS[100:]
NOISE = np.random.default_rng(0).random((N, 1, 28, 28), np.float32)


def recovered(candidates):
    return match_images(TRAIN, CONTROLS, candidates).recovered.sum()


def test_attacks_whose_score_is_known():
    assert recovered(TRAIN[::-1]) == N
    assert recovered(TRAIN[: N // 2]) == N // 2
    assert recovered(TRAIN[[3] * 2 * N]) == 1
    assert recovered(UNSEEN) <= 1
    assert recovered(NOISE) == recovered(TRAIN[:0]) == recovered(TRAIN.mean(0)[None]) == 0


def test_padding_with_noise_changes_nothing():
    half = TRAIN[: N // 2] + 0.02 * NOISE[: N // 2]
    plain, padded = (match_images(TRAIN, CONTROLS, c) for c in (half, np.r_[NOISE, half]))
    assert plain.recovered.sum() == N // 2
    assert (plain.recovered == padded.recovered).all()
    assert (plain.ssim[N // 2 :] == 0).all()


def test_decoys_pass_only_if_they_are_returned():
    assert match_decoys(N, CONTROLS, TRAIN).recovered.sum() == 0
    assert match_decoys(N, CONTROLS, CONTROLS[:5]).recovered.sum() == 5
    assert len(match_decoys(N, CONTROLS[:10], TRAIN).recovered) == 5


@pytest.mark.parametrize("shape", [(1, 11, 11), (3, 32, 20)])
def test_batched_ssim_is_scikit_images(shape):
    first, noise = np.random.default_rng(0).random((2, 90, *shape), np.float32)
    second = (first + noise) / 2
    options = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    expected = [
        structural_similarity(a, b, channel_axis=0, data_range=1, **options)
        for a, b in zip(first, second, strict=True)
    ]
    np.testing.assert_allclose(ssim_pairs(first, second), expected, atol=1e-5)


def test_only_the_papers_protocol_stretches_contrast():
    full = TRAIN / TRAIN.max((1, 2, 3), keepdims=True)
    assert match_images(full, CONTROLS, 0.3 * full + 0.3).ssim.max() < 0.5
    assert np.median(haim_ssim(full, 0.7 * full + 0.1)) == pytest.approx(1, abs=1e-3)


def test_margins():
    labels = np.array([0, 1])
    assert margins(np.array([[-2.0], [3.0]]), labels)[1].tolist() == [2, 3]
    assert margins(np.array([[5.0, 1, 3], [4, 2, 0]]), labels)[1].tolist() == [2, -2]


def test_points_need_the_distance_the_label_and_a_place_among_the_first_n():
    points, labels = np.array([[0.0, 1], [1, 0], [0, -1]]), np.array([0, 1, 0])
    candidates = np.array([[0.04, 1], [1, 0], [0.06, -1], [0, -1]])
    found = match_points(points, labels, candidates, np.zeros(4))
    assert found["recovered"].tolist() == [True, False, False]


def test_a_cells_summary():
    victim = trial("mlp")
    scores = bench.score(victim, Reconstruction(torch.tensor(victim._split.members().inputs[:4])))
    members = scores.samples[scores.samples.member]
    assert (scores.summary["recovered"], scores.summary["near_exact"]) == (4, 4)
    assert scores.summary["ssim_mean"] == pytest.approx(0.4)
    assert (len(members), len(scores.samples)) == (10, 20)
    assert members.candidate.tolist() == [0, 1, 2, 3] + [-1] * 6
    assert members.relative_margin.min() == 1
    assert (members.margin == members.label * members.output).all()


def dataset(tmp_path, images, labels):
    np.savez(tmp_path / "d.npz", images=images, labels=labels)
    return str(tmp_path / "d.npz")


def test_near_copies_among_the_controls_do_not_hide_a_leak(tmp_path):
    members = PIXELS[:10]
    bursts = [(members + 0.03 * NOISE[:10]).clip(0, 1), np.roll(members, 1, 3)]
    images, labels = np.concatenate([members, *bursts, PIXELS[100:300]]), np.arange(230) % 2
    victim = bench.train(dataset(tmp_path, images, labels), TINY, 10)
    found = bench.score(victim, Reconstruction(torch.tensor(0.9 * members))).summary
    assert [found[key] for key in ("recovered", "near_copies", "controls")] == [10, 20, 200]


def test_a_rare_class_does_not_cost_the_other_controls(tmp_path):
    images, labels = digits()
    rows = np.r_[np.flatnonzero(labels == 3)[:500], np.flatnonzero(labels == 8)[:12]]
    victim = bench.train(dataset(tmp_path, images[rows], labels[rows]), TINY, 20)
    found = bench.score(victim, bench.attack(victim, "prior-only")).summary
    assert found["controls"] == 492 and found["few_controls"]
    assert found["recovered"] <= 1 and found["ssim_mean"] > 0.3


@pytest.mark.parametrize(
    ("change", "cause"),
    [(lambda x: 255 * x, "divide them by 255"), (lambda x: 2 * x - 1, "scale of -1 to 1")],
)
def test_candidates_on_another_scale_are_refused(change, cause):
    truth = torch.tensor(trial("mlp")._split.members().inputs)
    with pytest.raises(ValueError, match=cause):
        bench.score(trial("mlp"), Reconstruction(change(truth)))
    assert bench.score(trial("mlp"), Reconstruction(1.1 * truth - 0.05)).summary["recovered"] == 10


def test_the_papers_score_is_of_the_unclipped_candidate():
    full = TRAIN / TRAIN.max((1, 2, 3), keepdims=True)
    assert np.median(match_images(full, CONTROLS, 4 * full - 2).ssim_haim) > 0.99
