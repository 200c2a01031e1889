# How much of a score is the simulator, and do simulators reorder the agents?
# Needs the tau2 extra. Afterwards: tausweep compare DIR --factor user --by agent
trials: 4

benchmarks:
  tau2: {source: installed, domains: [airline, retail]}

agents:
  gpt-5.2: {model: gpt-5.2}
  gpt-5.4: {model: gpt-5.4}
  gpt-5.4-mini: {model: gpt-5.4-mini}

users:
  gpt-5.4: {model: gpt-5.4}
  gpt-5.2: {model: gpt-5.2, params: {reasoning_effort: low}}
  gpt-5.4-mini: {model: gpt-5.4-mini}

reviewer: {model: gpt-5.2, sample: 300}

budget_usd: 1600
