# How much of a gain is the fixes to the tasks?
# Needs the tau2 extra, and a checkout of sierra-research/tau2-bench 1.0.1 beside this repository.
# Afterwards: tausweep compare DIR --factor benchmark --by domain
trials: 4

benchmarks:
  tau2: {source: installed, domains: [airline, retail]}
  tau3: {source: ../../tau2-bench, domains: [airline, retail]}
  # verified: {source: ../../tau2-bench-verified, domains: [airline, retail]}

agents:
  gpt-5.2: {model: gpt-5.2}

users:
  gpt-5.2: {model: gpt-5.2}

judge: {model: gpt-5.2}

budget_usd: 400
