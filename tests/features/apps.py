"""Invented apps. A feature is a function from a random generator to a request."""

import random
import re
from datetime import datetime, timedelta

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage

from langgraph_metathinker.request import Request

WORDS = re.findall(
    r"\w+",
    "parcel invoice harbour refund window garden ticket engine winter ledger council river market lantern "
    "arrives holds covers needs opens follows costs returns late early broken spare yearly local quiet the "
    "the a of of to and in for with is was our their after before within never always",
)
NAMES = ["Ana Lima", "Tomas", "Mira de la Cruz", "Wei Chen", "Olu", "Dr. Kay", "Søren", "Priya Nair", "Jo"]
PREAMBLE = "You work for Acme, a shop for garden tools.\n" + "\n".join(
    f"Rule {number}: staff never promise a {word} without a written order."
    for number, word in enumerate(WORDS[:14])
)
TASKS = [
    "Classify the sentiment of the message.",
    "Classify the topic of the message.",
    "Summarise the message in one line.",
    "Write a kind reply to the message.",
    "List each product that is named.",
    "Say whether a manager must be told.",
]


def sentence(rng):
    return " ".join(rng.choices(WORDS, k=rng.randint(6, 14))).capitalize() + "."


def passage(rng, sentences=4):
    return " ".join(sentence(rng) for _ in range(sentences))


def corpus(size):
    rng = random.Random(size)
    return [passage(rng) for _ in range(size)]


def name(rng):
    return rng.choice(NAMES)


def moment(rng):
    return datetime(2026, 1, 1) + timedelta(minutes=rng.randrange(600_000))


def tool(name, *fields):
    parameters = {"type": "object", "properties": {field: {"type": "string"} for field in fields}}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def schema(name, *fields):
    described = {"name": name, "schema": tool(name, *fields)["function"]["parameters"]}
    return {"response_format": {"type": "json_schema", "json_schema": described}}


def system(write, tools=(), settings=None):
    def feature(rng):
        prompt = write(rng) if callable(write) else write
        return Request([SystemMessage(prompt), HumanMessage(sentence(rng))], tools, settings or {})

    return feature


def user(write, tools=()):
    return lambda rng: Request([HumanMessage(write(rng))], tools)


def few_shot(example, label):
    shots = [HumanMessage(example), AIMessage(label)] * 2
    return lambda rng: Request([*shots, HumanMessage(sentence(rng))])


def retrieved(rng, documents, count, joint="\n\n"):
    return joint.join(rng.sample(documents, count))


FEW, SOME, MANY = corpus(4), corpus(12), corpus(300)
FACTS = [f"The {word} policy lasts {days} days." for days, word in enumerate(WORDS[:6], 20)]


def question(rng):
    a, b = rng.randrange(999), rng.randrange(999)
    return rng.choice(
        [
            f"What is {a} + {b}?",
            f"{name(rng)} has {a} apples and buys {b}. How many apples are there in the end, all told?",
            f"Who wrote about the {' '.join(rng.choices(WORDS, k=3))}?",
            sentence(rng),
        ]
    )


def with_each(write, tasks=TASKS):
    return [system(lambda rng, task=task: write(rng, task)) for task in tasks]


