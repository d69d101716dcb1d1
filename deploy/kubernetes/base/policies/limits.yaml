# A policy, laid over the bundled one of every model.
match: "*"
clamp:
  max_tokens: [1, 8192]
