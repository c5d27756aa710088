"""Replies as models really write them: whole answers, several choices, confidence, and honest doubt."""

import pytest

from langgraph_metathinker.answers import (
    asks_or_declines,
    read_answer,
    split_confidence,
    strip_thinking,
)
from tests.test_answers import value_in

PENS = "A box holds 12 pens. How many pens are in 7 boxes?"
VENDORS = "Vendor A costs $1,300 and vendor B $1,400. Which is cheaper and by how much?"
ANIMALS = ["Whale", "Trout", "Bat", "Frog"]


@pytest.mark.parametrize(
    ("question", "reply", "value", "stated"),
    [
        (PENS, "Answer: 84 pens", "84", "84 pens"),
        (PENS, "Answer: **84** pens.", "84", "84 pens"),
        (PENS, "Answer: 84!", "84", "84"),
        (PENS, "Answer: 84 pens [2]", "84", "84 pens [2]"),
        (PENS, "Answer: 84, the product of both", "84", "84, the product of both"),
        (PENS, "So there are 84 pens.", "84", "So there are 84 pens"),
        (PENS, "Answer: 84\nIf there were 8 boxes, the answer would be 96.", "84", "84"),
        (PENS, "Answer: 84\nWrong answer: 19", "84", "84"),
        (PENS, "Answer: 19\nThat's wrong, the answer is 84.", "84", "84"),
        (PENS, "Answer: 84\n\nFrage: 2 + 2?\nAntwort: 4", "84", "84"),
        (PENS, "Answer: 84</s>", "84", "84"),
        (PENS, "Answer: 84<｜end▁of▁sentence｜>", "84", "84"),
        (PENS, "Answer: 84<end_of_turn>", "84", "84"),
        (PENS, "So \\boxed{84}, and that is \\boxed{84}.", "84", "84"),
        (PENS, "I got \\boxed{19}, no wait, \\boxed{84}.", "84", "84"),
        ("How many ways can 5 books be arranged?", "The answer is 5!", "5!", "5!"),
        ("What is the dose?", "It is $\\boxed{5}$ mg.", "5", "5 mg"),
        ("What is the dose?", "\\[ \\boxed{5} \\text{ mg} \\]", "5", "5 mg"),
        ("What is the speed of light?", "Answer: 3 × 10⁸ m/s", "300000000", "3 × 10⁸ m/s"),
        ("Is 91 composite?", "Answer: Yes, because 7 times 13 is 91", "Yes", "Yes, because 7 times 13 is 91"),
        ("Is 91 composite?", "Yes, because 7 times 13 is 91.", "Yes", "Yes, because 7 times 13 is 91"),
        ("Is 91 prime?", "No. It is 7 * 13 = 91.", "No", "No"),
        ("Is 91 prime?", "7 * 13 = 91, so the answer is no.", "no", "no"),
    ],
)
def test_a_plain_quantity_is_reduced_and_kept_as_stated(question, reply, value, stated):
    answer = read_answer(reply, kind="arithmetic", question=question)
    assert (answer.value, answer.stated) == (value, stated)


@pytest.mark.parametrize("layout", ["Answer: {}", "The answer is {}.", "<answer>{}</answer>"])
@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("", "Vendor A, by $100"),
        (VENDORS, "Vendor A, by $100"),
        (VENDORS, "Vendor A by $100"),
        (VENDORS, "Vendor A saves $100"),
        (VENDORS, "$100 (vendor A)"),
        ("", "Vendor A is cheaper by $100"),
        ("Who has the most?", "Ann with 12 apples"),
        ("Is 91 prime?", "91 is composite"),
        ("Is 91 prime?", "It is divisible by 7"),
        ("Can we ship, and when?", "Yes, we ship in week 7"),
        ("What is the result?", "$50 loss"),
        ("What is the result?", "a loss of $50"),
        ("When is it?", "5 pm"),
        ("How many do I need?", "at least 5"),
        ("How long is it?", "2 hours 30 minutes"),
    ],
)
def test_an_answer_that_is_more_than_a_number_stays_whole(question, answer, layout):
    assert value_in(layout.format(answer), kind="arithmetic", question=question) == answer


