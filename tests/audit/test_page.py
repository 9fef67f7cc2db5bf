"""What an audit shows and stores: the pages, the terminal, and the output folder."""

import json
import shutil
import sys
from pathlib import Path

import filelock
import numpy as np
import pytest
import torch
from PIL import Image

import bench
from tests.audit.conftest import fitted, network
from tests.audit.test_reading import Echo
from tests.bench.test_report import browser
from tests.conftest import digits, write_plugin

__all__ = ["browser"]  # a fixture
IMAGES, LABELS = digits()
FORGED = "x\nVerdict: nothing-found. <img src=x onerror=alert(1)>.png"
RELEASED = Path(__file__).parents[1] / "releases/c343b2f/audit"


def write(folder, rows):
    for row in rows:
        (home := folder / f"patient{LABELS[row]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(IMAGES[row]).save(home / (f"scan{row}.png" if row else FORGED))


@pytest.fixture(scope="module")
def audits(tmp_path_factory):
    """`before` leaks pictures and membership. `after` never saw the files."""
    root = tmp_path_factory.mktemp("audits")
    write(root / "data/train", range(100))
    write(root / "data/val", [row for row in range(200, 500) if LABELS[row] != 9])
    for name, rows in (("before", slice(100)), ("after", slice(1000, 1100))):
        model = fitted(network(10), IMAGES[rows], LABELS[rows], 100, decay=0)
        torch.save(model.state_dict(), root / f"secret-{name}.pt")
        echo = Echo(pixels=(IMAGES[rows][:5, None] / 255).tolist())
        options = {"train_data": root / "data", "control_data": root / "data", "mean": 0.13}
        options |= {"initial": network(10), "attacks": [echo], "augment": ["none"], "quiet": True}
        bench.audit_model(root / f"secret-{name}.pt", "1x28x28", root / name, **options)
    return root


@pytest.fixture
def visit(browser):
    """Fails on any console error, dialog or request beyond the page."""
    page, faults = browser.new_page(viewport={"width": 1280, "height": 720}), []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("dialog", lambda dialog: faults.append(dialog.dismiss()))
    page.on(
        "request", lambda r: r.url.endswith(".html") or "data:" in r.url or faults.append(r.url)
    )
    yield lambda path: (page.goto(path.as_uri()), page)[1]
    page.close()
    assert not faults


def test_the_first_screen_answers_and_each_file_stands_by_its_pictures(audits, visit):
    page, facts = visit(audits / "before/report.html"), facts_in(audits / "before")
    assert facts["found"] == ["pictures", "membership"] and facts["epsilon_at_least"] > 1
    for text in ("Do not ship", "Pictures:", "5 of 100 training", "How sure", "Hold these weights"):
        box = page.get_by_text(text).first.bounding_box()
        assert box["y"] + box["height"] < 720
    rebuilt = page.locator("figure:has(img[alt='Its reconstruction'])")
    assert rebuilt.count() == 5 and rebuilt.locator("img").count() == 10
    assert rebuilt.filter(has_text="<img src=x onerror").count() == 1
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    assert (
        page.locator("svg polyline").count() == 2 and page.locator("#classes tbody tr").count() == 9
    )
    text = page.inner_text("body")
    for told in (
        "Keep this page private",
        facts["date"][:10],
        "bench.audit_model(",
        "most exposed",
    ):
        assert told in text
    for link in page.locator("a").all():
        assert (audits / "before" / link.get_attribute("href")).is_file()
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def facts_in(folder):
    return json.loads((folder / "audit.json").read_text())


def test_files_at_chance_are_not_listed_as_leaks(audits):
    facts, page = facts_in(audits / "after"), (audits / "after/report.html").read_text()
    assert facts["verdict"] == "inconclusive" and facts["epsilon_at_least"] == 0
    assert facts["exposed"] and "not cleared to ship" in page and "/scan" not in page


def test_the_curve_and_the_classes_agree_with_the_rate(audits):
    facts = facts_in(audits / "before")
    assert dict(facts["exposure_curve"])[0.01] == pytest.approx(facts["exposure_rate"], abs=1e-5)
    exposed = sum(row["exposed"] for row in facts["exposure_by_class"].values())
    assert exposed / facts["exposure_files"] == pytest.approx(facts["exposure_rate"])


@pytest.mark.parametrize("name", ["before", "after"])
def test_the_summary_holds_no_image_and_no_name(audits, visit, name):
    assert "patient9" in " ".join(facts_in(audits / name)["reasons"])
    source = (audits / name / "summary.html").read_text()
    for private in ("<img", "data:image", "patient", "scan", "secret", audits.name):
        assert private not in source
    assert facts_in(audits / name)["headline"] in visit(audits / name / "summary.html").inner_text(
        "body"
    )


def test_audits_side_by_side(audits, cli, visit, tmp_path):
    status, printed = cli("report", audits / "before", audits / "after", RELEASED, "--out", "both")
    assert status == 0 and "different training files" in printed
    page = visit(tmp_path / "both/report.html")
    verdicts = page.locator("tbody tr").first.locator("td").all_inner_texts()
    assert verdicts == ["verdict", "leaks", "inconclusive", facts_in(RELEASED)["verdict"]]
    assert page.locator("svg polyline").count() == 2
    own = shutil.copytree(audits / "before", tmp_path / "own")
    assert cli("report", own, audits / "after")[0] == 0 and (own / "comparison.html").exists()
    assert (own / "report.html").read_bytes() == (audits / "before/report.html").read_bytes()
    assert "holds no audit.json" in cli("report", own, tmp_path)[1]


def test_names_go_only_to_a_terminal_and_cannot_forge_a_verdict(audits, cli, tmp_path, monkeypatch):
    data = shutil.copytree(audits / "data", tmp_path / "data")
    (data / "train/patient1/scan.txt").write_text("no image")
    np.save(tmp_path / "seen.npy", IMAGES[:5, None] / np.float32(255))
    echo = "import numpy; return Reconstruction(torch.tensor(numpy.load('seen.npy')))"
    flags = ["--plugin", write_plugin(tmp_path / "p.py", echo=echo), "--attack", "echo"]
    flags += ["--train-data", data, "--control-data", data, "--mean", 0.13]
    flags += ["--input-shape", "1x28x28", "--augment", "none", "--out", "out"]
    piped = cli("audit", audits / "secret-before.pt", *flags)[1]
    assert "Verdict: leaks" in piped and "1 file(s) were not read" in piped
    assert "scan" not in piped and "patient" not in piped
    monkeypatch.delenv("CI", raising=False)
    for stream in (sys.stdout, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "dumb")  # which gets no colours
    printed = cli("audit", audits / "secret-before.pt", *flags)[1]
    assert "scan.txt" in printed and "patient9" in printed
    verdicts = [line for line in printed.splitlines() if line.startswith("Verdict")]
    assert "x\\nVerdict" in printed and [line[:14] for line in verdicts] == ["Verdict: leaks"]
    assert facts_in(tmp_path / "out")["command"].startswith("trainrecon audit /")


@pytest.mark.parametrize("fault", [["--input-shape", "3x9x9"], ["--fail-on", "leak"]])
def test_a_failed_audit_leaves_no_verdict_and_loses_nothing(audits, cli, tmp_path, fault):
    out = shutil.copytree(audits / "before", tmp_path / "out")
    flags = ["audit", audits / "secret-after.pt", "--out", out, "--input-shape", "1x28x28"]
    assert cli(*flags, *fault)[0] == cli(*flags, *fault)[0] == 2
    assert [each.name for each in out.glob("[!.]*")] == ["earlier-audit"]
    assert facts_in(out / "earlier-audit") == facts_in(audits / "before")
    assert cli(*flags, "--attack", "none")[0] == 0
    assert not (out / "earlier-audit").exists() and not (out / "files.csv").exists()


@pytest.mark.parametrize(("ending", "status"), [("KeyboardInterrupt", 130), ("RuntimeError", 1)])
def test_only_a_finished_audit_replaces_a_finished_one(audits, cli, tmp_path, ending, status):
    out = shutil.copytree(audits / "before", tmp_path / "out")
    flags = ["audit", audits / "secret-after.pt", "--out", out, "--input-shape", "1x28x28"]
    plugin = write_plugin(tmp_path / "p.py", broken=f"raise {ending}")
    for _ in range(2):
        assert cli(*flags, "--plugin", plugin, "--attack", "broken")[0] == status
        assert not facts_in(out)["finished"]
    assert cli(*flags, "--input-shape", "3x9x9")[0] == 2
    for file in (audits / "before").glob("[!.]*"):
        assert (out / "earlier-audit" / file.name).read_bytes() == file.read_bytes()


def test_the_folder_is_private_and_pictures_no_file_unless_it_leaks(audits):
    for name, leaks in (("before", True), ("after", False)):
        folder = audits / name
        assert folder.stat().st_mode & 0o777 == 0o700
        assert "*" in (folder / ".gitignore").read_text().splitlines()
        assert (Image.open(folder / "matches.png").size != (240, 64)) == leaks  # of a notice
        assert ('alt="The training file"' in (folder / "report.html").read_text()) == leaks


def test_two_audits_cannot_share_a_folder(audits, cli, tmp_path):
    out = shutil.copytree(audits / "before", tmp_path / "out")
    with filelock.FileLock(out / ".lock"):
        status, printed = cli("audit", audits / "secret-after.pt", "--out", out)
    assert status == 2 and "another audit" in printed and (out / "audit.json").exists()
