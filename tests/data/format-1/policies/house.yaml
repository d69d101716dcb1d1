family: house model
unless: base
reproducible: pinned
random_seed: false
warn_on_greedy: true
fails_at_f16: true
defaults:
  temperature: 0.8
  top_p: 0.9
  top_k: 40
  min_p: 0.05
  presence_penalty: 0.5
  frequency_penalty: 0.25
  repetition_penalty: 1.1
  max_tokens: 200
  seed: 11
clamp:
  temperature: [0, 1.2]
  top_p: [0.1, 1]
  top_k: [1, 100]
  min_p: [0, 0.5]
  presence_penalty: [-1, 1]
  frequency_penalty: [-1, 1]
  repetition_penalty: [1, 1.5]
  max_tokens: [1, 1000]
reasoning:
  format: think
  delimiters: ["<ponder>", "</ponder>"]
  when: on_request
  prefilled: false
  switch: enable_thinking
  slash: anywhere
  efforts: [low, high]
  default: true
  deliver: tags
template:
  roles: [system, user, assistant, tool]
  system: first
  alternate: true
  needs_user: true
  tool_arguments: object
  bos: true
