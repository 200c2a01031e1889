# The leaderboard's protocol: every base task of the four domains, four trials, upstream's prompts,
# limits and seed, and the simulator that it recommends.
# Needs a checkout of sierra-research/tau2-bench 1.0.1 beside this repository, and for banking
# upstream's sandbox (docs/benchmarks.md). Afterwards: tausweep export DIR --format leaderboard
trials: 4

benchmarks:
  tau3:
    source: ../../tau2-bench
    domains: [airline, retail, telecom]
  banking:
    source: ../../tau2-bench
    domains: [banking_knowledge]
    options: {retrieval_variant: alltools}

agents:
  gpt-5.2: {model: gpt-5.2, params: {reasoning_effort: high}}

users:
  gpt-5.2: {model: gpt-5.2, params: {reasoning_effort: low}}

# The published protocol fixes this judge, so it stays although OpenAI retires it on 2027-01-14.
# A score with another judge does not follow the protocol.
judge: {model: gpt-4.1-2025-04-14}

budget_usd: 1000
