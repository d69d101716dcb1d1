family: gemma2
unless: t5
source: "Gemma 2 chat template; no sampling values (publisher's text, grade A)"
reasoning: {when: never}
template:
  roles: [user, assistant]
  alternate: true
  bos: true
