# Does the agent fail at reasoning, or at guiding the customer?
# For τ²-bench, use {source: installed, domains: [telecom]}. Afterwards: tausweep report DIR
trials: 4

benchmarks:
  fresh: {source: builtin, num_tasks: 135}

modes: [default, no-user, oracle-plan]

agents:
  gpt-5.2: {model: gpt-5.2}

users:
  gpt-5.2: {model: gpt-5.2}

budget_usd: 400
