"""Read a file of replies of any version, or from elsewhere, as rows of the current version."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from langgraph_metathinker.answers import split_confidence
from langgraph_metathinker.budget import Budget, upgrade_usage
from langgraph_metathinker.results import upgrade_attempt
from langgraph_metathinker.styles import BUILT_IN, DIRECT
from langgraph_metathinker.tuning.files import Row, at_line, json_lines
from langgraph_metathinker.tuning.journal import FORMAT_VERSION, fold, reply_id, request_keys, verdict_id
from langgraph_metathinker.vocabulary import check_version, digest

UNNAMED = "model"
"""The candidate of replies whose file does not say which model gave them."""

_STYLES = {*BUILT_IN, DIRECT.name, "none"}
# What versions 1 and 2 recorded as `prompts` when the user had no styles of their own.
BUILT_IN_PROMPTS = "49c013ca9fc3"

Lines = list[tuple[int, Row]]


def stored_rows(path: Path) -> Lines:
    """The numbered rows of a file. A line that was torn by a kill or a full disk is passed over."""
    lines = list(json_lines(path, may_be_torn=True))
    for line, row in lines:
        with at_line(path, line):
            version = row.get("version", FORMAT_VERSION)
            if not isinstance(version, int):
                raise ValueError(f"the format version is {version!r:.40}, which is not a whole number.")
            check_version("the file", version, FORMAT_VERSION)
    if lines and lines[0][1].get("format") == "run":
        return _from_run(path, lines)

    rows: dict[str | int, tuple[int, Row]] = {}
    foreign = []
    for line, row in lines:
        with _reading(path, line):
            if row.get("version") == FORMAT_VERSION and "key" in row:
                if "question" not in row and "messages" not in row:
                    fold(rows.get(row["key"], (line, {}))[1], row)
                else:
                    rows.setdefault(row["key"], (line, row))
            elif not isinstance(row.get("responses"), dict) or not row["responses"]:
                raise ValueError("`responses` is missing. Make this file with `metathinker collect`.")
            elif row.get("format") == "collect":  # a question that was collected twice counts once
                same = digest([row.get(name) for name in ("settings", "dataset", "id", "question")])
                rows.setdefault(same, (line, _from_collect(row)))
            else:
                foreign.append(_checked(row))
                rows[line] = line, row
    _name_foreign_replies(foreign)
    return list(rows.values())


def own_rows(path: Path) -> list[Row]:
    """The rows of a file that a command is about to write to. Someone else's file is refused."""
    if not path.exists():
        return []
    if not b'{"version"'.startswith(path.read_bytes()[:10]):
        raise ValueError(f"{path} is not a file that metathinker wrote. Give another --out.")
    rows = [row for _, row in stored_rows(path)]
    if any(row.get("version") != FORMAT_VERSION for row in rows):
        raise ValueError(f"{path} has lines that metathinker did not write. Give another --out.")
    return [{"key": key, **row} for row, key in zip(rows, request_keys(rows), strict=True)]


@contextmanager
def _reading(path: Path, line: int) -> Iterator[None]:
    with at_line(path, line):
        try:
            yield
        except KeyError as error:
            raise ValueError(f"{error} is missing.") from None
        except (TypeError, AttributeError) as error:
            raise ValueError(f"this line is damaged ({error}).") from None


def _checked(row: Row) -> Row:
    for key, each in row["responses"].items():
        if not isinstance(each, dict) or not isinstance(each.get("text"), str):
            raise ValueError(f"the response {key!r:.80} must be an object with a `text`.")
    return row


def _name_foreign_replies(rows: Sequence[Row]) -> None:
    """Say whether each key names a style or a candidate. Only candidates' replies have these marks."""
    unsure = [row for row in rows if not _STYLES & set(row["responses"])]
    replies = [(key, each) for row in unsure for key, each in row["responses"].items()]
    are_candidates = any("answer" not in row for row in unsure) or any(
        each.keys() & {"cost", "candidate", "style"}
        or set(key) & set("/:@")
        or split_confidence(each["text"])[1] is not None
        for key, each in replies
    )
    for row in rows:
        are_styles = not are_candidates or _STYLES & set(row["responses"])
        for key, each in row["responses"].items():
            candidate, _, style = key.rpartition("/")  # a model's own name may contain a slash
            if are_styles:
                candidate, style = row.get("model") or UNNAMED, key
            elif not (candidate and style in _STYLES):
                candidate, style = key, ""
            each.update(
                candidate=each.get("candidate") or candidate, style=each.get("style") or style or None
            )
    confident = {
        key
        for row in rows
        for key, each in row["responses"].items()
        if split_confidence(each["text"])[1] is not None
    }
    for row in rows:
        for key in confident.intersection(row["responses"]):
            row["responses"][key].setdefault("asked_confidence", True)