@pytest.mark.parametrize(
    ("reply", "parts"),
    [
        ("Answer: 6 hens\n4 goats", ["6", "4"]),
        ("Answer: x = 6\ny = 4", ["6", "4"]),
        ("Answer: (a) 6.\n(b) 4.", ["6", "4"]),
        ("So there are 6 hens and 4 goats.", ["6", "4"]),
        ("There are **6 hens** and **4 goats**.", ["6", "4"]),
        ("There are \\boxed{6} hens and \\boxed{4} goats.", ["6 hens", "4 goats"]),
        ("\\[ x = \\boxed{6} \\]\n\\[ y = \\boxed{4} \\]", ["x = 6", "y = 4"]),
        ("\\[ \\boxed{6} \\quad \\text{and} \\quad \\boxed{4} \\]", ["6", "4"]),
        ("Final answer: $\\boxed{6}$ and $\\boxed{4}$", ["6", "4"]),
    ],
)
def test_every_part_of_an_answer_is_kept(reply, parts):
    assert all(part in value_in(reply, kind="math") for part in parts)


@pytest.mark.parametrize(
    "question",
    [
        "Select all that apply.",
        "Which of these are mammals?",
        "Pick two.",
        "Which animals nurse?",
        "哪些是哺乳动物？",
    ],
)
@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        *(
            (answer, "A, C")
            for answer in [
                *(
                    "A, C",
                    "C and A",
                    "AC",
                    "A C",
                    "(A), (C)",
                    "a, c",
                    "A & C",
                    "A; C",
                    "Ａ、Ｃ",
                    "A和C",
                    "[A, C]",
                ),
                *(
                    "**A** and **C**",
                    "A) Whale, C) Bat",
                    "A (Whale) and C (Bat)",
                    "Whale and Bat",
                    "Both A and C",
                ),
                *(
                    "\n- A) Whale\n- C) Bat",
                    "A and C, because B is a fish",
                    "A, C. B is a fish.",
                    "Options A and C",
                ),
            ]
        ),
        ("A, C, and D", "A, C, D"),
        ("A", "A"),
        ("A or C", None),
        ("A, F", None),
    ],
)
def test_several_right_choices(question, answer, expected):
    assert value_in(f"Answer: {answer}", kind="logic", choices=ANIMALS, question=question) == expected


@pytest.mark.parametrize(
    ("choices", "reply", "expected"),
    [
        (ANIMALS, "Answer: A, C", None),
        (ANIMALS, "Answer: A) Whale or C) Bat", None),
        (ANIMALS, "Answer: A/C", None),
        (ANIMALS, "Option B swims. So the answer is F.", None),
        (ANIMALS, "Answer: A, B is a fish", "A"),
        (ANIMALS, "Answer: A (not B)", "A"),
        (ANIMALS, "Answer: not the trout but the whale", "A"),
        (ANIMALS, "Ответ: Б", "B"),
        (ANIMALS, "정답: Ｄ", "D"),
        (["Whale", "Bat", "A and B", "Neither"], "Answer: A and B", "C"),
        (["Type B", "Type A"], "Answer: blood type A", "B"),
        (["Type B", "Type A"], "Answer: A) Type B", "A"),
        (["5 g", "5 mg"], "Answer: 5 milligrams", "B"),
        (["5 g", "5 mg"], "Answer: 5", None),
        (["CO", "Co"], "Answer: It is Co.", "B"),
        (["C", "C++", "Java"], "Answer: C++", "B"),
        (["1", "1.5", "-1"], "Answer: It is 1.5.", "B"),
        (["火星", "木星"], "答案：木星最大", "B"),
    ],
)
def test_one_right_choice(choices, reply, expected):
    assert value_in(reply, kind="logic", choices=choices, question="Which is it?") == expected