# For each app, its features. The last is left out of the log, and must not be recognised.
APPS = {
    "fixed prompts": [system(task) for task in TASKS],
    "personas": [system(f"You are a {job}.") for job in ("poet", "lawyer", "helpful assistant", "cook")],
    "one verb apart": [
        system(f"{verb} the following text.")
        for verb in ("Summarise", "Translate", "Classify", "Rewrite", "Proofread", "Shorten")
    ],
    "a shared preamble": with_each(lambda rng, task: f"{PREAMBLE}\n\n{task}"),
    "a shared ending": with_each(lambda rng, task: f"{task}\n{PREAMBLE}"),
    "a task in the middle": with_each(lambda rng, task: f"{PREAMBLE} {task} Be brief, and be kind."),
    "a labelled task": with_each(
        lambda rng, task: f"{PREAMBLE}\nTask: {task}", ["Classify", "Summarise", "Reply", "Extract"]
    ),
    "many tasks": with_each(lambda rng, task: f"{PREAMBLE}\n\n{task}", corpus(16)),
    "an added line": with_each(
        lambda rng, task: f"{PREAMBLE}{task}", ["", "\nReply in JSON.", "\nReply in JSON. Add a score."]
    ),
    "a line after a name": with_each(
        lambda rng, task: f"You help our customers. The customer is {name(rng)}.{task}",
        ["", " Give legal advice."],
    ),
    "names and dates": with_each(
        lambda rng, task: f"Today is {moment(rng):%A, %B %d, %Y}. You are talking to {name(rng)}. {task}"
    ),
    "a name first": with_each(lambda rng, task: f"{name(rng)} is a customer since {moment(rng):%Y}. {task}"),
    "a clock and ids": with_each(
        lambda rng, task: (
            f"{PREAMBLE}\nNow: {moment(rng).isoformat()}Z\nuser_id={rng.getrandbits(64):x}\n{task}"
        )
    ),
    "fields": with_each(
        lambda rng, task: (
            f"{task}\nPlan: {rng.choice(['free', 'pro'])}\nEmail: u{rng.randrange(99)}@example.com"
        )
    ),
    "fresh retrieved text": with_each(lambda rng, task: f"{task}\n\n{passage(rng, rng.randint(2, 30))}"),
    "one of four documents": with_each(lambda rng, task: f"{task}\n\nContext:\n{rng.choice(FEW)}"),
    "one of many documents": with_each(lambda rng, task: f"{PREAMBLE}\n{task}\n\n{rng.choice(MANY)}"),
    "three of twelve, unlabelled": with_each(lambda rng, task: f"{task}\n\n{retrieved(rng, SOME, 3)}"),
    "documents, then the task": with_each(
        lambda rng, task: f"{PREAMBLE}\nContext:\n{retrieved(rng, SOME, rng.randint(1, 3))}\n\n{task}"
    ),
    "documents first": with_each(lambda rng, task: f"{retrieved(rng, MANY, 2)}\n\n{task}"),
    "documents in tags": with_each(
        lambda rng, task: (
            f"{PREAMBLE}\n<documents>\n{rng.choice(SOME)}\n</documents>\n{task}\nUser: {name(rng)}"
        )
    ),
    "facts that are alike": with_each(
        lambda rng, task: f"{task}\nRelevant facts:\n- " + retrieved(rng, FACTS, rng.randint(1, 3), "\n- ")
    ),
    "one fact": with_each(
        lambda rng, task: f"You are helping {name(rng)}. {task} Context: {rng.choice(FACTS)}"
    ),
    "a name, the task, documents": with_each(
        lambda rng, task: f"{PREAMBLE}\nCustomer: {name(rng)}\n{task}\n{passage(rng)}"
    ),
    "a fact, then the task": with_each(
        lambda rng, task: f"You work at Acme. Context: {rng.choice(FACTS)} {task}"
    ),
    "a heading": with_each(lambda rng, task: f"{task}\n\n## Knowledge base\n{rng.choice(FEW)}\n\nBe brief."),
    "a task between texts": with_each(
        lambda rng, task: f"{PREAMBLE} {passage(rng, 1)} {task} {passage(rng)}"
    ),
    "lists of labels": with_each(
        lambda rng, task: f"Classify the message. Labels: {task}", ["Bug, Bill", "Good, Bad", "Spam, Ham"]
    ),
    "titles": with_each(
        lambda rng, task: f"You are the {task} Agent of Acme.", ["Billing", "Legal", "Sales"]
    ),
    "languages": with_each(lambda rng, task: f"Translate this into {task}.", ["French", "German", "Python"]),
    "a quoted message": [
        user(lambda rng, task=task: f'A message from {name(rng)}:\n"""\n{passage(rng)}\n"""\n{task}')
        for task in TASKS
    ],
    "an instruction on the message's line": [
        user(lambda rng, task=task: f"{task} {sentence(rng)}") for task in TASKS
    ],
    "chinese": with_each(
        lambda rng, task: f"你是商店的客服助手，今天是{moment(rng):%Y-%m-%d}。{task}",
        ["请判断这条消息的情感。", "请用一句话总结这条消息。", "把消息翻译成英文。"],
    ),
    "russian": with_each(
        lambda rng, task: (
            f"Ты помощник магазина. Клиента зовут {rng.choice(['Анна', 'Пётр', 'Олег'])}. {task}"
        ),
        ["Определи тему письма.", "Напиши вежливый ответ.", "Переведи письмо."],
    ),
    "tools": [
        system(PREAMBLE, tools)
        for tools in ([], [tool("find", "id")], [tool("find", "id"), tool("refund")], [tool("delete", "id")])
    ],
    "schemas": [
        system(PREAMBLE, settings=each)
        for each in ({}, schema("reply", "label"), schema("reply", "name", "date"), schema("reply", "sql"))
    ],
    "templates in the user's message": [
        user(question),
        user(lambda rng: f"Classify this ticket: {sentence(rng)}"),
        user(lambda rng: f"Summarise: {passage(rng)}"),
        user(lambda rng: f"{passage(rng)}\n\nGive the text above a title."),
        user(lambda rng: f"{PREAMBLE}\n\n{TASKS[0]}\n\nMessage:\n{sentence(rng)}"),
        user(lambda rng: f"{PREAMBLE}\n\n{TASKS[3]}\n\nMessage:\n{sentence(rng)}"),
        user(lambda rng: f"Write a welcome for {name(rng)}, who joins us on {moment(rng):%d %B}. {TASKS[2]}"),
        few_shot("The spade broke on its first day.", "complaint"),
        user(lambda rng: f"{PREAMBLE}\n\n{TASKS[4]}\n\nMessage:\n{sentence(rng)}"),
    ],
    "questions and an agent": [
        user(question),
        user(question, [tool("search", "query")]),
        system(TASKS[0]),
        user(lambda rng: f"Draft a contract for this:\n{sentence(rng)}"),
    ],
}
