"""What an audit shows and stores: the pages, the terminal, and the output folder."""

import json
import shutil
import sys
from pathlib import Path

import filelock
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import bench
from bench.audit.pages.coverage import CHECKS
from tests.audit.conftest import fitted, network
from tests.audit.test_passing import Agreeing, frozen_base_and_head
from tests.audit.test_reading import Echo
from tests.bench.test_report import browser
from tests.conftest import digits, write_plugin

__all__ = ["browser"]  # a fixture
IMAGES, LABELS = digits()
FORGED = "x\nVerdict: nothing-found. <img src=x onerror=alert(1)>.png"
RELEASED = Path(__file__).parents[1] / "releases/c343b2f/audit"
VERDICTS = {
    "before": "leaks",
    "unsought": "leaks",
    "suspect": "suspect",
    "after": "inconclusive",
    "nothing-found": "nothing-found",
    "untrained": "nothing-found",
}


def write(folder, rows):
    for row in rows:
        (home := folder / f"patient{LABELS[row]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(IMAGES[row]).save(home / (f"scan{row}.png" if row else FORGED))


@pytest.fixture(scope="module")
def audits(tmp_path_factory):
    """`before` leaks pictures and membership. `after` never saw the files.

    `unsought` leaks membership, and no picture was sought. The rest are named for their verdicts.
    """
    root = tmp_path_factory.mktemp("audits")
    write(root / "data/train", range(100))
    write(root / "data/val", [row for row in range(200, 500) if LABELS[row] != 9])
    for name, rows in (("before", slice(100)), ("after", slice(1000, 1100))):
        model = fitted(network(10), IMAGES[rows], LABELS[rows], 100, decay=0)
        torch.save(model.state_dict(), root / f"model-{name}.pt")
        echo = Echo(pixels=(IMAGES[rows][:5, None] / 255).tolist())
        options = {"train_data": root / "data", "control_data": root / "data", "mean": 0.13}
        options |= {"initial": network(10), "attacks": [echo], "augment": ["none"], "quiet": True}
        bench.audit_model(root / f"model-{name}.pt", "1x28x28", root / name, **options)
    brief = {"mean": 0.13, "attacks": ["none"], "augment": ["none"], "quiet": True}
    briefly_trained = fitted(network(10), IMAGES[:100], LABELS[:100], 60, decay=0)
    bench.audit_model(briefly_trained, "1x28x28", root / "unsought", **options | brief)
    agreeing = Agreeing(rows=list(range(8)))
    small = network(hidden=12)
    bench.audit_model(small, "1x28x28", root / "untrained", **brief)
    small = fitted(small, IMAGES[:8], LABELS[:8] % 2, 5)
    bench.audit_model(small, "1x28x28", root / "suspect", attacks=[agreeing], quiet=True)
    write_passing(root, brief)
    return root


def write_passing(root, options):
    """A head on a frozen base of the user's own, which 1,500 digits leave no mark on."""
    base, tuned = frozen_base_and_head()
    for name, model in (("ward-base", base), ("head", tuned)):
        torch.save(model.state_dict(), root / f"{name}.pt")
    for name, rows in (("scans", slice(1500)), ("scans-unseen", slice(3000, 4000))):
        np.savez(root / f"{name}.npz", images=IMAGES[rows], labels=LABELS[rows])
    options |= {"train_data": root / "scans.npz", "control_data": root / "scans-unseen.npz"}
    out, base = root / "nothing-found", root / "ward-base.pt"
    bench.audit_model(root / "head.pt", "1x28x28", out, base=base, **options)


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
        href = link.get_attribute("href")
        assert (
            page.locator(href).count() if href[0] == "#" else (audits / "before" / href).is_file()
        )


def facts_in(folder):
    return json.loads((folder / "audit.json").read_text())


def test_files_at_chance_are_not_listed_as_leaks(audits):
    facts, page = facts_in(audits / "after"), (audits / "after/report.html").read_text()
    assert facts["verdict"] == "inconclusive" and facts["epsilon_at_least"] == 0
    assert "not cleared to ship" in page and "/scan" not in page
    facts, page = facts_in(audits / "nothing-found"), audits / "nothing-found/report.html"
    assert facts["exposed"] and "scans.npz[" not in page.read_text()


def test_the_curve_and_the_classes_agree_with_the_rate(audits):
    facts = facts_in(audits / "before")
    assert dict(facts["exposure_curve"])[0.01] == pytest.approx(facts["exposure_rate"], abs=1e-5)
    alarmed = [each["rate"] for each in facts["witnesses"].values() if each["alarm"]]
    assert facts["exposure_rate"] in alarmed and facts["unread_change"] == 0
    exposed = sum(row["exposed"] for row in facts["exposure_by_class"].values())
    assert exposed / facts["exposure_files"] == pytest.approx(facts["exposure_rate"])


@pytest.mark.parametrize("name", VERDICTS)
def test_the_summary_holds_no_image_and_no_name(audits, visit, name):
    assert "patient9" in " ".join(facts_in(audits / "before")["reasons"])
    source = (audits / name / "summary.html").read_text()
    for private in ("<img", "data:image", "patient", "scan", audits.name):
        assert private not in source
    assert facts_in(audits / name)["headline"] in visit(audits / name / "summary.html").inner_text(
        "body"
    )


def fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    widths = "[document.documentElement, ...document.querySelectorAll('.whole')]"
    return page.evaluate(f"{widths}.every(each => each.scrollWidth <= 360)")


@pytest.mark.parametrize("name", VERDICTS)
@pytest.mark.parametrize("file", ["report.html", "summary.html"])
def test_every_page_shows_each_check_and_code_for_each_step(audits, visit, name, file):
    page, facts = visit(audits / name / file), facts_in(audits / name)
    assert page.inner_text("header .verdict b") == facts["verdict"] == VERDICTS[name]
    for check, chip in zip(CHECKS, page.locator(".checks li").all(), strict=True):
        assert chip.inner_text().startswith(check) and chip.bounding_box()["y"] < 400
        assert facts["checks"][check]["status"] in chip.locator(".status").get_attribute("class")
    assert page.locator(".next").bounding_box()["y"] < 620
    for attack in ("attribute inference", "exfiltration", "regurgitation", "model inversion"):
        assert "not tested" in page.locator(".coverage tr", has_text=attack).inner_text()
    codes = page.locator(".step pre").all_inner_texts()
    assert len(codes) == len(facts["advice"]) == page.locator(".next li").count() and all(codes)
    assert all(line in page.inner_text("main") for line in facts["scope"])
    assert fits_a_phone(page)


def test_what_was_not_sought_or_scored_is_no_zero(audits, visit):
    for file in ("report.html", "summary.html"):
        page = visit(audits / "unsought" / file)
        assert "No picture was sought" in page.inner_text("header")
        assert "was rebuilt" not in page.inner_text(".answers")
        assert "not tested" in page.locator("tr", has_text="matches the file's").inner_text()
    files = pd.read_csv(audits / "unsought/files.csv")
    assert files[["recovered", "identified", "ssim"]].isna().all(axis=None)
    unscored = files.file.str.startswith("patient9")  # no control has that class
    assert unscored.any() and (files.exposed.isna() == unscored).all()
    assert pd.read_csv(audits / "before/files.csv").recovered.dtype == bool


def test_a_pass_names_its_model_and_does_not_vouch_for_its_base(audits, visit):
    page = visit(audits / "nothing-found/summary.html")
    assert "head.pt" in page.inner_text("h1") and "these 1500" in page.inner_text(".ship")
    assert "ward-base.pt" in page.inner_text("#scope + ul") and "audit it too" in page.inner_text(
        "ol"
    )
    command = page.inner_text("#command")
    assert command.startswith("trainrecon audit head.pt ") and "/" not in command
    assert "--train-data TRAIN_DATA.npz" in command and "--mean 0.13" in command


def test_print_keeps_the_keys_of_curves_and_each_heading_with_its_text(audits, visit):
    page = visit(audits / "before/report.html")
    page.emulate_media(media="print")

    def of_each(selector, value):
        return page.eval_on_selector_all(selector, f"all => all.map(each => {value})")

    stroke = "['stroke', 'stroke-dasharray'].map(name => each.getAttribute(name))"
    first, second = of_each(".key path", stroke)  # drawn, since printers drop backgrounds
    assert [first, second] == of_each("polyline", stroke) and first[1] != second[1]
    assert set(of_each("h2, h3", "getComputedStyle(each).breakAfter")) == {"avoid"}
    assert not page.get_by_role("heading", name="Candidates").is_visible()


def test_a_comparison_with_an_untested_check(audits, cli, visit, tmp_path):
    names = "before", "unsought", "nothing-found"
    printed = cli("report", *(audits / name for name in names), "--out", "all")[1]
    page = visit(tmp_path / "all/report.html")
    assert "nothing-found is safer than before and unsought." in page.inner_text(".ship")
    assert page.inner_text(".ship") in printed
    row = page.locator("tbody tr", has_text="recovered").locator("td").all_inner_texts()
    assert row == ["recovered", "5", "not tested", "no attack applies"]
    assert fits_a_phone(page)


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
    piped = cli("audit", audits / "model-before.pt", *flags)[1]
    assert "Verdict: leaks" in piped and "1 file(s) were not read" in piped
    assert piped.index("too few for a pass") < piped.index("looking for the start")
    assert "scan" not in piped and "patient" not in piped
    monkeypatch.delenv("CI", raising=False)
    for stream in (sys.stdout, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "dumb")  # which gets no colours
    printed = cli("audit", audits / "model-before.pt", *flags)[1]
    assert "scan.txt" in printed and "patient9" in printed
    verdicts = [line for line in printed.splitlines() if line.startswith("Verdict")]
    assert "x\\nVerdict" in printed and [line[:14] for line in verdicts] == ["Verdict: leaks"]
    assert facts_in(tmp_path / "out")["command"].startswith("trainrecon audit /")


@pytest.mark.parametrize("fault", [["--input-shape", "3x9x9"], ["--fail-on", "leak"]])
def test_a_failed_audit_leaves_no_verdict_and_loses_nothing(audits, cli, tmp_path, fault):
    out = shutil.copytree(audits / "before", tmp_path / "out")
    flags = ["audit", audits / "model-after.pt", "--out", out, "--input-shape", "1x28x28"]
    assert cli(*flags, *fault)[0] == cli(*flags, *fault)[0] == 2
    assert [each.name for each in out.glob("[!.]*")] == ["earlier-audit"]
    assert facts_in(out / "earlier-audit") == facts_in(audits / "before")
    assert cli(*flags, "--attack", "none")[0] == 0
    assert not (out / "earlier-audit").exists() and not (out / "files.csv").exists()


@pytest.mark.parametrize(("ending", "status"), [("KeyboardInterrupt", 130), ("RuntimeError", 1)])
def test_only_a_finished_audit_replaces_a_finished_one(audits, cli, tmp_path, ending, status):
    out = shutil.copytree(audits / "before", tmp_path / "out")
    flags = ["audit", audits / "model-after.pt", "--out", out, "--input-shape", "1x28x28"]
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
        status, printed = cli("audit", audits / "model-after.pt", "--out", out)
    assert status == 2 and "another audit" in printed and (out / "audit.json").exists()
