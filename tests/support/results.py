"""Small result files in upstream's form."""

import json
from pathlib import Path

import tausweep
from tausweep.formats.tau2.importing import import_files


def simulation(task_id, trial, reward, said="Hello.", **fields):
    return {
        "id": f"{task_id}-{trial}-{said}",
        "task_id": task_id,
        "trial": trial,
        "termination_reason": "user_stop",
        "agent_cost": 0.03,
        "user_cost": 0.01,
        "reward_info": {"reward": reward},
        "messages": [
            {"role": "assistant", "content": said},
            {"role": "user", "content": "###STOP###"},
        ],
    } | fields


def results_file(simulations, trials=1, agent="m", arguments=None, **info):
    ids = dict.fromkeys(each["task_id"] for each in simulations)
    return {
        "info": {
            "num_trials": trials,
            "max_steps": 200,
            "max_errors": 10,
            "agent_info": {"implementation": "llm_agent", "llm": agent, "llm_args": arguments},
            "user_info": {"implementation": "user_simulator", "llm": "u"},
            "environment_info": {"domain_name": "airline", "policy": "Be kind."},
        }
        | info,
        "tasks": [{"id": task_id, "user_scenario": {"instructions": "Call."}} for task_id in ids],
        "simulations": simulations,
    }


def imported(*files, output="run", **flags):
    """Each file is a path, or what to write as JSON."""
    paths = [f if isinstance(f, Path) else Path(f"{output}-{n}.json") for n, f in enumerate(files)]
    for path, file in zip(paths, files, strict=True):
        if path is not file:
            path.write_text(json.dumps(file))
    import_files(paths, Path(output), flags)
    return tausweep.load(output)


def original_record(task_id, trial, reward, said="Hello.", domain="Retail", **fields):
    """A result of the original τ-bench."""
    return {
        "task_id": task_id,
        "trial": trial,
        "reward": reward,
        "info": {"reward_info": {"reward": reward}},
        "traj": [
            {"role": "system", "content": f"# {domain} agent policy"},
            {"role": "user", "content": "Hi."},
            {"role": "assistant", "content": said},
            {"role": "user", "content": "###STOP###"},
        ],
    } | fields