def _from_collect(old: Row) -> Row:
    settings, reference = _settings(old["settings"]), old.get("reference")
    row = {name: each for name, each in old.items() if name not in ("format", "model")}
    row.update(version=FORMAT_VERSION, settings=settings, earlier=[], verdicts={})
    asked_confidence, seen = bool(settings.get("candidates")), set()
    for key, each in _checked(row)["responses"].items():
        candidate, style = each.get("candidate") or old.get("model") or UNNAMED, each.get("style") or key
        is_auto = "auto" in settings.get("styles", ()) and candidate not in seen
        seen.add(candidate)
        how = {"style": "auto" if is_auto else style, "confidence": asked_confidence}
        each.update(candidate=candidate, style=style, is_auto=is_auto, asked_confidence=asked_confidence)
        each.update(upgrade_usage(each))
        each.update(id=_old_id(settings, [candidate], **how), kind=each.get("kind") or old.get("kind"))
        if reference and reference["key"] == key:
            first_id = _old_id(settings, [candidate], **how, role="reference")
            if reference["asked_twice"]:
                row["earlier"].append(_first_reply(reference, style, first_id))
            else:
                each["id"] = first_id
        _keep_verdict(row, each, settings)
    return row


def _from_run(path: Path, lines: Lines) -> Lines:
    """Versions 1 and 2 had a line of settings, and then a line for each question under each policy."""
    line, head = lines[0]
    with _reading(path, line):
        settings = {**_settings(head["settings"]), "planned": head.get("planned", {})}
        models = settings.get("candidates") or [settings["model"] or UNNAMED]
        routers = settings["routers"]
    rows: dict[tuple[str, str], tuple[int, Row]] = {}
    for line, result in lines[1:]:
        with _reading(path, line):
            if "settings" in result:  # two commands began the file at once
                if result["settings"] != head["settings"]:
                    raise ValueError("a run with other settings starts here. Keep each run in its own file.")
                continue
            asked = {name: result[name] for name in ("dataset", "id", "question", "choices")}
            asked |= {"messages": result["messages"]} if "messages" in result else {}
            asked |= {"answer": result["gold"]} if result["gold"] and "reference" not in result else {}
            new = {"version": FORMAT_VERSION, "settings": settings, **asked, "responses": {}, "verdicts": {}}
            row = rows.setdefault((result["dataset"], result["id"]), (line, new))[1]
            reply = row["responses"][result["policy"]] = _from_result(result, settings, models, routers)
            row.setdefault("kind", reply["kind"])
            if reference := result.get("reference"):
                row["reference"] = {**reference, "key": "reference", "asked_twice": True}
                first_id = _old_id(settings, models[-1:], style="auto", role="reference")
                row["earlier"] = [_first_reply(reference, None, first_id)]
            _keep_verdict(row, reply, settings)
    return list(rows.values())


def upgrade_reasoning(old: Row) -> Row:
    added = {"id": "", "feature": "", "group": "tuned", "candidate": None}
    attempts = [upgrade_attempt(each) for each in old["attempts"]]
    return added | old | {"usage": upgrade_usage(old["usage"]), "attempts": attempts}


def _from_result(result: Row, settings: Row, models: Sequence[str], routers: Row) -> Row:
    policy, reasoning = result["policy"], upgrade_reasoning(result["reasoning"])
    attempts = reasoning["attempts"]
    last = next((each for each in attempts if each["answer"] == reasoning["answer"]), None)
    name = policy.partition("@")[0].partition(":")[0]
    candidate, _, style = policy.rpartition("/")
    if policy in routers or name in ("auto", "prompted"):
        id = _old_id(settings, models, selector=routers.get(policy, name), effort=result["effort"])
    elif policy in (*models, "reference"):
        id = _old_id(settings, [policy if policy in models else models[-1]], style="auto")
    elif candidate in models:
        id = _old_id(settings, [candidate], style=style)
    else:
        id = _old_id(settings, models, style=name)
    return {
        "id": digest([id, "replay", policy]) if settings["replay"] else id,
        "candidate": reasoning["candidate"] or models[0],
        "style": reasoning["style"],
        "effort": result["effort"],
        "kind": reasoning["kind"],
        "text": last["text"] if last else "",
        "answer": reasoning["answer"],
        "stated_answer": last.get("stated_answer") if last else None,
        "finished": last is not None and last["outcome"] != "cut_off",
        "reasoning": reasoning,
        **{name: result[name] for name in ("correct", "score", "grade") if name in result},
        **reasoning["usage"],
    }


def _settings(old: Row) -> Row:
    return {**old, "prompts": None if old.get("prompts") == BUILT_IN_PROMPTS else old.get("prompts")}


def _old_id(settings: Row, models: Sequence[str], **how: object) -> str:
    budget, cap = Budget(**settings.get("budget", {})), settings.get("max_output_tokens")
    return reply_id(models, budget, max_output_tokens=cap, styles=settings["prompts"], **how)


def _first_reply(reference: Row, style: str | None, id: str) -> Row:
    kept = {name: reference[name] for name in ("candidate", "text", "answer", "kind")}
    return {"id": id, "style": style, **kept, **upgrade_usage(reference["usage"])}


def _keep_verdict(row: Row, reply: Row, settings: Row) -> None:
    grade = reply.get("grade", {})
    if grade.get("by") == "judge" and not grade.get("unclear"):
        judge = settings.get("judge") or (settings.get("candidates") or [settings["model"]])[-1]
        expected = row["reference"]["text"] if "reference" in row else row.get("answer")
        id = verdict_id(
            judge, *(split_confidence(str(text))[0].strip() for text in (reply["text"], expected))
        )
        row["verdicts"].setdefault(id, {"correct": reply["correct"], "candidate": judge, **grade})
