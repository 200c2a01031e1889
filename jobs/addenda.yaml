# Does a sentence added to a prompt change the score? Fresh tasks keep the interval narrow.
# Afterwards: tausweep compare DIR --factor addendum
trials: 2

benchmarks:
  fresh: {source: builtin, num_tasks: 270}

agents:
  gpt-5.2: {model: gpt-5.2}

users:
  gpt-5.2: {model: gpt-5.2}

addenda:
  none: {}
  stepwise:
    agent: Ask the customer for one action at a time, and check its result before the next.
  checklist:
    policy: Before you close a case, go through this policy again, and check each rule that applies.
  patient-customer:
    user: Before you leave, ask the agent whether everything has been done.

budget_usd: 600
