# What does it cost an agent that details come late, and then change? The two benchmarks hold twins.
# Afterwards: tausweep compare DIR --factor benchmark
trials: 2

benchmarks:
  upfront: {source: builtin, num_tasks: 270, options: {details: upfront}}
  late: {source: builtin, num_tasks: 270, options: {details: late}}

agents:
  gpt-5.2: {model: gpt-5.2}

users:
  gpt-5.2: {model: gpt-5.2}

budget_usd: 300
