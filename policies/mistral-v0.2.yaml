family: [mistral-7b * v0.1, mistral-7b * v0.2, mixtral-8x7b]
extends: mistral
source: "Mistral 7B v0.1 and v0.2, and Mixtral 8x7B chat templates; no sampling values (publisher's text, grade A)"
template:
  roles: [system, user, assistant]
