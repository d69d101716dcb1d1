family: gemma3n
source: "unsloth/gemma-3n-E4B-it-GGUF model card (second-hand, grade B)"
defaults: {temperature: 1.0, top_p: 0.95, top_k: 64, min_p: 0}
reasoning: {when: never}
template:
  roles: [system, user, assistant]
  system: first
  alternate: true
  needs_user: true
  bos: true
