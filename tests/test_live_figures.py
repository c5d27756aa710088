"""The published figures of the live runs are those of the replies that are kept."""

from pathlib import Path

from benchmarks.live import replay

PUBLISHED = (Path(__file__).parents[1] / "benchmarks" / "README.md").read_text(encoding="utf-8")


def test_the_tables_are_published_as_they_replay(capsys):
    replay.styles()
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    assert rows
    assert [row for row in rows if row not in PUBLISHED] == []
