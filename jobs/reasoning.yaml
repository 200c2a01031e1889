# What does reasoning effort buy, and at what cost?
# Needs the tau2 extra. Afterwards, the frontier is in: tausweep report DIR
trials: 4

benchmarks:
  tau2: {source: installed, domains: [airline, retail, telecom]}

agents:
  gpt-5.2: {model: gpt-5.2}

users:
  gpt-5.2: {model: gpt-5.2}

reasoning:
  none: {reasoning_effort: none}
  low: {reasoning_effort: low}
  medium: {reasoning_effort: medium}
  high: {reasoning_effort: high}

budget_usd: 2000
