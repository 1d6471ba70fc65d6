"""The HTML page: what it says, and how a real browser lays it out."""

import html
import json
import math
import os
import re
import shutil
import subprocess

import pytest
from msgspec.structs import replace

import warpproof
from tests.support import EXAMPLES
from warpproof import BarrierUse, ElementMap, Event, Finding, Location, Passage, Report, Witness
from warpproof.report import page

MARKUP = '</code></title>"><img src=x onerror=alert(1)><script>alert(1)</script>'
SHAPES = [(), (1,), (5, 203), (2, 3, 37, 16), (2000, 2000), (4_000_000,), (1000, 100, 40, 1)]


@pytest.fixture(scope="module")
def softmax():
    return warpproof.verify(EXAMPLES / "softmax.toml")


def words(document):
    body = document.partition("</head>")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def case(verdict="clean", **fields):
    return Report(**{"name": "case", "verdict": verdict, "summary": "the summary"} | fields)


def fault_at(location):
    return case("trap", finding=Finding("trap", "a trap", (Event("thread 0 traps", location),)))


def one_differs(shape):
    size = math.prod(shape)
    return case("different", maps={"y": ElementMap(shape, "=" * (size - 1) + "x")})


def everything(text, source):
    """A report with `text` in every field that can hold a user's words."""
    event = Event(text, Location(text, 1, text, str(source), 1))
    lost = Event(text, Location(text, 1, text, text, 1))
    timeline = Passage("both", lost), Passage("first", event, True), Passage("second", event, True)
    finding = Finding("race", text, (event, event), text, timeline)
    run = case(
        "race",
        name=text,
        summary=f"`{text}`",
        expect=[text],
        finding=finding,
        witness=Witness({text: {0: text}}, text, 0, text, text, None, {text: text}),
        blocks=text,
        **{field: [text] for field in ("assumptions", "warnings", "notes", "kernels", "operators")},
        outputs={text: text},
        barriers=[BarrierUse(event.location, True, finding)],
        maps={text: ElementMap((2, 1, 3), "=x~?.=")},
        config=text,
        sizes={text: 1},
    )
    return replace(run, runs=[replace(run, runs=[run])])


def test_real_reports_show_their_verdicts_findings_and_source(softmax):
    document = page.render(softmax)
    text = words(document)
    assert "3 cases: 1 equivalent, 1 race, 1 different" in text
    assert "800 of 800" in text and "inputs are finite" in text
    assert "First thread Second thread thread 0 writes softmax.cu:" in text
    assert f"Reference {softmax[2].witness.reference}" in text
    assert document.count("// One thread a row.") == 1


def test_a_witness_lists_a_few_non_zero_inputs_by_coordinates():
    inputs = {"x": {0: 0.0, 1: -0.0} | dict.fromkeys(range(130, 150), 1.5), "scale": {0: "inf"}}
    witness = Witness(inputs, "y", 3, "y[3]", 2.0, None, {"x": "f32[4,128]", "scale": "f32"})
    text = words(page.render([case("different", witness=witness)]))
    assert "Element y[3] Reference 2.0 Candidate not written" in text
    assert "x[0,1] = -0.0 x[1,2] = 1.5" in text and "x[0,0]" not in text
    assert "9 more non-zero" in text and "1 set to zero" in text and "scale = inf" in text


@pytest.mark.parametrize("shape", SHAPES)
def test_a_map_stays_small_and_keeps_a_lone_differing_element(shape):
    document = page.render([one_differs(shape)])
    pictures = "".join(re.findall(r'<svg role="img".*?</svg>', document))
    assert pictures.count("url(#differs)") == 1
    assert len(document) < 20_000
    last = f"y[{','.join(str(extent - 1) for extent in shape)}]" if shape else "y"
    assert "1 differing" in words(document) and f"Differing: {last} " in words(document)


def test_a_map_draws_the_last_axis_across_and_counts_each_state():
    maps = {"y": ElementMap((2, 3), "=.x~??"), "empty": ElementMap((0, 3), "")}
    document = page.render([case(maps=maps)])
    assert '<path fill="url(#differs)" d="M20 0h10v10h-10z"/>' in document
    assert "1 proved 1 not compared 2 no answer 1 same form" in words(document)
    assert "0 elements" in words(document)


def test_a_long_source_is_folded_around_its_marked_line(tmp_path):
    source = tmp_path / "k.cu"
    source.write_text("".join(f"line_{number}_\n" for number in range(1, 301)))
    document = page.render([fault_at(Location("gone.ptx", 9, "trap;", str(source), 150))], [source])
    unfolded = re.sub(r"<details>.*?</details>", "", document, flags=re.DOTALL)
    assert document.count("line_1_") == document.count("line_300_") == 1
    assert "line_146_" in unfolded and "line_145_" not in unfolded
    assert 'href="#file-1-150"' in unfolded and 'marked" id="file-1-150"' in unfolded


def test_with_no_source_the_ptx_around_the_line_is_shown(tmp_path):
    ptx = tmp_path / "k.ptx"
    ptx.write_text("".join(f"line_{number}_\n" for number in range(1, 301)))
    text = words(page.render([fault_at(Location(str(ptx), 150, "trap;", "gone.cu", 3))]))
    assert "gone.cu:3" in text and "line_149_" in text and "line_10_" not in text


