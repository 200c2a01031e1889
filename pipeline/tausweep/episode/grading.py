"""Grades a finished episode. The reward is 1 if every check in the task's basis passes."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from tausweep.episode.judge import ask_judge
from tausweep.episode.ports import Check, Environment, Models
from tausweep.episode.task import STOP, Action, Rules, Task
from tausweep.episode.transcript import Message
from tausweep.episode.writes import check_writes

GRADED_ENDINGS = ("user_stop", "agent_stop")
_CONSENT = re.compile(r"\b(yes|confirm|confirmed|go ahead|proceed|please do)\b", re.I)
_REQUEST = re.compile(r"\?|\bplease\b", re.I)
_CLOSING = re.compile(r"anything else|further|goodbye|have a \w+ (day|trip)|transferred", re.I)


@dataclass(slots=True)
class Grade:
    reward: float
    checks: list[Check]
    flags: list[str]  # insight beside the reward, which they never change


async def grade(
    task: Task,
    rules: Rules,
    messages: Sequence[Message],
    ending: str,
    environment: Environment,
    models: Models,
) -> Grade:
    if ending not in GRADED_ENDINGS:
        return Grade(0.0, [], [])
    checks = await check_episode(task, rules, messages, environment)
    if task.needs_judge:
        checks += await ask_judge(models, environment.judge_request(messages), task.judged)
    return score(task, rules, messages, checks)


async def check_episode(
    task: Task, rules: Rules, messages: Sequence[Message], environment: Environment
) -> list[Check]:
    """Every check but the judge's."""
    # Only the original τ-bench passes over text that came beside a tool call.
    spoken = [message for message in messages if not (rules.original and message.tool_calls)]
    state = await environment.verify()
    failed = [check.kind for check in state if check.kind in task.basis and not check.passed]
    return [
        *state,
        *_check_actions(task.actions, messages),
        *_check_facts(task.facts, spoken),
        *check_writes(task.actions, messages, failed, environment.writes),
    ]


def passes(task: Task, checks: Sequence[Check]) -> bool:
    return all(check.passed for check in checks if check.kind in task.basis)


def score(task: Task, rules: Rules, messages: Sequence[Message], checks: list[Check]) -> Grade:
    flags = []
    differences = [difference for check in checks for difference in check.differences]
    if differences and all(difference.order_only for difference in differences):
        flags.append("order_only")
    passed = passes(task, checks)
    return Grade(float(passed), checks, flags + hang_ups(messages, rules.stop_words, passed))


def hang_ups(messages: Sequence[Message], stop_words: Sequence[str], passed: bool) -> list[str]:
    """Flags for a customer who left before the agent could act. They rest on English keywords."""
    if len(messages) < 2 or messages[-1].role != "user":
        return []
    question, answer = messages[-2].content or "", messages[-1].content or ""
    agreed = ("?" in question or _CONSENT.search(question)) and _CONSENT.search(answer)
    if agreed and any(word in answer for word in stop_words):
        return ["confirmed_and_hung_up"]
    waiting = _REQUEST.search(question) and not _CLOSING.search(question)
    return ["left_unanswered"] if waiting and answer.strip() == STOP and not passed else []


def _check_actions(actions: Sequence[Action], messages: Sequence[Message]) -> list[Check]:
    made = [(call.name, call.parsed()) for message in messages for call in message.tool_calls]
    return [
        Check(
            "action",
            action.name,
            any(action.is_met_by(*call) for call in made),
            json.dumps(action.arguments),
        )
        for action in actions
    ]


def _check_facts(facts: Sequence[str], messages: Sequence[Message]) -> list[Check]:
    said = [
        message.content.lower().replace(",", "")
        for message in messages
        if facts and message.role == "assistant" and message.content and message.has_text
    ]
    return [Check("communicate", f, any(f.lower() in text for text in said)) for f in facts]
