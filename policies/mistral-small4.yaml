# With thinking off, the source gives only a range: 0 to 0.7.
family: [mistral-small-4, mistral-small * 2603]
extends: mistral
source: "vllm-project/recipes, Mistral-Small-4-119B-2603 (second-hand, grade B)"
thinking:
  defaults: {temperature: 0.7}
tool_calls: mistral
reasoning: {format: mistral, when: on_request, switch: reasoning_effort, efforts: [none, high]}
