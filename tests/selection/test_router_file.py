import json
import subprocess
import sys
from pathlib import Path

import pytest

from langgraph_metathinker import ChatMetaThinker, Router, create_metathinker
from langgraph_metathinker.selection.routers.router import read_router
from tests.fakes import scripted
from tests.selection.ladders import candidates
from tests.selection.replies import DISTANCE, MONEY, reply

# Fitted on made-up replies in which `cod` is right about money and `sot` about distance. Never refit it:
# it stands for the files that users already have.
STORED = Path(__file__).parents[1] / "stored" / "router-v1.json"


def test_a_version_1_file_still_makes_the_same_choices(encoder, run):
    graph = create_metathinker(scripted(reason="Answer: 17"), selector=STORED)
    money, distance = run(graph, MONEY.format(12, 5)), run(graph, DISTANCE.format(12, 5))
    assert (money["style"], distance["style"]) == ("cod", "sot")
    assert money["confidence"] == pytest.approx(0.812, abs=0.001)


@pytest.mark.parametrize(
    ("question", "cod", "sot", "expected"),
    [(MONEY, 17, 17, ("17", 0.9709)), (MONEY, 18, 17, ("17", 0.9362)), (DISTANCE, 18, 19, ("19", 0.4499))],
)
def test_a_version_1_file_votes_as_its_release_did(encoder, run, question, cod, sot, expected):
    model = scripted(cod=reply("cod", 12, 5, cod), sot=reply("sot", 12, 5, sot))
    reasoning = run(
        create_metathinker(model, selector=Router(STORED, 0), effort="high"), question.format(12, 5)
    )
    assert (reasoning["answer"], reasoning["confidence"]) == expected


def test_a_version_3_file_opens_whole_and_makes_the_same_choices():
    """It was fitted on `apps.classifier`. Never refit it."""
    path = STORED.with_name("router-v3.json")
    assert json.loads(read_router(path).model_dump_json()).items() >= json.loads(path.read_bytes()).items()
    for small, expected in (("bug\nConfidence: 98", "small"), ("other\nConfidence: 60", "large")):
        model = ChatMetaThinker(candidates=candidates(small=small, large="bug"), selector=path)
        assert model.invoke("Ticket 1500").response_metadata["reasoning"]["candidate"] == expected


def test_using_a_router_does_not_import_scikit_learn(encoder):
    program = "import sys, langgraph_metathinker as m; m.Router(sys.argv[1]); print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program, STORED], text=True).strip() == "False"


def cod(stored):
    return stored["kinds"]["arithmetic"]["styles"]["cod"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda r: r.update(version=4, future=1), "format version 4; this release reads 3. Upgrade"),
        (lambda r: r.pop("version"), "not a router"),
        (lambda r: r.pop("encoder"), "encoder: Field required"),
        (lambda r: r.update(kinds={}), "kinds: .* at least 1"),
        (lambda r: r.update(method="softmax"), "does not go with the method"),
        (lambda r: r.update(cost_weight=-1), "cost_weight: .* greater than or equal to 0"),
        (lambda r: r.update(encoder="./nowhere"), "nowhere.tokenizer.json does not exist"),
        (lambda r: r["styles"].pop(), "`styles` should list"),
        (lambda r: r["kinds"]["arithmetic"]["steps"][0].update(style="x"), "a style that has no profile"),
        (lambda r: cod(r)["accuracy"]["weights"].pop(), "does not have 384 numbers"),
        (lambda r: cod(r).update(reliability=float("nan")), "cod.reliability"),
        (lambda r: cod(r)["signs"].update(luck=1.0), "cod.signs.luck"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(tmp_path, damage, cause):
    stored = json.loads(STORED.read_bytes())
    damage(stored)
    (path := tmp_path / "router.json").write_text(json.dumps(stored))
    with pytest.raises(ValueError, match=cause):
        Router(path)


@pytest.mark.parametrize("content", [b"", STORED.read_bytes()[:500], b"\x80\x04\x95"], ids=len)
def test_a_file_that_is_not_whole_json_is_refused(tmp_path, content):
    (path := tmp_path / "router.json").write_bytes(content)
    with pytest.raises(ValueError, match=r"router\.json is not whole JSON"):
        Router(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"absent\.json cannot be read"):
        create_metathinker(scripted(), selector=tmp_path / "absent.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_by_a_windows_editor_loads(encoder, tmp_path, encoding):
    (path := tmp_path / "router.json").write_text(STORED.read_text(), encoding=encoding)
    assert Router(path).cost_weight == 1
