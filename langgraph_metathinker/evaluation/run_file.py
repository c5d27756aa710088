"""Run files: a line with the version and the settings, then a line for each result."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from langgraph_metathinker.evaluation.files import Row, at_line, json_lines
from langgraph_metathinker.evaluation.journal import check_stamp
from langgraph_metathinker.evaluation.results import Result

_RESULT = TypeAdapter(Result)


@dataclass(frozen=True)
class Run:
    settings: Row
    results: list[Result]


def read_run(path: Path) -> Run:
    lines = json_lines(path, may_be_torn=True)
    line, stamp = next(lines, (1, {}))
    with at_line(path, line):
        check_stamp(stamp, "run")
    results = {}
    for line, row in lines:
        if row == stamp:  # two commands began the file at once
            continue
        with at_line(path, line):
            result = _RESULT.validate_python(row)
        results[result["dataset"], result["policy"], result["id"]] = result
    return Run(stamp["settings"], list(results.values()))
