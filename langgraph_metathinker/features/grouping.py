"""Sort a log's requests into features, and give each feature its signature."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from os.path import commonprefix
from typing import NamedTuple

from langchain_core.messages import HumanMessage

from langgraph_metathinker.features.instructions import find_templates
from langgraph_metathinker.features.patterns import Slot
from langgraph_metathinker.features.recognition import (
    QUESTIONS,
    Form,
    Outline,
    Recogniser,
    Signature,
    name_feature,
    opening_key,
)
from langgraph_metathinker.features.templates import MIN_VALUES, align, plain_words
from langgraph_metathinker.request import Request

OTHER = "other"
"""The feature of requests that share no template. It has no signature, so nothing is recognised as it."""

_MOST_FORMS = 100
_MOST_RARE_FORMS = 20
_MOST_EXAMPLES = 64
# In characters. Past the first amount, a request is kept only if it is drawn by lot or fits no template yet.
_KEPT_WHOLE, _KEPT_AT_MOST, _BETWEEN_DRAFTS = 10_000_000, 100_000_000, 3_000_000
_DRAWN = 0.04


class _Seen(NamedTuple):
    """A request, cut down to what templates are learnt from."""

    feature: str | None
    outline: Outline
    """Its only turn is the user's first message."""
    latest: str
    turns: tuple[tuple[bool, int], ...]
    """For each of the first turns, whether it is the user's, and a hash."""
    is_question: bool


