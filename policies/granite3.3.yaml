family: granite3.3
unless: [vision, speech]
source: "A 2025 survey of model cards: IBM recommends no values (second-hand, grade B)"
tool_calls: granite3
reasoning: {format: granite3.3, when: on_request, switch: thinking}
template: {bos: false}
