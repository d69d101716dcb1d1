# Laid over the bundled policy of each model that no other file here matches.
match: "*"
clamp:
  max_tokens: [1, 8192]
