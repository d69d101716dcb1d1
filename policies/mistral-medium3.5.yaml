family: mistral-medium-3.5
extends: mistral
source: "Mistral Medium 3.5 chat template; no sampling values (publisher's text, grade A)"
reasoning: {format: mistral, when: on_request, switch: reasoning_effort, efforts: [none, high]}