class Grouper:
    """Learns features from a stream of requests, in bounded memory. `add` them all, and then `learn`."""

    def __init__(self) -> None:
        self.signatures: dict[str, Signature | None] = {}
        self._recogniser = self._unnamed = Recogniser({})
        self._own: dict[str | None, Recogniser] = {}
        self._seen: list[_Seen] = []
        self._texts: dict[str, str] = {}
        self._kept, self._random = 0, random.Random(0)
        # Drafts only tell which requests are worth keeping, so each is made from the newest alone.
        self._drafts: dict[str | None, list[Form]] = defaultdict(list)
        self._drafted: dict[str | None, Recogniser] = {}
        self._undrafted: list[_Seen] = []
        self._draft_at = _KEPT_WHOLE

    def add(self, request: Request, *, is_question: bool = False) -> None:
        """With `is_question`, the user's message is known to come from no template."""
        outline, draft = Outline.of(request), self._drafted.get(request.feature)
        is_new = self._kept < _KEPT_AT_MOST and not (draft and draft.find(outline)[0])
        if not is_new and self._random.random() > _DRAWN / (1 + self._kept // _KEPT_AT_MOST) ** 3:
            return
        turns = tuple((each.type == "human", hash(str(each.text))) for each in outline.turns[:_MOST_EXAMPLES])
        opening = [] if outline.system else [HumanMessage(self._keep(outline.prompt))]
        short = outline._replace(system=self._keep(outline.system), turns=opening)
        self._seen.append(_Seen(request.feature, short, self._keep(outline.latest), turns, is_question))
        self._undrafted += self._seen[-1:] if is_new else []
        self._kept += 500 + 100 * len(turns)
        if is_new and self._kept > self._draft_at:
            for name, each in _by_name(self._undrafted).items():
                self._drafts[name] += _find_forms(each)
                self._drafted[name] = Recogniser({"known": _signature(self._drafts[name])})
            self._undrafted, self._draft_at = [], self._kept + _BETWEEN_DRAFTS

    def _keep(self, text: str) -> str:
        self._kept += 0 if text in self._texts else len(text)
        return self._texts.setdefault(text, text)

    def learn(self) -> None:
        """Set `signatures`. A request with no name joins a named feature whose template it fits."""
        named = _by_name(self._seen)
        forms = {name: _find_forms(each) for name, each in named.items() if name}
        known = Recogniser({name: _signature(each) for name, each in _distinct(forms, _has_template).items()})
        for form in _find_forms([seen for seen in named[None] if not known.find(seen.outline)[0]]):
            name = name_feature(form.tools, _shape(form), digits=4) if _has_template(form) else QUESTIONS
            forms.setdefault(name, []).append(form)
        self._own = {name: Recogniser({name: _signature(each)}) for name, each in forms.items()}
        self._unnamed = Recogniser({name: _signature(forms[name]) for name in forms if name not in named})
        self.signatures = {name: _signature(each) for name, each in _distinct(forms).items()}
        self._recogniser = Recogniser(self.signatures)

    def place(self, request: Request, *, is_question: bool = False) -> tuple[str, str]:
        """A request's feature and its conversation's key."""
        outline = Outline.of(request)
        name, form = self._own.get(request.feature, self._recogniser).find(outline)
        if not name and not request.feature:
            name, form = self._unnamed.find(outline)
        if (is_question or not name) and not request.feature and request.is_bare:
            name = QUESTIONS
        return request.feature or name or OTHER, request.conversation or opening_key(outline, form)


def group_requests(requests: Sequence[Request]) -> tuple[list[str], dict[str, Signature | None]]:
    """Each request's feature, and each feature's signature."""
    grouper = Grouper()
    for request in requests:
        grouper.add(request)
    grouper.learn()
    names = [grouper.place(request)[0] for request in requests]
    return names, {name: grouper.signatures.get(name) for name in names}


def signature_of(requests: Iterable[Request]) -> Signature | None:
    """One signature that fits all these requests, such as those of an agent and its subagents."""
    return group_requests([replace(request, feature=OTHER) for request in requests])[1].get(OTHER)


def _by_name(requests: Iterable[_Seen]) -> dict[str | None, list[_Seen]]:
    named: dict[str | None, list[_Seen]] = defaultdict(list)
    for seen in requests:
        named[seen.feature].append(seen)
    return named


def _signature(forms: Sequence[Form]) -> Signature | None:
    return (
        {"forms": [form.model_dump(mode="json", exclude_defaults=True) for form in forms]} if forms else None
    )


def _shape(form: Form) -> tuple[str, ...]:
    """A form without its slots, whose sizes depend on the sample."""
    fixed = re.sub(r"\{.*?\}", "", form.system or form.user or "")
    return *form.tools, form.fields or "", "system" if form.system else "user", fixed


def _has_template(form: Form) -> bool:
    return bool(form.tools or _shape(form)[-1])


def _distinct(forms: dict[str, list[Form]], keep: Callable[[Form], bool] = bool) -> dict[str, list[Form]]:
    """A form that two features share does not say which one a request is."""
    owners = Counter(shape for each in forms.values() for shape in set(map(_shape, each)))
    return {
        name: [form for form in forms[name] if owners[_shape(form)] == 1 and keep(form)] for name in forms
    }


def _find_forms(requests: Sequence[_Seen]) -> list[Form]:
    """The most common first."""
    alike: dict[tuple[tuple[str, ...], str | None, bool], dict[str, list[_Seen]]] = defaultdict(dict)
    for seen in requests:
        kind = seen.outline.tools, seen.outline.fields, bool(seen.outline.system)
        alike[kind].setdefault(seen.outline.prompt, []).append(seen)
    found = [
        (pattern, [seen for prompt in prompts for seen in by_prompt[prompt]])
        for (tools, _, has_system), by_prompt in alike.items()
        for pattern, prompts in (
            _system_prompts(by_prompt, tools) if has_system else _user_messages(by_prompt)
        )
    ]
    return [_form(*each) for each in sorted(found, key=lambda each: -len(each[1]))[:_MOST_FORMS]]


def _form(pattern: str, requests: Sequence[_Seen]) -> Form:
    outline, examples = requests[0].outline, _examples(requests)
    return Form(
        tools=outline.tools,
        fields=outline.fields,
        system=pattern if outline.system else None,
        user=_user_pattern(requests) if outline.system else pattern,
        examples=examples,
        same_opening=bool(outline.system) and _open_alike(requests, examples),
    )


def _system_prompts(
    by_prompt: dict[str, list[_Seen]], tools: Sequence[str]
) -> Iterator[tuple[str, list[str]]]:
    """Each template's pattern and texts. One that would fit any prompt is kept only if there are tools."""
    templates = find_templates({prompt: _conversations(each) for prompt, each in by_prompt.items()})
    common = [each for each in templates if sum(len(by_prompt[text]) for text in each.texts) >= MIN_VALUES]
    # Many prompts that are each seen once or twice are not that many features.
    for template in common if len(templates) > len(common) + _MOST_RARE_FORMS else templates:
        if tools or not template.is_loose:
            yield template.pattern, template.texts


def _user_messages(by_prompt: dict[str, list[_Seen]]) -> Iterator[tuple[str, list[str]]]:
    """The same where there is no system prompt. Messages from no template come last, as one."""
    free = {prompt for prompt, each in by_prompt.items() if not each[0].is_question}
    templates = [align([text]) for text in sorted(free) if len(text) > 20 and _examples(by_prompt[text])]
    free.difference_update(template.texts[0] for template in templates)
    for template in find_templates(dict.fromkeys(free, 1), of_user=True) if free else ():
        # Among thousands of questions, a handful open alike by chance.
        share = 0.02 if ":" in "".join(template.fixed) else 0.05
        needed = min(share * len(free), 20 if len(template.words) >= 12 else len(free))
        if template.frames_a_message and len(template.texts) >= needed:
            templates.append(template)
    yield from ((template.pattern, template.texts) for template in templates)
    if rest := sorted(by_prompt.keys() - {text for template in templates for text in template.texts}):
        slot = Slot.holding(rest)
        yield str(Slot("text" if slot.kind == "text" else "line", max(slot.limit, 1000))), rest


def _conversations(requests: Sequence[_Seen]) -> int:
    """At least how many there are, since a conversation has each length only once."""
    return max(Counter(len(seen.turns) for seen in requests).values())


def _examples(requests: Sequence[_Seen]) -> int:
    """How many messages all these requests have before the first one that is the user's own."""
    shared = len(commonprefix([seen.turns for seen in requests]))  # noqa: RUF071
    following = {seen.turns[shared : shared + 1] for seen in requests}
    return shared if len(following) > 2 and all(each and each[0][0] for each in following) else 0


def _open_alike(requests: Sequence[_Seen], examples: int) -> bool:
    firsts = {
        (seen.turns[examples:], seen.outline.system) for seen in requests if len(seen.turns) == examples + 1
    }
    return 2 * len({opening for opening, _ in firsts}) <= len(firsts) > 0


def _user_pattern(requests: Sequence[_Seen]) -> str | None:
    texts = sorted(list(dict.fromkeys(seen.latest for seen in requests))[:200])
    template = align(texts)
    is_fixed = len(requests) >= MIN_VALUES and len(texts) == 1
    has_frame = len(texts) >= MIN_VALUES and len(plain_words(" ".join(template.fixed), 3)) == 3
    return template.pattern or None if is_fixed or has_frame else None
