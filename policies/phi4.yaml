family: phi4
unless: multimodal
source: "A 2025 survey of model cards: Microsoft recommends no values (second-hand, grade B)"
tool_calls: phi4
reasoning: {when: never}
template: {bos: false}
