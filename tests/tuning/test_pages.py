"""The pages on tuning, evaluation and files run as they are printed."""

import threading
from pathlib import Path

from examples.helpdesk.replay import Replay
from tests.docs_runner import ROOT, plausible_reply, run_page


def test_tuning(monkeypatch):
    with Replay(port=0) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        models = Path("models.toml").resolve()
        sample = (ROOT / "examples/helpdesk/models.toml").read_text()
        models.write_text(sample.replace("8765", str(server.server_port)))
        own = {
            "python examples/helpdesk/replay.py &": "",
            "--config examples/helpdesk/models.toml": f"--config {models} --limit 5",
        }
        names = run_page("docs/tuning.md", monkeypatch, replace=own)
        server.shutdown()
    assert all(f"\n{feature}: " in names["shell"] for feature in ("triage", "booking", "tracking"))


def test_evaluation(monkeypatch):
    assert "oracle" in run_page("docs/evaluation.md", monkeypatch)["shell"]


def test_question_files(monkeypatch):
    def script(request):
        return "billing" if "card declined" in request.text else plausible_reply(request)

    shown = (ROOT / "docs/question-files.md").read_text().partition("```text\n")[2].partition("```")[0]
    assert shown in run_page("docs/question-files.md", monkeypatch, script)["shell"]
