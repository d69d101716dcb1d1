family: mistral-large-4
extends: mistral
source: "Mistral Large 4 chat template; no sampling values (publisher's text, grade A)"
reasoning: {format: mistral, when: always, efforts: [low, medium, high]}