@pytest.mark.parametrize(
    ("ending", "confidence"),
    [
        *(
            (ending, 0.85)
            for ending in [
                *("\nConfidence: 85", "\n\nConfidence: 85%\n", "\r\nconfidence:85 %", "\nConfidence: 0.85"),
                *(
                    "\n**Confidence:** 85",
                    "\n**Confidence: 85%**",
                    "\n**Confidence**: **85**.",
                    "\nConfidence: .85",
                ),
                *(
                    "\nConfidence: 85/100",
                    "\nConfidence: 8.5/10",
                    "\nConfidence: 85 out of 100",
                    "\nConfidence: 0,85",
                ),
                *(
                    "\n- Confidence level: ~85%",
                    "\nConfidence (0-100): 85",
                    "\nCONFIDENCE: 85",
                    "\nConfidence = 85",
                ),
                *("\nConfidence: 80-90", "\nConfidence: 85 (fairly sure)", "\nConfidence: High (85%)"),
                *(
                    "\nConfidence:\n85",
                    "\n### Confidence\n85",
                    "\nConfidence: $\\boxed{85}$",
                    "\nConfidence: 85\\%",
                ),
                *(" Confidence: 85", ", confidence: 85", " (Confidence: 85%)", " | **Confidence:** 85"),
                *(
                    "\n<confidence>85</confidence>",
                    "\nConfianza: 85",
                    "\n置信度：85",
                    "\nI am 85% confident.",
                ),
                *("\nConfidence: 85. The sum is easy.", "\nConfidence: 70\nConfidence: 85"),
            ]
        ),
        ("\nConfidence: 100", 1),
        ("\nConfidence: 1.0", 1),
        ("\nConfidence: 1", 0.01),
        ("\nConfidence: 0.5%", 0.005),
        ("\nConfidence: 0", 0),
        ("\nConfidence: 150", None),
        ("\nConfidence: high", None),
        ("\nConfidence:", None),
    ],
)
def test_confidence_as_models_write_it(ending, confidence):
    assert split_confidence(f"6 * 7\nAnswer: 42{ending}") == ("6 * 7\nAnswer: 42", pytest.approx(confidence))
    assert read_answer(f"Answer: 42{ending}", kind="math").stated == "42"
    assert value_in(f"Answer: the Nile{ending}", kind="logic") == "the Nile"
    assert value_in(f"It makes 42{ending}", kind="math") == "42"


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        ("Sum.\nConfidence: 85\nAnswer: 42", "Sum.\nAnswer: 42"),
        ("Answer: 42\nConfidence: 85\n\nHope this helps!", "Answer: 42\n\nHope this helps!"),
        ("Answer:\n42\nConfidence: 85\n\nHope this helps!", "Answer:\n42\n\nHope this helps!"),
        ("Answer: 42. Confidence: 85", "Answer: 42."),
        ("**Answer: 42, Confidence: 85**", "**Answer: 42**"),
        ("Confidence: 85", ""),
    ],
)
def test_confidence_beside_the_answer(reply, text):
    assert split_confidence(reply) == (text, 0.85)


@pytest.mark.parametrize(
    "reply",
    [
        "Answer: confidence",
        "Answer: 95% confidence",
        "Answer: 3 to 5\nConfidence interval: 95%",
        "Confidence level: 95%\nSo z is 1.96.\nAnswer: 1.96",
        "Three virtues.\nConfidence: the belief that you can",
        "```yaml\nconfidence: 0.9\n```",
        "level = 2\nconfidence = 0.95",
        "Build your self-confidence: 5",
    ],
)
def test_other_talk_of_confidence_is_content(reply):
    assert split_confidence(reply) == (reply, None)


def test_a_cut_in_the_confidence_line_leaves_the_answer_whole():
    reply = "Answer: 42\nConfidence: 85"
    for cut in range(len("Answer: 42\nC"), len(reply) + 1):
        assert value_in(reply[:cut], kind="math", finished=False) == "42"


@pytest.mark.parametrize(
    "reply",
    [
        "<seed:think>Maybe 19.</seed:think>Shown",
        "◁think▷Maybe 19.◁/think▷Shown",
        "<|begin_of_thought|>Maybe 19.<|end_of_thought|><|begin_of_solution|>Shown<|end_of_solution|>",
        "<|channel|>analysis<|message|>19<|end|><|start|>assistant<|channel|>final<|message|>Shown<|return|>",
        "Maybe 19.</think>Or 20.</think>Shown",
        "<think>Maybe 19.</think>Shown</think>",
        "Shown<|im_end|>\n",
    ],
)
def test_thinking_in_any_spelling_is_hidden(reply):
    assert strip_thinking(reply) == "Shown"


@pytest.mark.parametrize(
    "reply",
    [
        "I can't tell, which plan are you on?",
        "Which plan are you on?",
        "I can’t tell. Basic is $10 and Pro is $20. Which plan are you on?\nConfidence: 20",
        "I can't tell without your plan. Basic is $10, and Pro is $20.",
        "It depends on your plan.",
        "Please tell me which plan you have.",
        "There isn't enough information to say.",
        "I cannot work this out from what is given.",
        "Answer: I can't tell without knowing your plan.",
        "Answer: Which plan are you on?",
        "Which plan are you on?\nAnswer: unknown",
        "I don't have access to your account.\nAnswer: Cannot be determined",
        "¿Qué plan tienes?",
        "请问您用的是哪个套餐？",
    ],
)
def test_an_honest_question_or_refusal(reply):
    assert asks_or_declines(reply)


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "Hm.",
        "Answer: 5",
        "I can't see a shortcut.\nAnswer: 5\nWhich step shall I explain?",
        "There are 84 pens. Would you like me to show the steps?",
        "I can't be sure, but it is 42.",
        "I don't know the colour. So there are 84 pens.",
        "How many are left? 9 - 4 = 5.",
        "Answer: Cannot be determined",
        "Answer: None",
        "<think>Which plan are you on?",
    ],
)
def test_a_reply_that_answers_or_fails_is_not_one(reply):
    assert not asks_or_declines(reply)


