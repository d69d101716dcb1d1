family: [mistral-7b, mistral-nemo, mixtral]
match: mistral
source: "Mistral's chat templates; no sampling values (publisher's text, grade A)"
reasoning: {when: never}
template:
  system: first
  alternate: true