def test_missing_files_leave_the_instruction_and_no_link(tmp_path):
    document = page.render([fault_at(Location("gone.ptx", 9, "trap;"))], [tmp_path / "gone.cu"])
    assert "gone.ptx:9 trap;" in words(document) and "cannot be read" in words(document)
    assert "href" not in document


def test_barriers_and_nested_runs_are_listed():
    place = Location("k.ptx", 4, "bar.sync 0;")
    uses = [BarrierUse(place, False), BarrierUse(place, True, Finding("race", "on x"))]
    point = case(sizes={"n": 5}, runs=[case(config="BLOCK=64", kernels=["add"], barriers=uses)])
    text = words(page.render([case(runs=[point], barriers=[], expect=["race"])]))
    for phrase in ("n=5", "BLOCK=64", "Kernels add", "Not needed", "Without it, race: on x"):
        assert phrase in text
    assert "has no barrier" in text and "but expected race" in text


def test_odd_characters_and_no_reports_still_give_a_page():
    assert "a\ufffd\ufffd\ufffdb".encode() in page.render([case(name="a\0\udc80\u202eb")]).encode()
    assert "No cases" in page.render([])


def in_browser(folder, document, script, width=360, scheme="light"):
    """What `script` returns. The page allows no script, so this one runs in a frame around it."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    assert browser, "these tests need chromium on PATH; deselect them with -m 'not browser'"
    (folder / "page.html").write_text(document, encoding="utf-8")
    (folder / "frame.html").write_text(f"""<!doctype html><body>
        <iframe src="page.html" style="width: {width}px; height: 700px; color-scheme: {scheme}">
        </iframe><script>onload = () => {{
          const view = frames[0], page = view.document;
          const all = selector => [...page.querySelectorAll(selector)];
          const box = node => node.getBoundingClientRect().toJSON();
          const output = document.body.appendChild(document.createElement("output"));
          output.textContent = JSON.stringify((() => {{ {script} }})());
        }}</script>""")
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update", "--dump-dom"),
        *("--allow-file-access-from-files", f"--user-data-dir={folder / 'profile'}"),
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
    ]
    command = [browser, *flags, (folder / "frame.html").as_uri()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=60)
    found = re.search(r"<output>(.*)</output>", done.stdout, re.DOTALL)
    assert found, done.stderr[-2000:]
    return json.loads(html.unescape(found[1]))


@pytest.mark.browser
def test_users_text_stays_text(tmp_path):
    source = tmp_path / "a&lt;b.cu"
    source.write_text(MARKUP)
    script = """return [all("script, img, [src], [onerror]").length, page.title,
        all(".line code")[0].textContent, all("h2")[0].textContent]"""
    found = in_browser(tmp_path, page.render([everything(MARKUP, source)]), script)
    assert found == [0, f"{MARKUP}: race - warpproof", MARKUP, MARKUP]


@pytest.mark.browser
def test_everything_fits_a_phone_and_every_link_has_one_target(tmp_path, softmax):
    long = everything("long_name_" * 20, EXAMPLES / "softmax.cu")
    document = page.render([*softmax, long, *map(one_differs, SHAPES)])
    script = """all("details").forEach(it => it.open = true);
        return [page.documentElement.scrollWidth - page.documentElement.clientWidth,
          all("a").map(link => all(`[id="${link.getAttribute("href").slice(1)}"]`).length),
          all("svg[role=img]")
            .map(it => [box(it).height, box(it).width / it.viewBox.baseVal.width]),
          view.performance.getEntriesByType("resource").length]"""
    overflow, targets, pictures, requests = in_browser(tmp_path, document, script)
    assert (overflow, set(targets), requests) == (0, {1}, 0)
    assert pictures and all(height <= 400 and scale >= 0.4 for height, scale in pictures)


@pytest.mark.browser
def test_racing_threads_stand_side_by_side_below_their_barrier(tmp_path):
    document = page.render([replace(everything("x", "gone.cu"), runs=[], barriers=None)])
    barrier, first, second = in_browser(
        tmp_path, document, 'return all(".barrier,.access").map(box)'
    )
    assert barrier["bottom"] <= first["top"] < second["top"]
    assert barrier["left"] <= first["left"] < first["right"] <= second["left"] < barrier["right"]


@pytest.mark.browser
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_enough_contrast(tmp_path, softmax, scheme):
    document = page.render([*softmax, case("unknown"), everything("x", EXAMPLES / "softmax.cu")])
    script = """const style = node => view.getComputedStyle(node);
        const light = colour => colour.match(/\\d+/g).slice(0, 3).reduce((sum, value, channel) =>
          sum + [.2126, .7152, .0722][channel] * ((value / 255 + .055) / 1.055) ** 2.4, .05);
        const paper = node => style(node).backgroundColor == "rgba(0, 0, 0, 0)"
          ? paper(node.parentElement) : light(style(node).backgroundColor);
        const ratios = all("main *").filter(node => node.textContent)
          .map(node => light(style(node).color) / paper(node));
        return [paper(page.body), Math.min(...ratios.map(it => Math.max(it, 1 / it)))]"""
    paper, contrast = in_browser(tmp_path, document, script, scheme=scheme)
    assert (paper < 0.5) == (scheme == "dark")
    assert contrast >= 4.5
