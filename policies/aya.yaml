family: [aya-expanse, tiny-aya]
source: "Aya Expanse and Tiny Aya chat templates; no sampling values (publisher's text, grade A)"
reasoning: {when: never}
template:
  roles: [system, user, assistant]
  system: first
  alternate: true
  bos: true
