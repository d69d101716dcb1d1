family: granite3.2
unless: [vision, speech]
source: "vLLM's parser and the chat template; no sampling values (second-hand, grade B)"
tool_calls: granite3
reasoning: {format: granite3.2, when: on_request, switch: thinking}
