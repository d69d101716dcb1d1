family: [mistral-7b, mistral-nemo, mistral-small-3.1, mixtral, ministral-8b, devstral]
match: mistral
source: "Mistral's chat templates; no sampling values (publisher's text, grade A)"
tool_calls: mistral
reasoning: {when: never}
template:
  roles: [system, user, assistant, tool]
  system: first
  alternate: true
  call_ids: nine
  bos: true
