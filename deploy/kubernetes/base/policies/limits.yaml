# Laid over the bundled policy of every model, and under a model's own file.
match: "*"
clamp:
  max_tokens: [1, 8192]
