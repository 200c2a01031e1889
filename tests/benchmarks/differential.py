"""Plays random tool calls on our view and on a plain upstream environment. Prints the verdicts.

A process hosts one source, so each is played by `python -m` on this file.
"""

import asyncio
import copy
import itertools
import json
import random
import sys
from collections import defaultdict

from tausweep.benchmarks.protocol import Services
from tausweep.benchmarks.sources import open_source
from tausweep.benchmarks.tau2 import worlds
from tausweep.benchmarks.tau2.importer import upstream

JUNK = [None, "", "nobody", -1, 2.0, [], {}, ["x"], True]


def random_calls(chance, task, tasks, schemas):
    """Often the task's solution; mixed with other tasks' calls, and with broken ones."""
    everyones = [action for other in tasks for action in other.actions]
    values = defaultdict(list)
    for action in [*everyones, *task.actions * 50]:
        for name, value in action.arguments.items():
            values[name].append(value)
    keep = chance.choice([1, 1, 0.7])
    calls = [(a.requestor, a.name, a.arguments) for a in task.actions if chance.random() < keep]
    for _ in range(chance.choice([0, 1, 2, 12])):
        action, kind = chance.choice(everyones), chance.randrange(5)
        requestor, name, arguments = action.requestor, action.name, dict(action.arguments)
        if kind in (0, 1):
            requestor, schema = chance.choice(schemas)
            name, wanted = schema["name"], schema["parameters"].get("properties", {})
            arguments = {key: chance.choice(values[key] or JUNK) for key in wanted}
        elif kind == 2 and arguments:
            arguments[chance.choice(list(arguments))] = chance.choice(JUNK)
        elif kind == 3:
            name, arguments = chance.choice([("no_such_tool", arguments), (name, {"extra": 1})])
        calls.insert(chance.randint(0, len(calls)), (requestor, name, arguments))
    return calls


def plain_tau2(domain, task, calls):
    models, theirs = upstream("data_model.message"), domain.worlds.parse(task)

    def build(**options):
        environment = domain.worlds.build(**options)
        domain.worlds.fit(environment, task)
        worlds._ids.set(itertools.count())  # or upstream's replay fails on its own random ids
        for toolkit in worlds.World(environment).toolkits().values():
            worlds._make_repeatable(toolkit)
        return environment

    environment, state = build(), copy.deepcopy(theirs.initial_state)
    environment.set_state(
        state and state.initialization_data, state and state.initialization_actions, []
    )
    results, messages = [], []
    for requestor, name, arguments in calls:
        call = models.ToolCall(id="1", name=name, arguments=arguments, requestor=requestor)
        speaker = models.UserMessage if requestor == "user" else models.AssistantMessage
        result = environment.get_response(copy.deepcopy(call))
        environment.sync_tools()
        messages += [speaker(role=requestor, tool_calls=[call]), result]
        results.append(result.content)
    evaluator = upstream("evaluator.evaluator_env").EnvironmentEvaluator
    graded = evaluator.calculate_reward(build, copy.deepcopy(theirs), messages)
    return results, [
        graded.db_check.db_match,
        *(check.met for check in graded.env_assertions or []),
    ]


def plain_tau1(domain, task, calls):
    get_env, action = sys.modules["tau_bench.envs"].get_env, sys.modules["tau_bench.types"].Action
    environment = get_env(domain.name, "human", "", "test", task_index=0)
    environment.task, environment.terminate_tools = (
        copy.deepcopy(environment.tasks[int(task.id)]),
        [],
    )
    environment.task.outputs = []
    results = [environment.step(action(name=n, kwargs=a)).observation for _, n, a in calls]
    return results, [environment.calculate_reward().reward == 1]


async def main(source, name, episodes):
    benchmark = open_source(source)
    domain, chance = benchmark.domain(name, {}, grading_only=True), random.Random(name)
    original, tasks, verdicts = benchmark.release().family == "tau1", domain.tasks(None), []

    def shared_state():
        if original:
            return json.dumps(domain.template.data)
        toolkits = worlds.World(domain.worlds.template(False)).toolkits().values()
        return [toolkit.get_db_hash() for toolkit in toolkits]

    before = shared_state()
    for _ in range(episodes):
        task = chance.choice([task for task in tasks if task.actions])
        prompts = domain.prompts(task, "default")
        sides = (("assistant", prompts.agent_tools), ("user", prompts.user_tools))
        schemas = [(side, tool["function"]) for side, tools in sides for tool in tools]
        calls = random_calls(chance, task, tasks, schemas)
        view = await domain.open(task, "default", Services())
        ours = [(await view.call(*call)).content for call in copy.deepcopy(calls)]
        passed = [check.passed for check in await view.verify()]
        plain = (plain_tau1 if original else plain_tau2)(domain, task, copy.deepcopy(calls))
        assert (ours, passed) == plain, (task.id, calls, passed, plain[1])
        verdicts.append(
            {"passed": all(passed), "calls": len(calls), "errors": sum("Error" in r for r in ours)}
        )
    assert shared_state() == before
    print(json.dumps(verdicts))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