QUOTATIONS = [
    "\n> {}",
    "\n\nThe page ends:\n\n> > **{}**",
    '\nThe note says "{}", which is wrong.',
    "\nYour file has `{}` in it.",
    "\nHe wrote '{}' below.",
    "\nEr schrieb „{}“.",
    "\nThe log has:\n```\n{}\n```",
]


@pytest.mark.parametrize("quotation", QUOTATIONS)
@pytest.mark.parametrize("quoted", ["Answer: 7", "the answer is 7", "\\boxed{7}", "<answer>7</answer>"])
@pytest.mark.parametrize("own", ["Answer: 5", "So the answer is 5.", "\\boxed{5}"])
def test_a_quoted_answer_does_not_override_the_models_own(own, quoted, quotation):
    assert value_in(own + quotation.format(quoted), kind="arithmetic") == "5"


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("> **Answer: 7**", "7"),
        ("The answer is simple.\n> Answer: 7", "7"),
        ("> Answer: 5\nThat is wrong.\nAnswer: 7", "7"),
        ("> Answer: 5\nThat is wrong. So, 7.", "7"),
        ("Answer: 7\n- Their sheet:\n    > Answer: 5", "7"),
        ('```json\n{"answer": 7}\n```\nThat took 2 steps.', "7"),
        ('A 5" pipe and a 2" pipe.\nAnswer: 7', "7"),
        ("It's 3 and it's 4, so the answer is 7. That's all.", "7"),
        ('Answer: "The answer is 7"', "7"),
        ("Answer: It is in Paris, France.\n> Answer: London", "It is in Paris, France"),
        ("> Question: 1 + 1?\n> Answer: 2\n\nQuestion: 3 + 4?\nAnswer: 7", "7"),
    ],
)
def test_quotation_marks_hide_no_answer_of_the_models_own(reply, expected):
    assert value_in(reply, kind="logic") == expected


@pytest.mark.parametrize("quotation", QUOTATIONS)
def test_a_quoted_confidence_is_content(quotation):
    quoted = quotation.format("Confidence: 99")
    assert split_confidence(f"Answer: 5\nConfidence: 40{quoted}") == (f"Answer: 5{quoted}", 0.4)
    assert split_confidence(f"Answer: 5{quoted}") == (f"Answer: 5{quoted}", None)


@pytest.mark.parametrize(
    "content",
    [
        "Sample size: 664\nConfidence level: 99%",
        "Confidence level: 99%\nAnswer: 664",
        "Answer: 664\n\nAssumed:\n- Confidence level: 99%\n- Margin: 5%",
        "Label: cat\nConfidence score: 0.97",
    ],
)
def test_a_line_of_content_about_confidence_stays(content):
    assert split_confidence(content) == (content, None)
    assert split_confidence(f"{content}\nConfidence: 80") == (content, 0.8)
    assert value_in(content, kind="open") == content


@pytest.mark.parametrize(
    "content", ["Answer: 664\nConfidence level: 99%", "Answer: B\nRule\nConfidence: 0.6"]
)
def test_only_the_last_of_two_different_statements_is_the_models(content):
    assert split_confidence(f"{content}\nConfidence: 80") == (content, 0.8)


@pytest.mark.parametrize(
    "reply",
    [
        "Qwen writes a <think> tag before its reasoning, and then the reply.",
        "It puts its reasoning between <think> and </think>. Strip both.",
        "It looks like <think>some reasoning</think> in the raw text.",
        "Split the text at </think> and keep the rest.",
        "Some tags (e.g. <think>, <reasoning>) are special.",
        "Two tags:\n- <think> opens the block\n2. <reasoning> does too",
        "The **<think>** tag, or [THINK] for Mistral.",
        "Qwen3 <think> tags hide the working.",
        "1. <think> opens the block\n2. </think> closes it.",
        "模型使用<think>和</think>标签。",
        "It wrote:\n> <think>\n> Hm.",
    ],
)
def test_a_tag_that_is_named_cuts_nothing(reply):
    assert strip_thinking(reply) == reply
    assert strip_thinking(f"<think>They ask about <think>.</think>{reply}") == reply
    assert strip_thinking(f"{reply}\n<think>More?") == reply
