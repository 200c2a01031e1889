# Does the agent fail at reasoning, or at guiding the customer?
# For τ²-bench, use {source: installed, domains: [telecom]}. Afterwards: tausweep report DIR
trials: 4

benchmarks:
  fresh: {source: builtin, num_tasks: 135}

modes: [default, no-user, oracle-plan]

agents:
  gpt-4.1: {model: gpt-4.1}

users:
  gpt-4.1: {model: gpt-4.1}

budget_usd: 400
