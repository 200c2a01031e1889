trials: 2
benchmarks:
  fresh: {source: builtin, num_tasks: 1}
  ours: {source: "lab:Lamps", num_tasks: 1}
agents:
  plain:
    model: openai/agent
    price: {input: 2, output: 10}
    params: {extra_headers: {x-team: one}}
  planner:
    model: openai/agent
    price: {input: 2, output: 10}
    params: {extra_headers: {x-team: one}}
    plugin: "lab:Planner"
    options: {ask: "What comes next?"}
users:
  u: {model: openai/user, price: {input: 2, output: 10}}
reviewer: {model: openai/critic, price: {input: 2, output: 10}}
