family: gemma3
source: "Unsloth's Gemma 3 guide, which credits the Gemma team (second-hand, grade B)"
defaults: {temperature: 1.0, top_p: 0.95, top_k: 64, min_p: 0}
reasoning: {when: never}
template:
  roles: [system, user, assistant]
  system: first
  alternate: true
  needs_user: true
  bos: true
fails_at_f16: true
