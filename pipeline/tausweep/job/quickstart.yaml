# A factorial sweep that needs no key: 16 cells x 32 tasks x 4 trials = 2,048 episodes.
# The stand-ins are scripts that follow each task's solution and err at set rates. They are not
# language models, and their prices are made up. For a real sweep, name a model such as gpt-5.2.
name: quickstart
trials: 4

benchmarks:
  demo:
    source: builtin
    num_tasks: 32

agents:
  careful:
    model: standin/noisy
    params: {error_rate: 0.04, hints: {one step at a time: 0.6}}
    price: {input: 2.00, output: 8.00}
  hasty:
    model: standin/noisy
    params: {error_rate: 0.12, hints: {one step at a time: 0.6}}
    price: {input: 0.40, output: 1.60}

users:
  patient:
    model: standin/user
    price: {input: 0.40, output: 1.60}
  impatient:
    model: standin/user
    params: {hangup_rate: 0.05}
    price: {input: 0.40, output: 1.60}

addenda:
  none: {}
  stepwise:
    agent: Take one step at a time, and check its result.

reasoning:
  low: {reasoning_effort: low}
  high: {reasoning_effort: high}
